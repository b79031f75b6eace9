#include "engine/compiler/passes/stacking.h"

#include "engine/compiler/passes/readers.h"
#include "engine/ir/recurrent.h"

/* Whether `to` is `from`, which has so many readers in all. */
static bool is_handed_on(const struct value *from, struct value *to, int readers)
{
    return from && to && value_storage(to) == from && from->readers == readers && !from->is_kept;
}

static bool reads_states(const struct instruction *upper, const struct instruction *bottom)
{
    bool found = false;
    FOR_OPERANDS(input, upper, FORWARD_X + 1, FORWARD_OPERANDS)
        for (const struct instruction *at = bottom; at != upper; at = at->next)
            found |= value_owner(input)->producer == at;
    return found;
}

static bool gradients_follow(const struct instruction *lower, const struct instruction *upper)
{
    return lower && upper && upper->next == lower && upper->loop == lower->loop &&
           is_handed_on(upper->operands[BACKWARD_DX], lower->operands[BACKWARD_DSEQUENCE], 1);
}

/* Joins the instruction after `lower` to the stack, if it can be. */
static bool join_next(const struct backend *backend, const struct instruction *bottom,
                      struct instruction *lower)
{
    const struct instruction *upper = lower->next;
    if (!upper || upper->kind != INSTRUCTION_RECURRENT || upper->loop != lower->loop ||
        is_after_gradient(upper) != is_after_gradient(lower) || reads_states(upper, bottom) ||
        !backend->can_stack(backend, lower, upper))
        return false;
    struct instruction *upper_gradient = find_gradient(upper);
    bool trains = lower->operands[FORWARD_SAVED] || upper->operands[FORWARD_SAVED];
    if (!is_handed_on(lower->operands[FORWARD_SEQUENCE], upper->operands[FORWARD_X],
                      trains ? 3 : 1) ||
        (trains && !gradients_follow(find_gradient(lower), upper_gradient)))
        return false;
    if (trains)
        upper_gradient->runs_with_next = true;
    return lower->runs_with_next = true;
}

void stack_layers(struct builder *builder, const struct program *program)
{
    if (!program->backend->can_stack)
        return;
    count_readers(builder, program);
    for (struct instruction *at = builder->first; at; at = at->next) {
        const struct instruction *bottom = at;
        for (int count = 1; bottom->kind == INSTRUCTION_RECURRENT && count < MAX_TOGETHER &&
                            join_next(program->backend, bottom, at);
             count++)
            at = at->next;
    }
}
