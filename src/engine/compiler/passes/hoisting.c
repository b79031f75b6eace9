#include "engine/compiler/passes/hoisting.h"

#include "engine/backend/backend.h"
#include "engine/compiler/passes/vectorize.h"
#include "engine/graph/ops/loops/loops.h"

/* Here the `counterpart` of a value in the loop is its stack, outside. */

bool is_elementwise(const struct instruction *instruction)
{
    switch (instruction->kind) {
    case INSTRUCTION_UNARY:
    case INSTRUCTION_UNARY_GRADIENT:
    case INSTRUCTION_REARRANGE:
    case INSTRUCTION_WINDOWS:
    case INSTRUCTION_CONCATENATE:
    case INSTRUCTION_BINARY:
    case INSTRUCTION_WHERE:
        return instruction->operands[0] && instruction->operands[0]->shape.dtype == DTYPE_FLOAT32;
    default:
        return false;
    }
}

static bool can_vectorize(const struct instruction *instruction, const struct loop *loop,
                          bool totals)
{
    struct instruction trial = *instruction;
    return instruction->loop == loop && vectorize(&trial, totals);
}

void clear_marks(const struct builder *builder, struct body body)
{
    FOR_EACH_IN_BODY(at, builder, body) {
        at->is_marked = false;
        FOR_OPERANDS(operand, at, 0, at->operand_count) {
            struct value *storage = value_storage(operand);
            storage->is_marked = false;
            storage->readers = 0;
            storage->counterpart = NULL;
        }
    }
}

/* At the builder's position. Its inputs must have their stacks, and its outputs get theirs. */
static void build_vectorized(struct builder *builder, const struct instruction *original,
                             bool totals)
{
    struct instruction *copy = build_allocate(builder, 1, sizeof *copy);
    if (!copy)
        return;
    *copy = *original;
    vectorize(copy, totals);
    copy->loop = original->loop->outer;
    for (int i = 0; i < copy->operand_count; i++) {
        struct value *value = copy->operands[i] ? value_storage(copy->operands[i]) : NULL;
        if (!value || value->loop != original->loop)
            continue;
        if (i < copy->output_count) {
            value->counterpart = build_value(
                builder, totals ? value->shape : stacked_shape(original->loop, value->shape));
            value->counterpart->producer = copy;
            value->counterpart->loop = copy->loop;
            value->counterpart->after_gradient = value->after_gradient;
        }
        copy->operands[i] = value->counterpart;
    }
    build_insert(builder, copy);
}

/* Marks the instructions that depend on no state, and are worth moving or lead to one that is. */
static void mark_early(const struct builder *builder, struct body body)
{
    FOR_EACH_IN_BODY(at, builder, body) {
        bool is_element = at->kind == INSTRUCTION_ELEMENT && at->loop == body.loop;
        at->is_marked = can_vectorize(at, body.loop, false);
        FOR_EACH_INPUT(input, at)
            at->is_marked &=
                value_storage(input)->loop != body.loop || value_storage(input)->is_marked;
        FOR_EACH_OUTPUT(output, at)
            output->is_marked = is_element || at->is_marked;
        if (is_element)
            at->operands[0]->counterpart = at->operands[1];
    }
    FOR_EACH_IN_BODY_BACKWARD(at, builder, body) {
        at->is_marked = at->is_marked && (!is_elementwise(at) || at->operands[0]->readers > 0);
        FOR_EACH_INPUT(input, at)
            value_storage(input)->readers += at->is_marked;
    }
}

static struct body move_before(struct builder *builder, struct body body)
{
    clear_marks(builder, body);
    mark_early(builder, body);
    FOR_EACH_IN_BODY(at, builder, body) {
        if (!at->is_marked || builder->failed)
            continue;
        builder->position = following(builder, body.before);
        build_vectorized(builder, at, false);
        body.before = builder->position->previous;
        builder->position = at;
        builder->loop = body.loop;
        FOR_EACH_OUTPUT(output, at) {
            output->written = false;
            build(builder, INSTRUCTION_ELEMENT, 1, OPERANDS(output, output->counterpart));
        }
        build_remove(builder, at);
    }
    return body;
}

/* An instruction can follow the loop unless one that stays reads its result. A result that is
 * totalled has to have that one reader, since then no stack of it is made. */
static void mark_late(const struct builder *builder, struct body body)
{
    FOR_EACH_IN_BODY(at, builder, body) {
        FOR_EACH_INPUT(input, at) {
            struct value *storage = value_storage(input);
            storage->readers++;
            storage->is_marked |= at->kind == INSTRUCTION_STATE;
            if (at->kind == INSTRUCTION_TOTAL && at->loop == body.loop)
                storage->counterpart = at->operands[0];
        }
    }
    FOR_EACH_IN_BODY_BACKWARD(at, builder, body) {
        bool stays = false, totals = false;
        FOR_EACH_OUTPUT(output, at) {
            totals |= output->counterpart != NULL;
            stays |= output->is_marked || (output->counterpart && output->readers > 1);
        }
        bool is_result = at->loop == body.loop &&
                         (at->kind == INSTRUCTION_STACK || at->kind == INSTRUCTION_TOTAL);
        at->is_marked = !stays && can_vectorize(at, body.loop, totals);
        FOR_EACH_INPUT(input, at)
            value_storage(input)->is_marked |= !at->is_marked && !is_result;
    }
}

static bool has_state(const struct builder *builder, struct body body)
{
    bool found = false;
    FOR_EACH_IN_BODY(at, builder, body)
        found |= at->kind == INSTRUCTION_STATE && at->loop == body.loop;
    return found;
}

/* Clears the values' marks, and counts as `readers` only those that will want their stacks. */
static void count_stack_readers(const struct builder *builder, struct body body)
{
    FOR_EACH_IN_BODY(at, builder, body) {
        FOR_OPERANDS(operand, at, 0, at->operand_count) {
            value_storage(operand)->is_marked = false;
            value_storage(operand)->readers = 0;
        }
    }
    FOR_EACH_IN_BODY(at, builder, body)
        FOR_EACH_INPUT(input, at)
            value_storage(input)->readers +=
                at->kind == INSTRUCTION_STACK ||
                (at->is_marked && !is_elementwise(at) && at->kind != INSTRUCTION_REDUCE);
}

/* A GPU saves a launch in each iteration. But the CPU does better to reduce what it has in its
 * cache than to stack it only for that. */
static bool is_worth_moving(const struct builder *builder, const struct instruction *instruction)
{
    if (instruction->kind == INSTRUCTION_REDUCE && builder->variables->backend->is_cpu)
        return value_storage(instruction->operands[1])->readers > 0;
    return !is_elementwise(instruction);
}

/* Gives an instruction that leaves the loop a stack of each input that does not. */
static void stack_inputs(struct builder *builder, struct instruction *instruction)
{
    builder->position = instruction;
    builder->loop = instruction->loop;
    FOR_EACH_INPUT(input, instruction) {
        struct value *storage = value_storage(input);
        if (storage->loop != instruction->loop || storage->is_marked)
            continue;
        bool is_element = storage->producer && storage->producer->kind == INSTRUCTION_ELEMENT;
        storage->counterpart =
            is_element ? storage->producer->operands[1] : loop_stack(builder, storage);
    }
}

/* From here on a value is marked if it is computed after the loop. What is left of its instruction
 * in the loop has no reader, and is dropped with the rest of the dead code. */
static void move_after(struct builder *builder, struct body body)
{
    clear_marks(builder, body);
    mark_late(builder, body);
    bool is_map = !has_state(builder, body);
    struct instruction *end = body.after;
    count_stack_readers(builder, body);
    for (struct instruction *at = following(builder, body.before), *next;
         at && at != end && is_within(at->loop, body.loop) && !builder->failed; at = next) {
        next = at->next;
        bool reads_late = false, totals = at->operands[0] && at->operands[0]->counterpart;
        FOR_EACH_INPUT(input, at)
            reads_late |= value_storage(input)->is_marked;
        if (reads_late && is_port(at) && at->operands[0]) {
            at->operands[0]->placement = PLACEMENT_VIEW;
            at->operands[0]->viewed = value_storage(at->operands[1])->counterpart;
            build_remove(builder, at);
        } else if (at->is_marked && (reads_late || is_map || is_worth_moving(builder, at))) {
            stack_inputs(builder, at);
            builder->position = end;
            build_vectorized(builder, at, totals);
            FOR_EACH_OUTPUT(output, at)
                output->is_marked = true;
        }
    }
}

void hoist(struct builder *builder, struct body body)
{
    move_after(builder, move_before(builder, body));
}
