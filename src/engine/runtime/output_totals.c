#include "engine/runtime/output_totals.h"

#include <stdlib.h>

static size_t output_elements(const struct program *program)
{
    return program_output_bytes(program, EXTENT_WHOLE) / ELEMENT_BYTES;
}

struct charge totals_charge(const struct program *program)
{
    size_t elements = output_elements(program);
    if (uses_speedup(program->backend, FEATURE_DEVICE_METRICS))
        return arena_charge(&program->backend->memory, USE_STAGING, 4 * elements * ELEMENT_BYTES);
    return (struct charge){USE_STAGING, elements * sizeof(double), 0};
}

struct totals totals_empty(struct backend *backend, struct budget *budget)
{
    return (struct totals){budget, .device = arena_empty(&backend->memory, budget, USE_STAGING)};
}

void totals_release(struct totals *totals)
{
    arena_release(&totals->device);
    if (!totals->host)
        return;
    free(totals->host);
    totals->budget->release(totals->budget, (struct charge){USE_STAGING, totals->host_bytes, 0});
    totals->host = NULL;
    totals->host_bytes = 0;
}

static bool fit_on_host(struct totals *totals, struct charge charge, struct error *error)
{
    if (charge.host_bytes <= totals->host_bytes)
        return true;
    totals_release(totals);
    if (!totals->budget->reserve(totals->budget, charge, error))
        return false;
    totals->host = malloc(charge.host_bytes);
    if (!totals->host) {
        totals->budget->release(totals->budget, charge);
        return FAIL_OUT_OF_MEMORY(error);
    }
    totals->host_bytes = charge.host_bytes;
    return true;
}

bool totals_fit(struct totals *totals, const struct program *program, struct error *error)
{
    for (uint32_t i = 0; i < program->output_count; i++)
        if (program->outputs[i]->shape.dtype != DTYPE_FLOAT32)
            return FAIL(error, ERROR_INVALID, "Cast it to float32, or leave sum_outputs unset.",
                        "Output %u is %s, and only float32 outputs can be summed", i,
                        shape_text(program->outputs[i]->shape).text);
    if (output_elements(program) > MAX_ELEMENTS / 4)
        return FAIL(error, ERROR_INVALID, "Reduce them in the graph first.",
                    "The outputs have %zu elements, and at most %d can be summed",
                    output_elements(program), MAX_ELEMENTS / 4);
    totals->program = program;
    struct charge charge = totals_charge(program);
    if (charge.device_bytes == 0)
        return fit_on_host(totals, charge, error);
    totals->is_cleared = false;
    return arena_ensure(&totals->device, charge.device_bytes, error);
}

bool totals_queue_clear_once(struct totals *totals, struct error *error)
{
    struct backend *backend = totals->program->backend;
    size_t bytes = totals_charge(totals->program).device_bytes;
    totals->is_cleared = totals->is_cleared || bytes == 0 ||
                         backend->clear(backend, arena_span(&totals->device, 0), bytes, error);
    return totals->is_cleared;
}

static struct span sums_from(const struct totals *totals, size_t first)
{
    return arena_span(&totals->device, 2 * first * ELEMENT_BYTES);
}

static bool queue_update(const struct totals *totals, enum instruction_kind kind, size_t count,
                         struct span to, struct span from, struct error *error)
{
    struct backend *backend = totals->program->backend;
    struct instruction update = {
        .kind = kind, .output_count = 1, .operand_count = 3, .count = (int64_t)count};
    return backend->execute(backend, &update, (struct span[]){to, totals->program->halt_flag, from},
                            (struct span){0}, error);
}

/* A copy of zeros, because unlike a clear it obeys the halt flag: the totals of a command that has
 * halted outlast the next command's first step, which may be queued already. */
bool totals_queue_reset(const struct totals *totals, struct error *error)
{
    size_t elements = output_elements(totals->program);
    return elements == 0 || queue_update(totals, INSTRUCTION_ASSIGN, 2 * elements,
                                         sums_from(totals, 0), sums_from(totals, elements), error);
}

bool totals_queue_add(const struct totals *totals, size_t first, int32_t count, struct span output,
                      struct error *error)
{
    totals->program->backend->counts.uses[FEATURE_DEVICE_METRICS]++;
    return queue_update(totals, INSTRUCTION_ACCUMULATE, (size_t)count, sums_from(totals, first),
                        output, error);
}

void totals_add(struct totals *totals, const float *outputs, bool reset_first)
{
    for (size_t i = 0, count = output_elements(totals->program); i < count; i++)
        totals->host[i] = (reset_first ? 0 : totals->host[i]) + outputs[i];
}

bool totals_read(const struct totals *totals, uint8_t *to, struct error *error)
{
    const struct program *program = totals->program;
    if (!totals_are_on_device(totals)) {
        for (size_t i = 0, count = output_elements(program); i < count; i++)
            ((float *)to)[i] = (float)totals->host[i];
        return true;
    }
    for (size_t i = 0, offset = 0; i < program->output_count; i++) {
        size_t bytes = shape_bytes(program->outputs[i]->shape);
        if (!program->backend->download(program->backend, to + offset,
                                        sums_from(totals, offset / ELEMENT_BYTES), bytes, error))
            return false;
        offset += bytes;
    }
    return true;
}
