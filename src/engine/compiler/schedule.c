#include "engine/compiler/schedule.h"

#include "base/util.h"
#include "engine/backend/kernels/halt.h"
#include "engine/compiler/gradient_stats.h"
#include "engine/graph/ops/primitives.h"

#include <assert.h>
#include <string.h>

/* It is taken before the program is admitted, so it must fit in the worker's allowance. */
#define MAX_PREPARED_BYTES (5 * MIB)

/* An update or an output must see a variable as the step found it, even if an earlier update has
 * written it by then: such a read takes a copy made beforehand. */
static void protect_reads(struct builder *builder, struct program *program)
{
    for (struct instruction *at = builder->first_update; at; at = at->next) {
        if (at->is_check)
            continue;
        for (int i = 0; i < at->operand_count; i++) {
            if (!at->operands[i])
                continue;
            struct value *storage = value_storage(at->operands[i]);
            if (i >= at->output_count && storage->written)
                at->operands[i] = build_copy(builder, at->operands[i]);
            else if (i < at->output_count && storage->written)
                (void)BUILD_FAIL(builder, "Update each variable in one node.",
                                 "Node \"%s\": The variable \"%s\" is updated twice in one step",
                                 at->node_name, storage->variable->name);
            else if (i < at->output_count)
                storage->written = true;
        }
        program->updates = true;
        program->trains |= at->trains;
    }
    for (uint32_t i = 0; i < program->output_count; i++)
        if (value_storage(program->outputs[i])->written)
            program->outputs[i] = build_copy(builder, program->outputs[i]);
}

static void need_inputs(struct instruction *instruction)
{
    for (int i = instruction->output_count; i < instruction->operand_count; i++)
        if (instruction->operands[i] && !(instruction->weak_operands >> i & 1))
            instruction->operands[i]->needed = true;
}

/* Leaves an instruction only the outputs that something reads; false if there are none. */
static bool trim_outputs(struct instruction *instruction)
{
    bool any = false;
    for (int i = 0; i < instruction->output_count; i++) {
        if (instruction->operands[i] && !instruction->operands[i]->needed)
            instruction->operands[i] = NULL;
        any |= instruction->operands[i] != NULL;
    }
    return any;
}

static void drop_unneeded(struct builder *builder, struct program *program)
{
    for (uint32_t i = 0; i < program->output_count; i++)
        program->outputs[i]->needed = true;
    for (struct instruction *at = builder->first_update; at; at = at->next)
        need_inputs(at);
    for (struct instruction *at = builder->last; at; at = at->previous)
        if (trim_outputs(at))
            need_inputs(at);
    for (struct instruction *at = builder->first; at; at = at->next)
        for (int i = at->output_count; i < at->operand_count; i++)
            if (at->operands[i] && !at->operands[i]->needed)
                at->operands[i] = NULL;
}

enum phase {
    PHASE_FORWARD,
    PHASE_BACKWARD,
    PHASE_CHECKS,
    PHASE_UPDATES,
    PHASE_COUNT, /* for an instruction that does not run */
};

static enum phase phase_of(const struct instruction *instruction)
{
    if (instruction->is_check)
        return PHASE_CHECKS;
    for (int i = 0; i < instruction->output_count; i++) {
        const struct value *output = instruction->operands[i];
        if (output && output->placement == PLACEMENT_FIXED)
            return PHASE_UPDATES;
        if (output && output->placement != PLACEMENT_VIEW)
            return output->after_gradient ? PHASE_BACKWARD : PHASE_FORWARD;
    }
    return PHASE_COUNT;
}

/* Links the instructions that run, phase by phase, and returns how many there are. */
static size_t order_by_phase(struct builder *builder, struct program *program)
{
    struct instruction *heads[PHASE_COUNT + 1] = {0};
    struct instruction *ends[] = {builder->last_update, builder->last};
    for (int list = 0; list < 2; list++) {
        for (struct instruction *at = ends[list]; at; at = at->previous) {
            enum phase phase = phase_of(at);
            at->next = heads[phase];
            heads[phase] = at;
        }
    }
    size_t count = 0;
    struct instruction **link = &program->first;
    for (enum phase phase = 0; phase < PHASE_COUNT; phase++) {
        if (phase != PHASE_FORWARD && !program->after_forward)
            program->after_forward = heads[phase];
        for (*link = heads[phase]; *link; link = &(*link)->next)
            count++;
    }
    return count;
}

/* Updates only obey the flag, and they all write variables. */
static bool can_halt(const struct builder *builder, const struct instruction *instruction)
{
    return instruction->operands[instruction->operand_count - 1] == builder->halt_flag &&
           instruction->operands[0]->placement != PLACEMENT_FIXED;
}

/* Each instruction that can halt a step gets a code of its own: see runtime/halt_codes.h. */
static void assign_halt_codes(struct builder *builder, struct program *program)
{
    int32_t code = FIRST_INSTRUCTION_HALT;
    for (struct instruction *at = program->first; at; at = at->next) {
        if (!can_halt(builder, at))
            continue;
        assert(at->explain_halt);
        /* A plan that is in use outlives its graph. */
        size_t bytes = strlen(at->node_name) + 1;
        char *name = build_allocate(builder, bytes, 1);
        if (!name)
            return;
        at->node_name = memcpy(name, at->node_name, bytes);
        at->halt_code = code++;
    }
}

static bool prepare(struct backend *backend, struct instruction *instruction, struct error *error)
{
    if (backend->switched_off[FEATURE_BASIC].code != ERROR_NONE)
        *error = backend->switched_off[FEATURE_BASIC];
    else if (backend->prepare(backend, instruction, error))
        return true;
    error_prefix(error, "Node \"%s\"", instruction->node_name);
    return false;
}

static uint32_t loop_length(const struct instruction *first)
{
    uint32_t length = 0;
    for (const struct instruction *at = first; at && at->repetition.loop == first->repetition.loop;
         at = at->next)
        length++;
    return length;
}

/* Lists the blocks in order of birth, each with its last reader. What a loop uses from before it
 * must outlast the loop, since another iteration may follow. Positions start at 1. */
static size_t find_lifetimes(struct program *program, struct block **blocks)
{
    size_t count = 0;
    uint32_t position = 1, loop_start = 0, loop_end = 0;
    for (struct instruction *at = program->first; at; at = at->next, position++) {
        if (position > loop_end) {
            loop_start = position;
            loop_end = at->repetition.loop ? position + loop_length(at) - 1 : position;
        }
        for (int i = 0; i < at->operand_count; i++) {
            struct value *storage = at->operands[i] ? value_storage(at->operands[i]) : NULL;
            if (!storage || storage->placement != PLACEMENT_ARENA)
                continue;
            if (i < at->output_count && storage->block.first == 0) {
                storage->block.first = position;
                blocks[count++] = &storage->block;
            }
            storage->block.last = storage->block.first < loop_start ? loop_end : position;
        }
        at->scratch.first = at->scratch.last = position;
        if (at->scratch.bytes > 0)
            blocks[count++] = &at->scratch;
    }
    for (uint32_t i = 0; i < program->output_count; i++)
        value_storage(program->outputs[i])->block.last = position;
    for (int i = 0; i < STAT_COUNT; i++)
        if (program->gradient_stats[i])
            value_storage(program->gradient_stats[i])->block.last = position;
    return count;
}

bool schedule_program(struct builder *builder, struct program *program)
{
    protect_reads(builder, program);
    if (builder->failed)
        return false;
    drop_unneeded(builder, program);
    size_t most_blocks = order_by_phase(builder, program);
    assign_halt_codes(builder, program);
    most_blocks += gradient_stats_append(builder, program);
    if (builder->failed)
        return false;
    for (struct instruction *at = program->first; at; at = at->next) {
        if (!prepare(program->backend, at, builder->error))
            return false;
        if (program->backend->explain_fallback && !program->fallback_reason) {
            program->fallback_reason = program->backend->explain_fallback(at);
            text_copy(program->fallback_node, sizeof program->fallback_node, at->node_name);
        }
        most_blocks += (size_t)at->output_count;
        program->host_bytes += at->prepared_bytes;
        if (program->host_bytes > MAX_PREPARED_BYTES)
            return FAIL(builder->error, ERROR_EXHAUSTED, "Use a smaller batch.",
                        "The device's libraries would take more than %s to describe the step",
                        text_bytes(MAX_PREPARED_BYTES).text);
    }
    struct block **blocks = (struct block **)build_allocate(builder, most_blocks, sizeof *blocks);
    program->host_bytes += program->pool.held_bytes;
    return blocks && arena_plan(blocks, find_lifetimes(program, blocks), &program->backend->memory,
                                &program->arena_bytes, builder->error);
}
