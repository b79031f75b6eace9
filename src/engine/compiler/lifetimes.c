#include "engine/compiler/lifetimes.h"

#include "base/util.h"
#include "engine/ir/loop.h"

/* Instructions that are joined run at once. */
static uint32_t next_position(const struct instruction *instruction, uint32_t position)
{
    return position + !instruction->runs_with_next;
}

static void number_loops(const struct program *program)
{
    uint32_t position = 1;
    for (const struct instruction *at = program->first; at;
         position = next_position(at, position), at = at->next) {
        for (struct loop *loop = at->loop; loop; loop = loop->outer) {
            loop->first_position = loop->first_position ? loop->first_position : position;
            loop->last_position = position;
        }
    }
}

/* A value whose parts a loop writes is alive from that loop's start. */
static uint32_t birth_of(const struct value *value, uint32_t position)
{
    for (; value; value = value->viewed)
        if (value->part && value->part->loop)
            position = LESSER(position, value->part->loop->first_position);
    return position;
}

/* What was alive when a loop began must outlast it, since another iteration may follow. */
static void extend(struct block *block, const struct value *value, const struct loop *loop,
                   uint32_t position)
{
    block->last = GREATER(block->last, position);
    for (; loop; loop = loop->outer)
        if (block->first < loop->first_position)
            block->last = GREATER(block->last, loop->last_position);
    for (; value; value = value->viewed)
        if (value->part && value->part->loop)
            block->last = GREATER(block->last, value->part->loop->last_position);
}

static void add_block(struct block **blocks, size_t *count, struct block *block)
{
    size_t at = (*count)++;
    for (; at > 0 && blocks[at - 1]->first > block->first; at--)
        blocks[at] = blocks[at - 1];
    blocks[at] = block;
}

size_t find_lifetimes(struct program *program, struct block **blocks)
{
    number_loops(program);
    size_t count = 0;
    uint32_t position = 1;
    for (struct instruction *at = program->first; at;
         position = next_position(at, position), at = at->next) {
        for (int i = 0; i < at->operand_count; i++) {
            struct value *owner = at->operands[i] ? value_owner(at->operands[i]) : NULL;
            if (!owner || owner->placement != PLACEMENT_ARENA)
                continue;
            if (i < at->output_count && owner->block.first == 0) {
                owner->block.first = birth_of(at->operands[i], position);
                add_block(blocks, &count, &owner->block);
            }
            extend(&owner->block, at->operands[i], at->loop, position);
        }
        if (at->kept && at->kept->first == 0) {
            at->kept->first = 1;
            at->kept->last = UINT32_MAX;
            add_block(blocks, &count, at->kept);
        }
        at->scratch.first = at->scratch.last = position;
        if (at->scratch.bytes > 0)
            add_block(blocks, &count, &at->scratch);
    }
    for (uint32_t i = 0; i < program->output_count; i++)
        value_owner(program->outputs[i])->block.last = position;
    for (int i = 0; i < STAT_COUNT; i++)
        if (program->gradient_stats[i])
            value_owner(program->gradient_stats[i])->block.last = position;
    return count;
}
