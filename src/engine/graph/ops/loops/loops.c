#include "engine/graph/ops/loops/loops.h"

bool loop_begin(struct builder *builder, int32_t iterations, bool reverse)
{
    struct loop *outer = builder->loop;
    int depth = outer ? outer->depth + 1 : 1;
    if (depth == MAX_LOOP_DEPTH || loop_repeats(outer) * iterations > MAX_LOOP_ITERATIONS)
        (void)BUILD_FAIL(builder,
                         "Cut the sequence into shorter ones, and carry the state between them.",
                         "With those around it, a loop has %.0f steps and lies %d deep; the limits "
                         "are %d and %d",
                         (double)loop_repeats(outer) * iterations, depth, MAX_LOOP_ITERATIONS,
                         MAX_LOOP_DEPTH - 1);
    struct loop *loop = build_allocate(builder, 1, sizeof *loop);
    if (!loop)
        return false;
    *loop = (struct loop){outer, depth, iterations, reverse, .before = builder->last};
    builder->loop = loop;
    return true;
}

static bool is_invariant(const struct instruction *instruction, const struct loop *loop)
{
    bool holds = instruction->loop == loop && !is_port(instruction);
    FOR_EACH_INPUT(input, instruction)
        holds &= value_storage(input)->loop != loop;
    return holds;
}

struct body move_invariants(struct builder *builder, struct body body)
{
    struct instruction *position = builder->position;
    FOR_EACH_IN_BODY(at, builder, body) {
        if (!is_invariant(at, body.loop))
            continue;
        build_remove(builder, at);
        builder->position = following(builder, body.before);
        build_insert(builder, at);
        body.before = at;
        at->loop = body.loop->outer;
        FOR_EACH_OUTPUT(output, at)
            output->loop = at->loop;
    }
    builder->position = position;
    return body;
}

/* A loop runs in one phase of the step, so all of it waits for a gradient if any of it does. */
void loop_end(struct builder *builder)
{
    struct loop *loop = builder->loop;
    builder->loop = loop->outer;
    if (builder->failed)
        return;
    struct body body = move_invariants(builder, (struct body){loop, loop->before, NULL});
    bool after_gradient = false;
    FOR_EACH_IN_BODY(at, builder, body)
        FOR_EACH_INPUT(input, at)
            after_gradient |= input->after_gradient;
    FOR_EACH_IN_BODY(at, builder, body)
        FOR_EACH_OUTPUT(output, at)
            output->after_gradient |= after_gradient;
    loop->member = builder->last;
}

struct value *loop_element(struct builder *builder, struct value *sequence, struct shape shape)
{
    shape.dtype = sequence->shape.dtype;
    struct value *element = build_value(builder, shape);
    build(builder, INSTRUCTION_ELEMENT, 1, OPERANDS(element, sequence));
    return element;
}

struct instruction *loop_state(struct builder *builder, struct value *first)
{
    struct value *now = build_value(builder, first->shape),
                 *final = build_value(builder, first->shape);
    struct instruction *state =
        build(builder, INSTRUCTION_STATE, STATE_FIRST, OPERANDS(now, final, first, NULL));
    /* After a failure it is the spare, whose operands are read all the same. */
    state->operands[STATE_NOW] = now;
    state->operands[STATE_FINAL] = final;
    final->loop = builder->loop->outer;
    return state;
}

void loop_carry(struct builder *builder, struct instruction *state, struct value *next)
{
    struct shape shape = state->operands[STATE_NOW]->shape;
    if (!shape_equal(next->shape, shape))
        (void)BUILD_FAIL(builder, "Start it with the shape and the type that each step gives it.",
                         "A state starts with shape %s, but a step gives it shape %s",
                         shape_text(shape).text, shape_text(next->shape).text);
    state->operands[STATE_NEXT] = next;
}

static struct value *build_result(struct builder *builder, enum instruction_kind kind,
                                  struct shape shape, struct value *x)
{
    struct value *result = build_value(builder, shape);
    build(builder, kind, 1, OPERANDS(result, x));
    result->loop = builder->loop->outer;
    return result;
}

struct shape stacked_shape(const struct loop *loop, struct shape shape)
{
    return (struct shape){shape.dtype, 2, {loop->iterations, shape_elements(shape)}};
}

struct value *loop_stack(struct builder *builder, struct value *y)
{
    return build_result(builder, INSTRUCTION_STACK, stacked_shape(builder->loop, y->shape), y);
}

struct value *loop_total(struct builder *builder, struct value *term)
{
    return build_result(builder, INSTRUCTION_TOTAL, term->shape, term);
}
