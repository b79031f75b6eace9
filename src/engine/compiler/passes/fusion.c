#include "engine/compiler/passes/fusion.h"

#include "engine/compiler/passes/fused_program.h"
#include "engine/compiler/passes/readers.h"

/* How far apart two groups may lie, which bounds both the time to compile and how much longer their
 * tensors live. */
#define MAX_DISTANCE 192
/* A group may fit as a whole although some of its parts, with more outputs, did not. */
#define ROUNDS 2
/* Fusion is optional, so it stops short of what the rest of the compiler needs. */
#define RESERVED_POOL_BYTES MIB
/* An estimate of the size up to which an instruction takes a GPU no longer than its launch does. */
#define MAX_SMALL_ELEMENTS (64 << 10)

static void forget_marks(struct builder *builder)
{
    struct instruction *lists[] = {builder->first, builder->first_update};
    for (int list = 0; list < 2; list++) {
        for (struct instruction *at = lists[list]; at; at = at->next) {
            at->group = at;
            at->is_marked = false;
            FOR_OPERANDS(operand, at, 0, at->operand_count)
                value_storage(operand)->counterpart = NULL;
        }
    }
}

/* A loss's gradient begins with what only the forward pass and constants decide. While that is
 * small it runs in the forward phase, where it can join the loss. What is an output or reads a
 * variable stays, since a held step treats those by their phase. Here `counterpart` marks outputs.
 */
static void advance_known(struct builder *builder, const struct program *program)
{
    for (uint32_t i = 0; i < program->output_count; i++)
        value_owner(program->outputs[i])->counterpart = program->outputs[i];
    for (struct instruction *at = builder->first; at; at = at->next) {
        struct value *result = at->operands[0];
        if (at->loop || (at->kind != INSTRUCTION_FILL && !is_fusable(at)) ||
            at->count > MAX_SMALL_ELEMENTS || !result->producer || result->viewed ||
            result->counterpart)
            continue;
        bool is_known = true;
        FOR_EACH_INPUT(input, at) {
            const struct value *read = value_storage(input);
            is_known &= read->placement == PLACEMENT_INPUT ||
                        (read->producer && !read->viewed && !read->after_gradient);
        }
        result->after_gradient &= !is_known;
    }
}

/* An optimizer's decay of its moments depends on no gradient, and so would run in the forward
 * phase, apart from the rest of its formula. What reads only variables and scalars, and is read
 * only after the gradient, waits for that instead. Here `counterpart` is set if a value is read
 * earlier. */
static void postpone_unread(struct builder *builder, const struct program *program)
{
    for (struct instruction *at = builder->first; at; at = at->next) {
        at->is_marked = !at->loop && is_fusable(at);
        FOR_EACH_INPUT(input, at) {
            const struct value *read = value_storage(input);
            at->is_marked &=
                is_unchanging(input) &&
                (read->placement == PLACEMENT_FIXED || shape_elements(read->shape) == 1 ||
                 (read->producer && read->producer->is_marked));
        }
    }
    for (uint32_t i = 0; i < program->output_count; i++)
        value_owner(program->outputs[i])->counterpart = program->outputs[i];
    for (struct instruction *at = builder->last; at; at = at->previous) {
        struct value *result = at->operands[0];
        if (at->is_marked && !result->viewed && !result->counterpart && at->count > 1)
            result->after_gradient = true;
        bool is_early = false;
        FOR_EACH_OUTPUT(output, at)
            is_early |= !output->after_gradient;
        FOR_EACH_INPUT(input, at)
            if (is_early)
                value_owner(input)->counterpart = input;
    }
}

static struct instruction *end_of(struct instruction *group)
{
    struct instruction *at = group;
    while (at && at->group == group)
        at = at->next;
    return at;
}

/* Appends a group's members. False if there are too many. */
static bool list_members(struct instruction *group, struct instruction **members, int *count)
{
    for (struct instruction *at = group; at && at->group == group; at = at->next) {
        if (*count == MAX_FUSED_INSTRUCTIONS)
            return false;
        members[(*count)++] = at;
    }
    return true;
}

/* Nothing moves past the edge of a loop, or past an assignment, which may write a value again. */
static bool can_reach(const struct instruction *first, const struct instruction *second)
{
    int distance = 0;
    for (const struct instruction *at = first; at != second; at = at->next)
        if (!at || at->loop != second->loop || at->kind == INSTRUCTION_ASSIGN ||
            distance++ == MAX_DISTANCE)
            return false;
    return true;
}

/* Whether a group reads a marked one, or `also`. */
static bool reads_marked(const struct instruction *group, const struct instruction *also)
{
    bool found = false;
    for (const struct instruction *at = group; at && at->group == group; at = at->next) {
        FOR_EACH_INPUT(input, at) {
            for (const struct value *read = input; read; read = read->viewed)
                found |= read->producer && read->producer->group &&
                         (read->producer->group->is_marked || read->producer->group == also);
        }
    }
    return found;
}

static void move_group(struct builder *builder, struct instruction *group)
{
    for (struct instruction *at = group, *end = end_of(group), *next; at != end; at = next) {
        next = at->next;
        build_remove(builder, at);
        build_insert(builder, at);
    }
}

/* Moves what lies between two groups out of the way, unless the second depends on the first through
 * that. */
static bool make_neighbours(struct builder *builder, struct instruction *first,
                            struct instruction *second)
{
    for (struct instruction *group = end_of(first); group != second; group = end_of(group))
        group->is_marked = reads_marked(group, first);
    bool can = !reads_marked(second, NULL);
    struct instruction *after = end_of(second);
    for (struct instruction *group = end_of(first), *next; group != second; group = next) {
        next = end_of(group);
        builder->position = group->is_marked ? after : first;
        group->is_marked = false;
        if (can)
            move_group(builder, group);
    }
    builder->position = NULL;
    return can;
}

static void try_to_join(struct builder *builder, struct instruction *one, struct instruction *other)
{
    if (!other || !other->group || other->group == one->group || !is_fusable(other) ||
        one->operands[0]->after_gradient != other->operands[0]->after_gradient)
        return;
    bool is_earlier = can_reach(other->group, one->group);
    struct instruction *first = is_earlier ? other->group : one->group,
                       *second = is_earlier ? one->group : other->group;
    struct instruction *members[MAX_FUSED_INSTRUCTIONS];
    struct translation translation;
    int count = 0;
    if (!(is_earlier || can_reach(first, second)) || !list_members(first, members, &count) ||
        !list_members(second, members, &count) || !translate_group(members, count, &translation) ||
        !make_neighbours(builder, first, second))
        return;
    for (int i = 0; i < count; i++)
        members[i]->group = first;
}

/* Here an input's `counterpart` is the result of the last instruction that read it. */
static void join_neighbours(struct builder *builder, struct instruction *instruction)
{
    FOR_EACH_INPUT(input, instruction)
        try_to_join(builder, instruction, value_storage(input)->producer);
    FOR_EACH_INPUT(input, instruction) {
        struct value *storage = value_storage(input);
        if (storage->counterpart && shape_elements(storage->shape) >= instruction->count)
            try_to_join(builder, instruction, storage->counterpart->producer);
        storage->counterpart = instruction->operands[0];
    }
}

/* A GPU otherwise takes a launch for each part. */
static bool saves_launches(const struct builder *builder, const struct instruction *alone)
{
    return alone->kind == INSTRUCTION_CONCATENATE && alone->count <= MAX_SMALL_ELEMENTS &&
           !builder->variables->backend->is_cpu;
}

/* The group's first member becomes the fused instruction. */
static void replace_group(struct builder *builder, struct instruction *group)
{
    struct instruction *members[MAX_FUSED_INSTRUCTIONS];
    struct translation translation;
    int count = 0;
    if (!is_fusable(group) ||
        builder->pool->held_bytes + RESERVED_POOL_BYTES > builder->pool->limit_bytes ||
        !list_members(group, members, &count) || !translate_group(members, count, &translation) ||
        (count == 1 && !translation.has_constants && !saves_launches(builder, group)))
        return;
    struct fusion *fusion = build_allocate(builder, 1, sizeof *fusion);
    if (!fusion)
        return;
    *fusion = translation.fusion;
    for (int i = 1; i < count; i++)
        build_remove(builder, members[i]);
    group->kind = INSTRUCTION_FUSED;
    group->count = translation.count;
    group->params.fusion = fusion;
    group->output_count = translation.output_count;
    group->operand_count = translation.operand_count;
    for (int i = 0; i < translation.operand_count; i++)
        group->operands[i] = translation.operands[i];
}

void fuse(struct builder *builder, const struct program *program)
{
    count_readers(builder, program);
    forget_marks(builder);
    if (program->trains) {
        advance_known(builder, program);
        forget_marks(builder);
        postpone_unread(builder, program);
        forget_marks(builder);
    }
    size_t count = 0;
    for (const struct instruction *at = builder->first; at; at = at->next)
        count += is_fusable(at);
    /* Joining changes the order of the list. */
    struct instruction **candidates =
        (struct instruction **)build_allocate(builder, count, sizeof *candidates);
    if (!candidates)
        return;
    count = 0;
    for (struct instruction *at = builder->first; at; at = at->next)
        if (is_fusable(at))
            candidates[count++] = at;
    for (size_t i = 0; i < ROUNDS * count; i++)
        join_neighbours(builder, candidates[i % count]);
    for (struct instruction *group = builder->first, *next; group; group = next) {
        next = end_of(group);
        replace_group(builder, group);
    }
}
