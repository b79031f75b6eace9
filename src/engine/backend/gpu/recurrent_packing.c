#include "engine/backend/gpu/recurrent.h"

#include <string.h>

struct recurrent_call recurrent_call(const struct backend *backend,
                                     const struct instruction *instruction,
                                     const struct span *operands, struct span scratch)
{
    struct recurrent_call call = {instruction->params.recurrent, recurrent_form(instruction),
                                  .scratch = scratch, .precision = instruction->precision};
    call.kernels = choose_kernels(backend, call.p);
    if (operands)
        memcpy(call.operands, operands, (size_t)instruction->operand_count * sizeof *operands);
    call.saved = call.operands[call.form.forward ? FORWARD_SAVED : (int)BACKWARD_SAVED];
    return call;
}

static struct span take(struct span *region, size_t floats)
{
    struct span part = *region;
    region->offset += ROUND_UP(floats * ELEMENT_BYTES, MEMORY_ALIGNMENT);
    return part;
}

struct span take_scratch(struct recurrent_call *call, size_t floats)
{
    return take(&call->scratch, floats);
}

struct span take_saved(struct recurrent_call *call, size_t floats)
{
    return take(call->form.saved ? &call->saved : &call->scratch, floats);
}

void finish_planning(const struct recurrent_call *call, struct instruction *instruction)
{
    if (call->form.saved)
        call->form.saved->block.bytes = call->saved.offset;
    instruction->scratch.bytes = call->scratch.offset;
}

bool needs_packing(const struct recurrent_call *call)
{
    return call->form.masked ||
           (call->p.direction != DIRECTION_FORWARD && call->kernels == CELLS_GENERAL);
}

/* `lengths` is the start of the whole order, as kernels/recurrent/packing.cu lays it out. */
void plan_packing(struct recurrent_call *call)
{
    if (!needs_packing(call))
        return;
    struct span *o = call->operands;
    size_t rows = (size_t)call->p.batch * call->p.steps;
    call->lengths = take_saved(call, call->p.batch + 2 * rows);
    struct span x = take_saved(call, rows * call->p.inputs);
    struct span sequence = take_saved(call, rows * call->p.units);
    call->form.has_sequence = true;
    if (call->form.forward) {
        o[FORWARD_X] = x;
        o[FORWARD_SEQUENCE] = sequence;
        o[FORWARD_HIDDEN] = (struct span){0};
        return;
    }
    o[BACKWARD_X] = x;
    o[BACKWARD_SEQUENCE] = sequence;
    o[BACKWARD_DSEQUENCE] = take_scratch(call, rows * call->p.units);
    o[BACKWARD_DHIDDEN] = (struct span){0};
    call->form.has_dsequence = true;
    if (call->form.has_dx)
        o[BACKWARD_DX] = take_scratch(call, rows * call->p.inputs);
}

static struct kernel_args for_items(const struct recurrent_call *call, int64_t per_row)
{
    return (struct kernel_args){.count = call->p.batch * per_row,
                                .params.recurrent.cell.layer = call->p};
}

bool queue_packing(struct gpu_queue *queue, const struct recurrent_call *whole,
                   struct recurrent_call *packed)
{
    *packed = *whole;
    plan_packing(packed);
    if (!needs_packing(whole))
        return true;
    const struct span *o = whole->operands, order = packed->lengths;
    int64_t steps = whole->p.steps;
    if (whole->form.forward)
        return LAUNCH(queue, recurrent_order, for_items(whole, 1), 0, order, o[FORWARD_MASK]) &&
               LAUNCH(queue, recurrent_gather, for_items(whole, steps * whole->p.inputs), 0, order,
                      packed->operands[FORWARD_X], o[FORWARD_X]);
    return LAUNCH(queue, recurrent_collect, for_items(whole, steps * whole->p.units), 0, order,
                  packed->operands[BACKWARD_DSEQUENCE], o[BACKWARD_DSEQUENCE], o[BACKWARD_DHIDDEN],
                  o[BACKWARD_DLAST]);
}

bool queue_unpacking(struct gpu_queue *queue, const struct recurrent_call *whole)
{
    if (!needs_packing(whole))
        return true;
    struct recurrent_call packed = *whole;
    plan_packing(&packed);
    const struct span *o = whole->operands, order = packed.lengths;
    int64_t steps = whole->p.steps, units = whole->p.units;
    if (whole->form.forward)
        return LAUNCH(queue, recurrent_spread,
                      for_items(whole, (whole->form.has_sequence ? steps : 1) * units), 0, order,
                      o[FORWARD_SEQUENCE], o[FORWARD_HIDDEN], o[FORWARD_LAST],
                      packed.operands[FORWARD_SEQUENCE], o[FORWARD_FIRST_HIDDEN]);
    if (!whole->form.has_dx && !o[BACKWARD_DFIRST_HIDDEN].buffer)
        return true;
    return LAUNCH(queue, recurrent_scatter,
                  for_items(whole, whole->form.has_dx ? steps * whole->p.inputs : units), 0, order,
                  o[BACKWARD_DX], o[BACKWARD_DFIRST_HIDDEN], packed.operands[BACKWARD_DX],
                  o[BACKWARD_DHIDDEN]);
}

bool queue_layers(struct gpu_queue *queue, const struct recurrent_call *calls, int count)
{
    struct recurrent_call packed[2];
    bool ok = true;
    for (int i = 0; ok && i < count; i++)
        ok = queue_packing(queue, &calls[i], &packed[i]);
    ok = ok && queue_cells(queue, packed, count);
    for (int i = 0; ok && i < count; i++)
        ok = queue_unpacking(queue, &calls[i]);
    return ok;
}
