#include "engine/backend/gpu/gpu.h"

#include "base/util.h"
#include "memory/limits.h"

#include <malloc.h>
#include <unistd.h>

/* Beside a quarter of what was measured: the libraries load kernels as they are first used. */
#define LATER_GROWTH_BYTES (64 * MIB)
#define HEADROOM_BYTES (512 * MIB)

bool gpu_set_allowance(struct backend *backend, uint64_t bytes, struct error *error)
{
    struct budget *budget = backend->allowance.budget;
    uint64_t held = backend->allowance.bytes;
    struct charge change = {USE_PROCESSES, GREATER(bytes, held) - LESSER(bytes, held), 0};
    if (bytes < held)
        budget->release(budget, change);
    else if (bytes > held && !budget->reserve(budget, change, error))
        return false;
    backend->allowance.bytes = bytes;
    return true;
}

uint64_t gpu_process_bytes(void)
{
    struct footprint footprint;
    /* What a compiler has freed is otherwise still the process's. */
    malloc_trim(0);
    return limits_footprint(getpid(), &footprint) ? footprint.pss_bytes : 0;
}

static bool allow(struct backend *backend, uint64_t taken, uint64_t bytes, struct error *error)
{
    if (gpu_set_allowance(backend, ROUND_UP(bytes, MIB), error))
        return true;
    error_prefix(error, "The GPU's libraries have taken %s", text_bytes(taken).text);
    return false;
}

bool gpu_allow_growth(struct backend *backend, uint64_t bytes, struct error *error)
{
    uint64_t taken = gpu_process_bytes();
    return allow(backend, taken, GREATER(taken + bytes, backend->allowance.bytes), error);
}

bool gpu_measure_libraries(struct backend *backend, struct diagnosis *diagnosis,
                           struct error *error)
{
    uint64_t taken = gpu_process_bytes();
    if (taken == 0)
        return true;
    if (!allow(backend, taken, taken / 4 * 5 + LATER_GROWTH_BYTES, error))
        return false;
    diagnosis_note(diagnosis, "worker",
                   "The worker for %s takes %s of host memory, and is allowed %s more than a CPU's",
                   backend->name, text_bytes(taken).text,
                   text_bytes(backend->allowance.bytes).text);
    return true;
}

uint64_t gpu_headroom(uint64_t total_bytes)
{
    return LESSER(HEADROOM_BYTES, total_bytes / 4);
}

bool gpu_check_room(const struct backend *backend, uint64_t needed, uint64_t free_bytes,
                    uint64_t total_bytes, uint64_t *room, struct error *error)
{
    uint64_t headroom = gpu_headroom(total_bytes);
    *room = free_bytes - LESSER(free_bytes, headroom);
    if (needed <= *room)
        return true;
    error_set(
        error, ERROR_EXHAUSTED, NULL,
        "%s is full: %s more is needed, but only %s of %s is free, and %s is left as headroom",
        backend->name, text_bytes(needed).text, text_bytes(free_bytes).text,
        text_bytes(total_bytes).text, text_bytes(headroom).text);
    error->is_of_device = true;
    error->needed_bytes = needed + headroom;
    error->available_bytes = free_bytes;
    return false;
}
