#include "engine/runtime/halts.h"

#include "engine/backend/kernels/halt.h"
#include "engine/backend/kernels/scalar.h"
#include "engine/ir/ids.h"

#include <inttypes.h>
#include <string.h>

#define WIDER_TYPE_HINT "Make the numbers smaller, or cast them to float32 if rounding will do."

/* Updates only obey the flag, and they all write variables. */
static bool can_halt(const struct builder *builder, const struct instruction *instruction)
{
    return instruction->operands[instruction->operand_count - 1] == builder->halt_flag &&
           instruction->operands[0]->placement != PLACEMENT_FIXED;
}

void halts_assign_codes(struct builder *builder, struct program *program)
{
    int32_t code = FIRST_INSTRUCTION_HALT;
    for (struct instruction *at = program->first; at; at = at->next) {
        if (!can_halt(builder, at))
            continue;
        /* A plan that is in use outlives its graph. */
        size_t bytes = strlen(at->node_name) + 1;
        char *name = build_allocate(builder, bytes, 1);
        if (!name)
            return;
        at->node_name = memcpy(name, at->node_name, bytes);
        at->halt_code = code++;
    }
}

bool program_can_halt(const struct program *program)
{
    if (program->after_forward)
        return true;
    const struct instruction *at = program->first;
    while (at && !at->halt_code)
        at = at->next;
    return at != NULL;
}

struct integer_fault integer_fault(int function, int32_t right)
{
    if ((function == BINARY_floor_divide || function == BINARY_mod) && right == 0)
        return (struct integer_fault){"divides a whole number by 0",
                                      "Replace the divisor first, with where or maximum."};
    if (function == BINARY_power && right < 0)
        return (struct integer_fault){"raises a whole number to a negative power",
                                      "Cast it to float32 first."};
    return (struct integer_fault){"gives a whole number that int32 cannot hold", WIDER_TYPE_HINT};
}

static void explain_cast(const struct instruction *cast, int32_t bits, struct error *error)
{
    struct cast_params p = cast->params.kernel.cast;
    float number;
    memcpy(&number, &bits, sizeof number);
    double given = p.from_float ? (double)number : (double)bits;
    if (p.id_use == NOT_IDS)
        error_set(error, ERROR_INVALID, "Clip or replace such values before the cast.",
                  "Node \"%s\" casts %.10g to int32, which cannot hold it", cast->node_name, given);
    else
        error_set(error, ERROR_INVALID, ids_hint(p.id_use),
                  "Node \"%s\" is given the id %.10g, but ids run from %d to %d", cast->node_name,
                  given, p.least, p.most);
}

static void explain_instruction(const struct instruction *at, int32_t bits, struct error *error)
{
    if (at->kind == INSTRUCTION_CAST) {
        explain_cast(at, bits, error);
        return;
    }
    struct integer_fault fault = integer_fault(
        at->kind == INSTRUCTION_BINARY ? at->params.kernel.strided.function : BINARY_add, bits);
    error_set(error, ERROR_INVALID, fault.hint, "Node \"%s\" %s", at->node_name, fault.statement);
}

void halts_explain(struct workspace *workspace, const struct program *program, int32_t code,
                   struct error *error)
{
    struct backend *backend = workspace->backend;
    int32_t words[2];
    if (!backend->download(backend, words, program->halt_flag, sizeof words, error) ||
        !backend->wait(backend, NULL, error) || !workspace_clear_halt(workspace, error))
        return;
    const struct instruction *at = program->first;
    while (at && at->halt_code != code)
        at = at->next;
    uint64_t step = workspace->applied.step + 1;
    if (at) {
        explain_instruction(at, words[1], error);
        if (program->trains)
            error_prefix(error, "Step %" PRIu64 " was not applied", step);
        return;
    }
    if (!program->trains) {
        error_set(error, ERROR_NOT_FINITE, "Scale the inputs.",
                  "A loss or a gradient is not finite");
        return;
    }
    error_set(error, ERROR_NOT_FINITE,
              "The weights are as they were before it. Lower the learning rate, or scale the "
              "inputs and targets.",
              "The loss or a gradient is not finite, or too large to square, at step %" PRIu64,
              step);
    error->step = step;
}

void halts_drop_hold(struct workspace *workspace, uint64_t handle)
{
    struct error ignored;
    struct hold *hold = workspace_find_hold(workspace, handle, &ignored);
    if (hold)
        workspace_drop_hold(workspace, hold);
}
