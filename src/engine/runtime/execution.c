#include "engine/runtime/execution.h"

struct span step_locate(const struct step *step, struct value *value)
{
    if (!value)
        return (struct span){0};
    value = value_storage(value);
    if (value->placement == PLACEMENT_INPUT)
        return (struct span){step->inputs.buffer, step->inputs.offset + value->block.address};
    return value->placement == PLACEMENT_FIXED ? value->span
                                               : arena_span(step->arena, value->block.address);
}

static bool execute_one(const struct step *step, const struct instruction *instruction,
                        uint32_t iteration, struct error *error)
{
    struct backend *backend = step->program->backend;
    struct repetition repetition = instruction->repetition;
    struct span operands[MAX_OPERANDS], scratch = {0};
    for (int i = 0; i < instruction->operand_count; i++) {
        operands[i] = step_locate(step, instruction->operands[i]);
        if (i == repetition.sliding_operand)
            operands[i].offset += repetition.first_byte + iteration * repetition.step_bytes;
    }
    if (instruction->scratch.bytes > 0)
        scratch = arena_span(step->arena, instruction->scratch.address);
    if (!repetition.loop || !instruction->set_iteration)
        return backend->execute(backend, instruction, operands, scratch, error);
    struct instruction for_microbatch = *instruction;
    instruction->set_iteration(&for_microbatch, iteration);
    return backend->execute(backend, &for_microbatch, operands, scratch, error);
}

static bool execute_extent(const struct step *step, struct error *error)
{
    const struct program *program = step->program;
    const struct instruction *at =
        step->extent == EXTENT_REMAINDER ? program->after_forward : program->first;
    const struct instruction *end =
        step->extent == EXTENT_FORWARD ? program->after_forward : program->first_for_stats;
    const struct instruction *loop_start = at;
    for (uint32_t iteration = 0; at && at != end;) {
        struct repetition repetition = at->repetition;
        if (!execute_one(step, at, iteration, error))
            return false;
        at = at->next;
        if (repetition.loop && at && at->repetition.loop == repetition.loop)
            continue;
        iteration = iteration + 1 < repetition.iterations ? iteration + 1 : 0;
        at = loop_start = iteration > 0 ? loop_start : at;
    }
    return true;
}

bool step_execute(const struct step *step, struct error *error)
{
    const struct program *program = step->program;
    bool ok = execute_extent(step, error);
    for (size_t i = 0, first = 0; ok && step->totals && i < program->output_count; i++) {
        int32_t count = shape_elements(program->outputs[i]->shape);
        ok = totals_queue_add(step->totals, first, count, step_locate(step, program->outputs[i]),
                              error);
        first += (size_t)count;
    }
    return ok;
}

bool step_execute_gradient_stats(const struct step *step, struct error *error)
{
    bool ok = true;
    for (const struct instruction *at = step->program->first_for_stats; ok && at; at = at->next)
        ok = execute_one(step, at, 0, error);
    return ok;
}
