#include "engine/backend/selection/selection.h"

#include "base/util.h"
#include "engine/backend/cpu/backend.h"
#include "engine/backend/cuda/backend.h"
#include "engine/backend/opencl/backend.h"
#include "engine/backend/selection/pci_probe.h"
#include "engine/backend/selftest/selftest.h"

#include <string.h>

/* What a worker's own allowance has room for. */
#define NEGLIGIBLE_LIBRARY_BYTES (8 * MIB)

const char *device_kind_name(enum device_kind kind)
{
    static const char *const names[] = {"auto", "cpu", "cuda", "opencl"};
    return names[kind];
}

/* Memory that is the host's is reserved on its ledger, and so needs a stated size. */
static bool start_growth(struct device_memory *memory, struct device_request request, uint64_t cap,
                         struct budget *budget, struct error *error)
{
    bool reserves = request.growth == GROWTH_RESERVE && growth_takes_host_memory(memory);
    struct charge reserved = {USE_PROCESSES, cap, 0};
    if (reserves && request.cap_bytes == 0)
        return FAIL(error, ERROR_PRECONDITION, "Give --device-memory, or use --memory-growth grow.",
                    "On %s, --memory-growth reserve needs to be told how much to take",
                    memory->is_host ? "the CPU" : "a device that uses host memory");
    if (reserves && !budget->reserve(budget, reserved, error))
        return false;
    if (growth_start(memory, request.growth, cap, error))
        return true;
    if (reserves)
        budget->release(budget, reserved);
    return false;
}

static void plan_restart(const struct selection *selection, const struct earlier_attempts *next)
{
    if (selection->plan_restart)
        selection->plan_restart(next);
}

/* What the next process is told if `auto` has to give this kind of device up. */
static void plan_to_pass_over(const struct selection *selection, enum device_kind kind,
                              bool has_gpu, const struct error *problem)
{
    static struct earlier_attempts next;
    next = selection->earlier;
    next.failed_kinds |= 1u << kind;
    next.has_gpu = has_gpu;
    next.diagnosis = selection->diagnosis;
    if (problem)
        diagnosis_problem(&next.diagnosis, "card", problem);
    plan_restart(selection, &next);
}

/* For whatever no one feature is to blame for. */
static void plan_for_crash(const struct selection *selection, struct device_request request,
                           enum device_kind kind)
{
    struct error crash;
    error_set(&crash, ERROR_PRECONDITION, "Reinstall or update the GPU's driver and libraries.",
              "A process crashed or hung as it opened a device through %s",
              kind == DEVICE_CUDA ? "CUDA" : "OpenCL");
    if (request.kind == DEVICE_AUTO)
        plan_to_pass_over(selection, kind, true, &crash);
    else
        plan_restart(selection, NULL);
}

static void plan_to_do_without(const struct selection *selection, enum device_kind kind,
                               enum feature feature, const char *cause)
{
    static struct earlier_attempts next;
    next = selection->earlier;
    char *fault = next.faults[kind - DEVICE_CUDA][feature];
    text_append(fault, sizeof next.faults[0][0],
                "%.300s, so the process was started again without it", cause);
    text_make_printable(fault);
    plan_restart(selection, &next);
}

static bool check_gpu(struct selection *selection, enum device_kind kind, struct backend *backend,
                      struct error *error)
{
    for (enum feature feature = 0; feature < FEATURE_COUNT; feature++) {
        const char *fault = selection->earlier.faults[kind - DEVICE_CUDA][feature];
        if (fault[0])
            selftest_switch_off(backend, feature, fault);
        else if (feature != FEATURE_BASIC && has_feature(backend, feature))
            plan_to_do_without(selection, kind, feature, "it crashed or hung");
        enum check_outcome outcome = selftest_feature(backend, feature, error);
        if (outcome == CHECK_NEEDS_RESTART) {
            plan_to_do_without(selection, kind, feature, error->statement);
            *error = backend->switched_off[feature];
            error->code = selection->plan_restart ? ERROR_ABORTED : error->code;
        }
        if (outcome != CHECK_DONE)
            return false;
    }
    return true;
}

/* The self-check reserves few addresses, and a driver may refuse as many as a whole GPU needs. */
static bool start_gpu_growth(struct backend *backend, struct device_request request, uint64_t cap,
                             struct budget *budget, struct error *error)
{
    if (start_growth(&backend->memory, request, cap, budget, error))
        return true;
    if (!backend->memory.paging)
        return false;
    selftest_switch_off(backend, FEATURE_VIRTUAL_MEMORY, error->statement);
    return start_growth(&backend->memory, request, cap, budget, error);
}

/* The cap is measured after the self-check, so that the libraries have taken theirs first. */
static bool open_gpu(struct selection *selection, struct device_request request,
                     enum device_kind kind, int ordinal, struct budget *budget, struct error *error)
{
    struct diagnosis *diagnosis = &selection->diagnosis;
    bool takes_any = request.ordinal == ANY_GPU;
    /* An OpenCL CPU is slower than ours, and is no substitute for a GPU that has failed. */
    bool only_gpus = request.kind == DEVICE_AUTO || (takes_any && ordinal > 0);
    /* Two of OpenCL's queues may not write to one buffer, and a reservation is a few large ones. */
    if (kind != DEVICE_CUDA && request.growth == GROWTH_RESERVE)
        request.speedups &= ~(1u << FEATURE_STREAMS);
    struct gpu_options options = {ordinal,
                                  budget,
                                  diagnosis,
                                  takes_any ? &selection->later : NULL,
                                  request.speedups,
                                  only_gpus,
                                  request.probe_milliseconds};
    plan_for_crash(selection, request, kind);
    struct backend *backend = (kind == DEVICE_CUDA ? cuda_open : opencl_open)(options, error);
    if (!backend)
        return false;
    uint64_t cap = 0;
    bool ok = check_gpu(selection, kind, backend, error);
    if (ok || error->code != ERROR_ABORTED)
        plan_for_crash(selection, request, kind);
    ok = ok && gpu_measure_libraries(backend, diagnosis, error) &&
         backend->usable_bytes(backend, &cap, diagnosis, error);
    cap = request.cap_bytes ? LESSER(cap, request.cap_bytes) : cap;
    if (!ok || !start_gpu_growth(backend, request, cap, budget, error)) {
        backend->close(backend);
        return false;
    }
    for (enum feature feature = 0; feature < FEATURE_COUNT; feature++) {
        if (!is_on(backend, feature))
            diagnosis_problem(diagnosis, "self-check", &backend->switched_off[feature]);
        else if (has_feature(backend, feature))
            diagnosis_note(diagnosis, "self-check", "%s ran, and agrees with the CPU",
                           feature_name(backend, feature));
    }
    selection->backend = backend;
    selection->kind = kind;
    selection->ordinal = ordinal;
    selection->cap_bytes = cap;
    return true;
}

/* On failure `error` is about the first GPU. */
static bool open_some_gpu(struct selection *selection, struct device_request request,
                          enum device_kind kind, struct budget *budget, struct error *error)
{
    int first = request.ordinal == ANY_GPU ? 0 : request.ordinal;
    int end = request.ordinal == ANY_GPU ? MAX_GPUS : first + 1;
    for (int ordinal = first; ordinal < end; ordinal++) {
        struct error failure;
        if (open_gpu(selection, request, kind, ordinal, budget, &failure))
            return true;
        selection->later.count = 0;
        if (failure.code == ERROR_ABORTED) {
            *error = failure;
            break;
        }
        if (ordinal == first && failure.code == ERROR_NOT_FOUND && kind == DEVICE_CUDA)
            pci_explain_missing_cuda(&failure, request.kind == DEVICE_AUTO);
        else if (ordinal == 0 && failure.code == ERROR_NOT_FOUND)
            pci_explain_missing_opencl(&failure);
        if (ordinal == first)
            *error = failure;
        /* The first GPU's failure again is the machine's, and the rest would share it. */
        bool repeats = ordinal > first && strcmp(failure.statement, error->statement) == 0;
        if (failure.code == ERROR_NOT_FOUND || repeats)
            break;
        error_prefix(&failure, "%s:%d cannot be used", device_kind_name(kind), ordinal);
        diagnosis_problem(&selection->diagnosis, "card", &failure);
    }
    return false;
}

static bool open_cpu(struct selection *selection, struct device_request request,
                     struct budget *budget, struct error *error)
{
    struct backend *backend = cpu_open((struct cpu_options){.threads = request.threads}, error);
    if (!backend)
        return false;
    if (!start_growth(&backend->memory, request, request.cap_bytes, budget, error)) {
        backend->close(backend);
        return false;
    }
    backend->speedups |= request.speedups & 1u << FEATURE_STREAMS;
    selection->backend = backend;
    selection->cap_bytes = request.cap_bytes;
    return true;
}

static bool open_best(struct selection *selection, struct device_request request,
                      struct budget *budget, const char **reason, struct error *error)
{
    uint64_t bytes_before = gpu_process_bytes();
    bool has_gpu = selection->earlier.has_gpu;
    for (enum device_kind kind = DEVICE_CUDA; kind <= LAST_DEVICE_KIND; kind++) {
        if ((request.ordinal != ANY_GPU && kind != request.kind_found) ||
            selection->earlier.failed_kinds >> kind & 1)
            continue;
        if (open_some_gpu(selection, request, kind, budget, error))
            return true;
        if (error->code == ERROR_ABORTED)
            return false;
        has_gpu |= error->code != ERROR_NOT_FOUND;
        /* Only for hardware that is there is the remedy worth a word. */
        bool advises = kind == DEVICE_OPENCL && strstr(error->statement, "The machine has");
        if (error->code == ERROR_NOT_FOUND)
            diagnosis_absence(&selection->diagnosis, "card", "%s%s%.*s", error->statement,
                              advises ? ". " : "", advises ? (int)strlen(error->hint) - 1 : 0,
                              error->hint);
        /* Libraries that were loaded in vain would take the host memory that the CPU needs. */
        if (gpu_process_bytes() > bytes_before + NEGLIGIBLE_LIBRARY_BYTES) {
            plan_to_pass_over(selection, kind, has_gpu, NULL);
            return FAIL(error, ERROR_ABORTED, NULL, "The libraries for %s cannot be unloaded",
                        kind == DEVICE_CUDA ? "CUDA" : "OpenCL");
        }
    }
    *reason = has_gpu ? "no GPU can be used" : "no GPU was found";
    return open_cpu(selection, request, budget, error);
}

bool selection_open(struct selection *selection, struct device_request request,
                    struct budget *budget, struct error *error)
{
    selection->backend = NULL;
    selection->kind = DEVICE_CPU;
    selection->ordinal = ANY_GPU;
    selection->later.count = 0;
    selection->diagnosis = selection->earlier.diagnosis;
    bool was_named = request.kind == DEVICE_CPU || request.ordinal != ANY_GPU;
    const char *reason = was_named ? "it was asked for" : "it is the first card that works";
    bool opened;
    if (request.kind == DEVICE_AUTO)
        opened = open_best(selection, request, budget, &reason, error);
    else if (request.kind == DEVICE_CPU)
        opened = open_cpu(selection, request, budget, error);
    else
        opened = open_some_gpu(selection, request, request.kind, budget, error);
    if (!opened && error->code == ERROR_ABORTED)
        return false;
    plan_restart(selection, NULL);
    if (opened)
        diagnosis_note(&selection->diagnosis, "device", "Using %s (%s), because %s",
                       selection->backend->name, selection->backend->description, reason);
    else if (!error->hint[0])
        text_copy(error->hint, sizeof error->hint,
                  "Install a driver for the GPU, or use --device cpu.");
    return opened;
}

void selection_close(struct selection *selection)
{
    growth_stop(&selection->backend->memory);
    selection->backend->close(selection->backend);
}
