/* The gradient of a loop is a loop that runs the other way. Its body is the gradient of the forward
 * body, and each port becomes its opposite:
 *
 *   forward                      backward
 *   x = ELEMENT(xs)              dxs = STACK(dx)
 *   ys = STACK(y)                dy = ELEMENT(dys)
 *   now, final = STATE(first, next)   dnext, dfirst = STATE(dfinal, dnow)
 *   total = TOTAL(term)          dterm = dtotal
 *   w, read from outside         dw = TOTAL(its term)
 *
 * The backward body is first built as if it could read the forward one's values. Each that it does
 * read is then passed on through a STACK and an ELEMENT. For a checkpointed loop it begins with a
 * copy of the forward body instead, so that it reads only the states and the elements. */
#include "engine/graph/ops/gradient.h"
#include "engine/graph/ops/loops/loops.h"
#include "engine/graph/ops/primitives.h"

/* A port of the forward loop, and what answers to it in the backward one. */
struct port_pair {
    const struct instruction *forward;
    struct instruction *state;
    struct value *gradient; /* of what the forward port reads from outside */
    struct port_pair *next;
};

static bool has_result_gradient(const struct builder *builder, struct body forward)
{
    bool found = false;
    FOR_EACH_IN_BODY(at, builder, forward)
        FOR_EACH_OUTPUT(output, at)
            found |= output->gradient && output->varies;
    return found;
}

static bool is_own_port(const struct instruction *instruction, const struct loop *loop)
{
    return instruction->loop == loop && is_port(instruction);
}

static void forget_counterparts(const struct builder *builder, struct body body)
{
    FOR_EACH_IN_BODY(at, builder, body) {
        for (struct loop *loop = at->loop; loop; loop = loop->outer)
            loop->counterpart = NULL;
        FOR_EACH_OUTPUT(output, at)
            output->counterpart = NULL;
    }
}

static struct value *copy_of(struct value *value)
{
    return value && value->counterpart ? value->counterpart : value;
}

static struct loop *copy_loop(struct builder *builder, struct loop *loop)
{
    if (loop->counterpart)
        return loop->counterpart;
    struct loop *copy = build_allocate(builder, 1, sizeof *copy);
    if (!copy)
        return loop;
    *copy = *loop;
    copy->outer = copy_loop(builder, loop->outer);
    return loop->counterpart = copy;
}

/* Emits the forward body again, but for its ports. Each value's `counterpart` is then its copy. */
static void recompute(struct builder *builder, struct body forward)
{
    forward.loop->counterpart = builder->loop;
    FOR_EACH_IN_BODY(at, builder, forward) {
        FOR_EACH_OUTPUT(output, at) {
            struct value *copy =
                is_own_port(at, forward.loop) ? NULL : build_allocate(builder, 1, sizeof *copy);
            if (!copy)
                continue;
            *copy = *output;
            copy->viewed = copy_of(output->viewed);
            copy->loop = copy_loop(builder, output->loop);
            copy->after_gradient = true;
            output->counterpart = copy;
        }
    }
    FOR_EACH_IN_BODY(at, builder, forward) {
        struct instruction *copy =
            is_own_port(at, forward.loop) ? NULL : build_allocate(builder, 1, sizeof *copy);
        if (!copy)
            continue;
        *copy = *at;
        copy->loop = copy_loop(builder, at->loop);
        copy->loop->member = copy;
        for (int i = 0; i < at->operand_count; i++)
            copy->operands[i] = copy_of(at->operands[i]);
        FOR_EACH_OUTPUT(output, copy)
            output->producer = copy;
        build_insert(builder, copy);
    }
}

static struct value *gradient_or_zeros(struct builder *builder, const struct value *value)
{
    return value->gradient ? value->gradient : build_constant(builder, value->shape, 0);
}

/* Gives the forward body's results their gradients in one iteration. */
static struct port_pair *open_ports(struct builder *builder, struct body forward)
{
    struct port_pair *pairs = NULL;
    FOR_EACH_IN_BODY(at, builder, forward) {
        if (!is_own_port(at, forward.loop))
            continue;
        struct value *const *o = at->operands, *result = o[at->operand_count - 1],
                            *term = o[0]->gradient;
        struct port_pair *pair = build_allocate(builder, 1, sizeof *pair);
        if (!pair || !o[0]->varies)
            continue;
        *pair = (struct port_pair){at, .next = pairs};
        pairs = pair;
        if (at->kind == INSTRUCTION_STATE) {
            if (o[STATE_NOW]->reaches_loss || o[STATE_FINAL]->gradient)
                pair->state = loop_state(builder, gradient_or_zeros(builder, o[STATE_FINAL]));
            term = pair->state ? pair->state->operands[STATE_NOW] : NULL;
        } else if (at->kind == INSTRUCTION_STACK && term) {
            term = loop_element(builder, term, result->shape);
        }
        if (term && result->varies && at->kind != INSTRUCTION_ELEMENT)
            add_gradient(builder, copy_of(result), term);
    }
    return pairs;
}

static void close_ports(struct builder *builder, struct port_pair *pairs)
{
    for (struct port_pair *pair = pairs; pair; pair = pair->next) {
        struct value *const *o = pair->forward->operands;
        if (pair->state) {
            loop_carry(builder, pair->state, gradient_or_zeros(builder, o[STATE_NOW]));
            pair->gradient = pair->state->operands[STATE_FINAL];
        } else if (pair->forward->kind == INSTRUCTION_ELEMENT && o[0]->gradient) {
            pair->gradient = loop_stack(builder, o[0]->gradient);
            pair->gradient->shape = o[1]->shape;
        }
    }
}

/* What stands for a value of the forward body in the backward one. */
static struct value *pass_on(struct builder *builder, struct value *value, struct body forward)
{
    struct loop *backward = builder->loop;
    builder->loop = forward.loop;
    builder->position = forward.after;
    builder->differentiating = false;
    struct value *stack = loop_stack(builder, value);
    builder->loop = backward;
    builder->position = backward->before->next;
    builder->differentiating = true;
    struct value *element = loop_element(builder, stack, value->shape);
    builder->position = NULL;
    return element;
}

static void pass_activations(struct builder *builder, struct loop *loop)
{
    struct body forward = body_around(loop, loop->member),
                backward = {builder->loop, builder->loop->before, NULL};
    FOR_EACH_IN_BODY(at, builder, backward) {
        for (int i = at->output_count; i < at->operand_count && !builder->failed; i++) {
            struct value *input = at->operands[i];
            if (!input || input->loop != loop)
                continue;
            if (!input->counterpart)
                input->counterpart = pass_on(builder, input, forward);
            at->operands[i] = input->counterpart;
        }
        if (at->kind == INSTRUCTION_VIEW)
            at->operands[0]->viewed = value_storage(at->operands[1]);
    }
    forget_counterparts(builder, forward);
}

void differentiate_loop(struct builder *builder, struct body forward)
{
    if (!has_result_gradient(builder, forward))
        return;
    /* It keeps the two loops apart in the list, whatever is added to the end of the forward one. */
    struct instruction *spacer = build_constant(builder, SCALAR_SHAPE, 0)->producer;
    if (!loop_begin(builder, forward.loop->iterations, !forward.loop->reverse))
        return;
    struct loop *backward = builder->loop;
    backward->forward = forward.loop;
    backward->is_checkpointed = forward.loop->is_checkpointed;
    forward = body_around(forward.loop, forward.loop->member);
    struct instruction *last = forward.after->previous;
    if (forward.loop->is_checkpointed) {
        recompute(builder, forward);
        last = builder->last;
    }
    struct port_pair *pairs = open_ports(builder, forward);
    forget_counterparts(builder, forward);
    if (forward.loop->is_checkpointed)
        differentiate_back(builder, last, spacer, backward);
    else
        differentiate_back(builder, last, forward.before, forward.loop);
    close_ports(builder, pairs);
    pass_activations(builder, forward.loop);
    loop_end(builder);
    for (const struct port_pair *pair = pairs; pair; pair = pair->next) {
        struct value *read = pair->forward->operands[pair->forward->output_count];
        if (pair->gradient && read->varies)
            add_gradient(builder, read, pair->gradient);
    }
    for (const struct outer_term *term = backward->outer_terms; term; term = term->next)
        add_gradient(builder, term->value, term->total);
}
