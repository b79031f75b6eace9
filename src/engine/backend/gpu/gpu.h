/* What opening a GPU takes and gives, through either driver. */
#ifndef RECURD_ENGINE_BACKEND_GPU_GPU_H
#define RECURD_ENGINE_BACKEND_GPU_GPU_H

#include "engine/backend/backend.h"

#define MAX_GPUS 16
#define MAX_PROBE_MILLISECONDS 60000

/* The GPUs after the one that was opened which the same libraries can drive. */
struct other_gpus {
    int count;
    struct {
        int ordinal;
        uint64_t bytes;
    } gpus[MAX_GPUS];
};

struct gpu_options {
    int ordinal;
    struct budget *budget;       /* is charged the libraries' host memory until it is closed */
    struct diagnosis *diagnosis; /* optional; a failure is left for the caller to add */
    struct other_gpus *later;    /* optional */
    uint32_t speedups;           /* for the self-check to try: a bit for each feature */
    bool only_gpus;              /* any other OpenCL device counts as absent */
    int probe_milliseconds;      /* that one copy of a library may take to load; 0 for the most */
};

/* Short enough that a worker which waits for the probe is not taken to have hung. */
static inline int probe_milliseconds(uint64_t hang_milliseconds)
{
    return (int)LESSER(hang_milliseconds / 2 + 1, MAX_PROBE_MILLISECONDS);
}

/* What this process takes of the host's memory, or 0 if the system does not say. */
uint64_t gpu_process_bytes(void);

/* Changes what the back end's budget is charged for the host memory of its driver and libraries.
 * Lowering it cannot fail. */
bool gpu_set_allowance(struct backend *backend, uint64_t bytes, struct error *error);
/* Raises it, if need be, so that the process can take `bytes` more than it has. */
bool gpu_allow_growth(struct backend *backend, uint64_t bytes, struct error *error);
/* Once the libraries are warm: replaces the cautious allowance by one that follows from what the
 * process has taken. */
bool gpu_measure_libraries(struct backend *backend, struct diagnosis *diagnosis,
                           struct error *error);

/* What is left free on a GPU, for its libraries' own allocations and for other programs. */
uint64_t gpu_headroom(uint64_t total_bytes);
/* Fails with ERROR_EXHAUSTED unless `needed` is free beyond the headroom, and gives what is. */
bool gpu_check_room(const struct backend *backend, uint64_t needed, uint64_t free_bytes,
                    uint64_t total_bytes, uint64_t *room, struct error *error);

#endif
