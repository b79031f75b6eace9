#include "engine/compiler/passes/ports.h"

#include "engine/graph/ops/loops/loops.h"
#include "engine/graph/ops/primitives.h"

/* What follows a loop may be a call of a library, which wants its tensors aligned to this. */
#define LIBRARY_ALIGNMENT 16

/* One of `slots`, each of the value's size. */
static struct slot slot_of(const struct value *value, const struct loop *loop, int32_t first,
                           int32_t slots)
{
    return (struct slot){loop, first, slots, shape_bytes(value->shape)};
}

/* Unlike an assignment, it can be fused. */
static void copy_into(struct builder *builder, struct value *to, struct value *from)
{
    struct instruction *copy = build(builder, INSTRUCTION_REARRANGE, 1, OPERANDS(to, from));
    copy->params.kernel.strided =
        (struct strided_params){.rank = 1, .dims = {(int32_t)copy->count}, .strides = {{1}}};
}

/* The value itself if the loop may write it anywhere, or else a copy, made at the loop's end. */
static struct value *placeable(struct builder *builder, struct body *body, struct value *value)
{
    struct value *storage = value_storage(value);
    if (storage->loop == body->loop && storage->placement == PLACEMENT_ARENA)
        return storage;
    struct value *copy = build_value(builder, value->shape);
    builder->loop = body->loop;
    builder->position = body->after;
    copy_into(builder, copy, value);
    return copy;
}

static bool is_own(const struct instruction *instruction, struct body body,
                   enum instruction_kind kind)
{
    return instruction->kind == kind && instruction->loop == body.loop;
}

static void turn_into_state(struct builder *builder, struct body *body, struct instruction *total)
{
    struct value *result = total->operands[0];
    builder->loop = body->loop->outer;
    builder->position = following(builder, body->before);
    struct value *zeros = build_constant(builder, result->shape, 0);
    body->before = builder->position->previous;
    builder->loop = body->loop;
    builder->position = total;
    struct instruction *state = loop_state(builder, zeros);
    struct value *term = build_reshape(builder, total->operands[1], result->shape);
    state->operands[STATE_NEXT] =
        build_binary(builder, BINARY_add, state->operands[STATE_NOW], term);
    state->operands[STATE_FINAL] = result;
    build_remove(builder, total);
}

/* Makes its row of slots, and places `now`, which it creates if only the final state is read. */
static void begin_state(struct builder *builder, struct body *body, struct instruction *state)
{
    const struct loop *loop = body->loop;
    struct value **o = state->operands;
    struct shape shape = o[STATE_FIRST]->shape;
    bool is_stacked =
        (o[STATE_NOW] && o[STATE_NOW]->is_marked) || value_storage(o[STATE_NEXT])->is_marked;
    int32_t slots = is_stacked ? loop->iterations + 1 : 2;
    struct value *row =
        build_value(builder, (struct shape){shape.dtype, 2, {slots, shape_elements(shape)}});
    struct value *first = build_value(builder, shape);
    o[STATE_NOW] = o[STATE_NOW] ? o[STATE_NOW] : build_value(builder, shape);
    build_part(builder, o[STATE_NOW], row, slot_of(first, loop, loop->reverse, slots));
    build_part(builder, first, row,
               slot_of(first, NULL, loop->reverse ? loop->iterations % slots : 0, slots));
    builder->loop = loop->outer;
    builder->position = following(builder, body->before);
    copy_into(builder, first, o[STATE_FIRST]);
    body->before = builder->position->previous;
}

/* The final state is copied out, so that a long row need not outlast the loop for it. */
static void end_state(struct builder *builder, struct body *body, const struct instruction *state)
{
    const struct loop *loop = body->loop;
    struct value *const *o = state->operands, *row = o[STATE_NOW]->viewed;
    int32_t slots = o[STATE_NOW]->part->slots;
    build_part(builder, placeable(builder, body, o[STATE_NEXT]), row,
               slot_of(o[STATE_NOW], loop, !loop->reverse, slots));
    if (!o[STATE_FINAL])
        return;
    struct value *last = build_value(builder, o[STATE_NOW]->shape);
    build_part(builder, last, row,
               slot_of(last, NULL, loop->reverse ? 0 : loop->iterations % slots, slots));
    builder->loop = loop->outer;
    builder->position = body->after;
    o[STATE_FINAL]->written = false;
    copy_into(builder, o[STATE_FINAL], last);
    body->after = builder->failed ? body->after : o[STATE_FINAL]->producer;
}

static void bind_stack(struct builder *builder, struct body *body, const struct instruction *stack)
{
    const struct loop *loop = body->loop;
    struct value *ys = stack->operands[0], *y = value_storage(stack->operands[1]);
    const struct slot *part = y->part;
    if (part && part->loop == loop && part->slots >= part->first + loop->iterations &&
        part->first * part->slot_bytes % LIBRARY_ALIGNMENT == 0)
        build_part(builder, ys, y->viewed, slot_of(y, NULL, part->first, part->slots));
    else
        build_part(builder, placeable(builder, body, y), ys, slot_of(y, loop, 0, loop->iterations));
}

/* A value is marked here if it is stacked. */
void bind_ports(struct builder *builder, struct body body)
{
    FOR_EACH_IN_BODY(at, builder, body) {
        if (is_own(at, body, INSTRUCTION_TOTAL))
            turn_into_state(builder, &body, at);
        FOR_OPERANDS(operand, at, 0, at->operand_count)
            value_storage(operand)->is_marked = false;
    }
    FOR_EACH_IN_BODY(at, builder, body) {
        if (is_own(at, body, INSTRUCTION_STACK))
            value_storage(at->operands[1])->is_marked = true;
        else if (is_own(at, body, INSTRUCTION_ELEMENT))
            build_part(builder, at->operands[0], at->operands[1],
                       slot_of(at->operands[0], body.loop, 0, body.loop->iterations));
    }
    FOR_EACH_IN_BODY(at, builder, body)
        if (is_own(at, body, INSTRUCTION_STATE))
            begin_state(builder, &body, at);
    /* These two add to the end of the body, so they cannot look ahead. */
    for (struct instruction *at = following(builder, body.before);
         at != body.after && !builder->failed; at = at->next)
        if (is_own(at, body, INSTRUCTION_STATE))
            end_state(builder, &body, at);
    for (struct instruction *at = following(builder, body.before);
         at != body.after && !builder->failed; at = at->next)
        if (is_own(at, body, INSTRUCTION_STACK))
            bind_stack(builder, &body, at);
    FOR_EACH_IN_BODY(at, builder, body) {
        if (!is_port(at))
            continue;
        FOR_EACH_OUTPUT(output, at)
            output->producer = output->producer == at ? NULL : output->producer;
        build_remove(builder, at);
    }
}
