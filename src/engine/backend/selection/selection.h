/* Chooses and opens a back end. Whatever it passes over or switches off, it says so. */
#ifndef RECURD_ENGINE_BACKEND_SELECTION_SELECTION_H
#define RECURD_ENGINE_BACKEND_SELECTION_SELECTION_H

#include "engine/backend/gpu/gpu.h"

#define ANY_GPU (-1)

enum device_kind {
    DEVICE_AUTO, /* a CUDA GPU, or else an OpenCL GPU, or else the CPU */
    DEVICE_CPU,
    DEVICE_CUDA,
    DEVICE_OPENCL,
};

#define LAST_DEVICE_KIND DEVICE_OPENCL
/* The kinds from DEVICE_CUDA on. */
#define GPU_KINDS (LAST_DEVICE_KIND - DEVICE_CUDA + 1)

/* As --device spells it. */
const char *device_kind_name(enum device_kind kind);

struct device_request {
    enum device_kind kind;
    int ordinal;                 /* or ANY_GPU for the first that works */
    enum device_kind kind_found; /* what the ordinal counts, once DEVICE_AUTO has one */
    int threads;
    uint32_t speedups; /* a bit for each feature */
    enum growth growth;
    uint64_t cap_bytes;     /* 0 for all that is usable */
    int probe_milliseconds; /* see gpu_options */
};

/* A driver cannot be unloaded, and after a sticky error it is of no more use to its process. So an
 * attempt to open a device may end by asking for a new process, and this is what that one is told.
 * It holds no pointer, and crosses between processes as bytes. */
struct earlier_attempts {
    uint32_t failed_kinds; /* a bit for each kind of device that `auto` has passed over */
    bool has_gpu;          /* one of those was there, but could not be used */
    /* By kind of GPU: how each feature has crashed or hung a process, or "". The server clears the
     * other fields once a worker is ready, and keeps these until it exits. */
    char faults[GPU_KINDS][FEATURE_COUNT][400];
    struct diagnosis diagnosis; /* of the failed kinds */
};

#define MAX_ATTEMPTS (FEATURE_COUNT + 3)

struct selection {
    /* Set by the caller. */
    struct earlier_attempts earlier;
    /* Optional. If this process ends before the device is open, a new one is to be started with
     * `next`. NULL withdraws that. */
    void (*plan_restart)(const struct earlier_attempts *next);

    struct backend *backend;
    enum device_kind kind;
    int ordinal;             /* ANY_GPU for the CPU */
    uint64_t cap_bytes;      /* 0 if only the host's budget limits it */
    struct other_gpus later; /* if any GPU was asked for */
    struct diagnosis diagnosis;
};

/* The diagnosis is filled even if this fails. After ERROR_ABORTED the process must end, and a
 * restart has been planned. */
bool selection_open(struct selection *selection, struct device_request request,
                    struct budget *budget, struct error *error);
void selection_close(struct selection *selection);

#endif
