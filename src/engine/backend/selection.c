#include "engine/backend/selection.h"

#include "base/util.h"
#include "engine/backend/cpu/backend.h"
#include "engine/backend/cuda/backend.h"
#include "engine/backend/opencl/backend.h"
#include "engine/backend/pci_probe.h"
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

static void plan_restart(const struct selection *choice, const struct earlier_attempts *next)
{
    if (choice->plan_restart)
        choice->plan_restart(next);
}

/* What the next process is told if `auto` has to give this kind of device up. */
static void plan_to_pass_over(const struct selection *choice, enum device_kind kind, bool has_gpu,
                              const struct error *problem)
{
    static struct earlier_attempts next;
    next = (struct earlier_attempts){choice->earlier.failed_kinds | 1u << kind, has_gpu,
                                     .diagnosis = choice->diagnosis};
    if (problem)
        diagnosis_problem(&next.diagnosis, "card", problem);
    plan_restart(choice, &next);
}

/* For whatever no one path is to blame for. */
static void plan_for_crash(const struct selection *choice, struct device_request request,
                           enum device_kind kind)
{
    struct error crash;
    error_set(&crash, ERROR_PRECONDITION, "Reinstall or update the GPU's driver and libraries.",
              "A process crashed or hung as it opened a device through %s",
              kind == DEVICE_CUDA ? "CUDA" : "OpenCL");
    if (request.kind == DEVICE_AUTO)
        plan_to_pass_over(choice, kind, true, &crash);
    else
        plan_restart(choice, NULL);
}

static void plan_to_do_without(const struct selection *choice, enum feature feature,
                               const char *cause)
{
    static struct earlier_attempts next;
    next = choice->earlier;
    text_append(next.faults[feature], sizeof next.faults[feature],
                "%.300s, so the process was started again without it", cause);
    text_make_printable(next.faults[feature]);
    plan_restart(choice, &next);
}

static bool check_card(struct selection *choice, struct backend *backend, struct error *error)
{
    for (enum feature feature = 0; feature < FEATURE_COUNT; feature++) {
        if (choice->earlier.faults[feature][0])
            selftest_switch_off(backend, feature, choice->earlier.faults[feature]);
        else if (feature != FEATURE_BASIC && has_feature(backend, feature))
            plan_to_do_without(choice, feature, "it crashed or hung");
        enum check_outcome outcome = selftest_feature(backend, feature, error);
        if (outcome == CHECK_RUINED_DEVICE) {
            plan_to_do_without(choice, feature, error->statement);
            *error = backend->switched_off[feature];
            error->code = choice->plan_restart ? ERROR_ABORTED : error->code;
        }
        if (outcome != CHECK_DONE)
            return false;
    }
    return true;
}

/* The self-check reserves few addresses, and a driver may refuse as many as a whole card needs. */
static bool start_card_growth(struct backend *backend, struct device_request request, uint64_t cap,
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
static bool open_card(struct selection *choice, struct device_request request,
                      enum device_kind kind, int ordinal, struct budget *budget,
                      struct error *error)
{
    struct diagnosis *diagnosis = &choice->diagnosis;
    bool takes_any = request.ordinal == ANY_GPU;
    /* An OpenCL CPU is slower than ours, and is no substitute for a GPU that has failed. */
    bool only_gpus = request.kind == DEVICE_AUTO || (takes_any && ordinal > 0);
    struct gpu_options options = {ordinal,
                                  budget,
                                  diagnosis,
                                  takes_any ? &choice->later : NULL,
                                  request.speedups,
                                  only_gpus,
                                  request.probe_milliseconds};
    plan_for_crash(choice, request, kind);
    struct backend *backend = (kind == DEVICE_CUDA ? cuda_open : opencl_open)(options, error);
    if (!backend)
        return false;
    uint64_t cap = 0;
    bool ok = check_card(choice, backend, error);
    if (ok || error->code != ERROR_ABORTED)
        plan_for_crash(choice, request, kind);
    ok = ok && gpu_measure_libraries(backend, diagnosis, error) &&
         backend->usable_bytes(backend, &cap, diagnosis, error);
    cap = request.cap_bytes ? LESSER(cap, request.cap_bytes) : cap;
    if (!ok || !start_card_growth(backend, request, cap, budget, error)) {
        backend->close(backend);
        return false;
    }
    for (enum feature feature = 0; feature < FEATURE_COUNT; feature++) {
        if (!is_on(backend, feature))
            diagnosis_problem(diagnosis, "self-check", &backend->switched_off[feature]);
        else if (has_feature(backend, feature))
            diagnosis_note(diagnosis, "self-check", "%s ran, and agrees with the CPU",
                           feature_name(feature));
    }
    choice->backend = backend;
    choice->kind = kind;
    choice->ordinal = ordinal;
    choice->cap_bytes = cap;
    return true;
}

/* On failure `error` is about the first card. */
static bool open_some_card(struct selection *choice, struct device_request request,
                           enum device_kind kind, struct budget *budget, struct error *error)
{
    int first = request.ordinal == ANY_GPU ? 0 : request.ordinal;
    int end = request.ordinal == ANY_GPU ? MAX_GPUS : first + 1;
    for (int ordinal = first; ordinal < end; ordinal++) {
        struct error failure;
        if (open_card(choice, request, kind, ordinal, budget, &failure))
            return true;
        choice->later.count = 0;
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
        /* The first card's failure again is the machine's, and the rest would share it. */
        bool repeats = ordinal > first && strcmp(failure.statement, error->statement) == 0;
        if (failure.code == ERROR_NOT_FOUND || repeats)
            break;
        error_prefix(&failure, "%s:%d cannot be used", device_kind_name(kind), ordinal);
        diagnosis_problem(&choice->diagnosis, "card", &failure);
    }
    return false;
}

static bool open_cpu(struct selection *choice, struct device_request request, struct budget *budget,
                     struct error *error)
{
    struct backend *backend = cpu_open((struct cpu_options){.threads = request.threads}, error);
    if (!backend)
        return false;
    if (!start_growth(&backend->memory, request, request.cap_bytes, budget, error)) {
        backend->close(backend);
        return false;
    }
    choice->backend = backend;
    choice->cap_bytes = request.cap_bytes;
    return true;
}

static bool open_best(struct selection *choice, struct device_request request,
                      struct budget *budget, const char **reason, struct error *error)
{
    uint64_t bytes_before = gpu_process_bytes();
    bool has_gpu = choice->earlier.has_gpu;
    for (enum device_kind kind = DEVICE_CUDA; kind <= DEVICE_OPENCL; kind++) {
        if ((request.ordinal != ANY_GPU && kind != request.kind_found) ||
            choice->earlier.failed_kinds >> kind & 1)
            continue;
        if (open_some_card(choice, request, kind, budget, error))
            return true;
        if (error->code == ERROR_ABORTED)
            return false;
        has_gpu |= error->code != ERROR_NOT_FOUND;
        /* Only for hardware that is there is the remedy worth a word. */
        bool advises = kind == DEVICE_OPENCL && strstr(error->statement, "The machine has");
        if (error->code == ERROR_NOT_FOUND)
            diagnosis_absence(&choice->diagnosis, "card", "%s%s%.*s", error->statement,
                              advises ? ". " : "", advises ? (int)strlen(error->hint) - 1 : 0,
                              error->hint);
        /* Libraries that were loaded in vain would take the host memory that the CPU needs. */
        if (gpu_process_bytes() > bytes_before + NEGLIGIBLE_LIBRARY_BYTES) {
            plan_to_pass_over(choice, kind, has_gpu, NULL);
            return FAIL(error, ERROR_ABORTED, NULL, "The libraries for %s cannot be unloaded",
                        kind == DEVICE_CUDA ? "CUDA" : "OpenCL");
        }
    }
    *reason = has_gpu ? "no GPU can be used" : "no GPU was found";
    return open_cpu(choice, request, budget, error);
}

bool selection_open(struct selection *choice, struct device_request request, struct budget *budget,
                    struct error *error)
{
    choice->backend = NULL;
    choice->kind = DEVICE_CPU;
    choice->ordinal = ANY_GPU;
    choice->later.count = 0;
    choice->diagnosis = choice->earlier.diagnosis;
    bool was_named = request.kind == DEVICE_CPU || request.ordinal != ANY_GPU;
    const char *reason = was_named ? "it was asked for" : "it is the first card that works";
    bool opened;
    if (request.kind == DEVICE_AUTO)
        opened = open_best(choice, request, budget, &reason, error);
    else if (request.kind == DEVICE_CPU)
        opened = open_cpu(choice, request, budget, error);
    else
        opened = open_some_card(choice, request, request.kind, budget, error);
    if (!opened && error->code == ERROR_ABORTED)
        return false;
    plan_restart(choice, NULL);
    if (opened)
        diagnosis_note(&choice->diagnosis, "device", "Using %s (%s), because %s",
                       choice->backend->name, choice->backend->description, reason);
    else if (!error->hint[0])
        text_copy(error->hint, sizeof error->hint,
                  "Install a driver for the GPU, or use --device cpu.");
    return opened;
}

void selection_close(struct selection *choice)
{
    growth_stop(&choice->backend->memory);
    choice->backend->close(choice->backend);
}
