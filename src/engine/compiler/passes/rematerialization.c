#include "engine/compiler/passes/rematerialization.h"

#include "engine/compiler/passes/hoisting.h"

/* Here the `counterpart` of a forward value is the ELEMENT that stands for it in the gradient. */

/* The STACK of the forward loop that an instruction of its gradient reads, or NULL. */
static struct instruction *stack_read_by(const struct instruction *element)
{
    struct instruction *stack = element->operands[1]->producer;
    const struct loop *forward = element->loop->forward;
    return stack && stack->kind == INSTRUCTION_STACK && stack->loop == forward &&
                   forward->outer == element->loop->outer
               ? stack
               : NULL;
}

/* Marks the values whose stacks would be made all the same: a state, a second STACK's, and one that
 * a product will want whole. */
static void mark_stacked_anyway(const struct builder *builder, struct body forward,
                                struct body backward)
{
    clear_marks(builder, forward);
    clear_marks(builder, backward);
    FOR_EACH_IN_BODY(at, builder, forward) {
        FOR_EACH_INPUT(input, at) {
            struct value *storage = value_storage(input);
            storage->readers += at->kind == INSTRUCTION_STACK;
            storage->is_marked |= at->kind == INSTRUCTION_STATE || storage->readers > 1;
        }
    }
    FOR_EACH_IN_BODY(at, builder, backward)
        FOR_EACH_INPUT(input, at)
            value_storage(input)->is_marked |= !is_elementwise(at);
}

static bool can_compute_again(const struct instruction *at, const struct loop *forward)
{
    const struct value *y = at->operands[0];
    bool can = (at->kind == INSTRUCTION_UNARY || at->kind == INSTRUCTION_BINARY) &&
               is_elementwise(at) && y->counterpart && !y->is_marked && !y->counterpart->is_marked;
    FOR_EACH_INPUT(input, at)
        can &= value_storage(input)->loop == forward ? value_storage(input)->counterpart != NULL
                                                     : is_unchanging(input);
    return can;
}

static void compute_again(struct builder *builder, const struct instruction *original)
{
    struct instruction *element = original->operands[0]->counterpart->producer;
    struct loop *backward = element->loop;
    build_remove(builder, element);
    *element = *original;
    element->loop = backward;
    for (int i = 0; i < original->operand_count; i++)
        if (original->operands[i] && value_storage(original->operands[i])->loop == original->loop)
            element->operands[i] = value_storage(original->operands[i])->counterpart;
    build_insert(builder, element);
}

void rematerialize(struct builder *builder, struct body backward)
{
    /* The gradient begins with the ELEMENTs of its activations. */
    struct instruction *first = following(builder, backward.before), *end = first, *stack = NULL;
    for (; end != backward.after && end->kind == INSTRUCTION_ELEMENT && end->loop == backward.loop;
         end = end->next)
        stack = stack ? stack : stack_read_by(end);
    if (!stack)
        return;
    struct body forward = body_around(stack->loop, stack);
    mark_stacked_anyway(builder, forward, backward);
    for (const struct instruction *at = first; at != end; at = at->next) {
        stack = stack_read_by(at);
        if (stack)
            value_storage(stack->operands[1])->counterpart = at->operands[0];
    }
    builder->position = end;
    FOR_EACH_IN_BODY(at, builder, forward)
        if (at->loop == forward.loop && at->operands[0] && can_compute_again(at, forward.loop))
            compute_again(builder, at);
    clear_marks(builder, forward);
}
