#include "engine/graph/ops/gradient.h"

#include "engine/graph/ops/loops/loops.h"
#include "engine/graph/ops/primitives.h"

/* Each is a pass over the whole program, so this bounds the time to compile. */
#define MAX_MARKING_REPEATS 8192

void add_gradient(struct builder *builder, struct value *value, struct value *term)
{
    struct loop *loop = builder->loop;
    if (!loop || !loop->forward || value->loop == loop->forward || value->loop == loop) {
        value->gradient =
            value->gradient ? build_binary(builder, BINARY_add, value->gradient, term) : term;
        return;
    }
    struct outer_term *outer = build_allocate(builder, 1, sizeof *outer);
    if (!outer)
        return;
    *outer = (struct outer_term){value, loop_total(builder, term), loop->outer_terms};
    loop->outer_terms = outer;
}

void differentiate_nothing(struct builder *builder, struct instruction *instruction)
{
    (void)builder;
    (void)instruction;
}

static void forget_gradients(struct builder *builder)
{
    for (struct instruction *at = builder->first; at; at = at->next) {
        for (int i = 0; i < at->operand_count; i++) {
            if (at->operands[i]) {
                at->operands[i]->varies = at->operands[i]->reaches_loss = false;
                at->operands[i]->gradient = NULL;
            }
        }
    }
}

static bool has_varying_input(const struct instruction *instruction)
{
    for (int i = instruction->output_count; i < instruction->operand_count; i++)
        if (instruction->operands[i] && instruction->operands[i]->varies)
            return true;
    return false;
}

static bool has_output_gradient(const struct instruction *instruction)
{
    for (int i = 0; i < instruction->output_count; i++)
        if (instruction->operands[i] && instruction->operands[i]->gradient)
            return true;
    return false;
}

static bool may_repeat(struct builder *builder)
{
    if (++builder->marking_repeats > MAX_MARKING_REPEATS)
        (void)BUILD_FAIL(builder, "Join states that have the same shape into one tensor.",
                         "The graph's gradients pass from one state to another more than %d times",
                         MAX_MARKING_REPEATS);
    return !builder->failed;
}

/* A state leads back to the start of its loop, so these two repeat until none is newly marked. */
static void mark_varying(struct builder *builder)
{
    for (bool again = true; again; again = again && may_repeat(builder)) {
        again = false;
        for (struct instruction *at = builder->first; at; at = at->next)
            if (at->differentiate != differentiate_nothing && has_varying_input(at))
                FOR_EACH_OUTPUT(output, at)
                    output->varies = true;
        for (struct instruction *at = builder->first; at; at = at->next)
            again |= at->kind == INSTRUCTION_STATE && !at->operands[STATE_NOW]->varies &&
                     has_varying_input(at);
    }
}

static void mark_reaching(struct builder *builder, struct value *loss)
{
    loss->reaches_loss = true;
    for (bool again = true; again; again = again && may_repeat(builder)) {
        again = false;
        for (struct instruction *at = builder->last; at; at = at->previous) {
            bool reaches = false;
            FOR_EACH_OUTPUT(output, at)
                reaches |= output->reaches_loss && at->differentiate != differentiate_nothing;
            FOR_EACH_INPUT(input, at) {
                again |= reaches && !input->reaches_loss && at->kind == INSTRUCTION_STATE;
                input->reaches_loss |= reaches;
            }
        }
    }
}

/* The outermost loop that holds the instruction but not `scope`; NULL if there is none. */
static struct loop *loop_apart(const struct instruction *instruction, const struct loop *scope)
{
    struct loop *found = NULL;
    for (struct loop *loop = instruction->loop; loop && loop->depth > 0 && !is_within(scope, loop);
         loop = loop->outer)
        found = loop;
    return found;
}

void differentiate_back(struct builder *builder, struct instruction *last,
                        const struct instruction *before, const struct loop *scope)
{
    for (struct instruction *at = last; at != before && !builder->failed;) {
        struct loop *loop = loop_apart(at, scope);
        if (loop) {
            struct body body = body_around(loop, at);
            differentiate_loop(builder, body);
            at = body.before;
            continue;
        }
        if (!is_port(at) && has_output_gradient(at) && has_varying_input(at)) {
            builder->precision = gradient_precision(at->precision);
            if (at->differentiate)
                at->differentiate(builder, at);
            else
                (void)BUILD_FAIL(builder, "Put stop_gradient after that node.",
                                 "\"%s\" cannot be differentiated", at->node_name);
        }
        at = at->previous;
    }
}

void build_gradients(struct builder *builder, struct value *loss, struct value *const *sources,
                     uint32_t count, struct value **gradients)
{
    forget_gradients(builder);
    for (uint32_t i = 0; i < count; i++) {
        sources[i]->varies = true;
        sources[i]->gradient = NULL;
    }
    mark_varying(builder);
    mark_reaching(builder, loss);
    struct instruction *last = builder->last;
    builder->differentiating = true;
    loss->gradient = build_constant(builder, SCALAR_SHAPE, 1);
    differentiate_back(builder, last, NULL, builder->loop);
    for (uint32_t i = 0; i < count; i++)
        gradients[i] = sources[i]->gradient ? sources[i]->gradient
                                            : build_constant(builder, sources[i]->shape, 0);
    builder->differentiating = false;
}
