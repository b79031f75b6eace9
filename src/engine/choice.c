#include "engine/choice.h"

#include "base/util.h"
#include "engine/cpu/backend.h"
#include "engine/self_check.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define VENDOR_NVIDIA "0x10de"
#define VENDOR_AMD "0x1002"
#define CLASS_DISPLAY "0x03"

static bool file_starts_with(const char *directory, const char *name, const char *expected)
{
    char path[PATH_MAX] = "", text[16] = "";
    text_append(path, sizeof path, "%s/%s", directory, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    bool read = fgets(text, sizeof text, file) != NULL;
    fclose(file);
    return read && strncmp(text, expected, strlen(expected)) == 0;
}

/* The bus shows a card even when it has no driver. Tests give it another directory. */
static bool bus_has_card(const char *vendor)
{
    const char *devices = getenv("RECURD_PCI_DEVICES");
    char pattern[PATH_MAX] = "";
    text_append(pattern, sizeof pattern, "%s/*", devices ? devices : "/sys/bus/pci/devices");
    glob_t found;
    if (glob(pattern, 0, NULL, &found) != 0)
        return false;
    bool present = false;
    for (size_t i = 0; i < found.gl_pathc && !present; i++)
        present = file_starts_with(found.gl_pathv[i], "vendor", vendor) &&
                  file_starts_with(found.gl_pathv[i], "class", CLASS_DISPLAY);
    globfree(&found);
    return present;
}

/* Having no GPU is no problem; having one that cannot be used is. Hiding the cards is a choice. */
static void explain_absence(struct error *error)
{
    if (getenv("CUDA_VISIBLE_DEVICES"))
        return;
    if (bus_has_card(VENDOR_NVIDIA)) {
        error_prefix(error, "The machine has an NVIDIA card");
        error->code = ERROR_PRECONDITION;
    } else if (bus_has_card(VENDOR_AMD)) {
        error_set(error, ERROR_PRECONDITION, "Use --device cpu, or a machine with an NVIDIA card.",
                  "The machine's only GPU is an AMD card, which CUDA and cuDNN cannot drive");
    }
}

/* The cap is measured after the self-check, so that the libraries have taken theirs first. */
static bool open_card(struct choice *choice, struct device_request request, int ordinal,
                      struct budget *budget, struct error *error)
{
    struct diagnosis *diagnosis = &choice->diagnosis;
    struct later_cards *later = request.ordinal == ANY_CARD ? &choice->later : NULL;
    struct backend *backend = cuda_open(
        (struct cuda_options){ordinal, budget, diagnosis, later, request.speedups}, error);
    if (!backend)
        return false;
    uint64_t cap = 0;
    bool ok = self_check(backend, error) && cuda_measure_libraries(backend, diagnosis, error) &&
              backend->usable_bytes(backend, &cap, diagnosis, error);
    cap = request.cap_bytes ? LESSER(cap, request.cap_bytes) : cap;
    if (!ok || !growth_start(&backend->memory, request.growth, cap, error)) {
        backend->close(backend);
        return false;
    }
    for (enum path path = 0; path < PATH_COUNT; path++) {
        if (backend->switched_off[path].code != ERROR_NONE)
            diagnosis_problem(diagnosis, "self-check", &backend->switched_off[path]);
        else if (path < FIRST_SPEEDUP || uses_speedup(backend, path))
            diagnosis_note(diagnosis, "self-check", "%s agrees with the CPU", path_name(path));
    }
    choice->backend = backend;
    choice->ordinal = ordinal;
    choice->cap_bytes = cap;
    return true;
}

/* On failure `error` is about the first card. */
static bool open_some_card(struct choice *choice, struct device_request request,
                           struct budget *budget, struct error *error)
{
    int first = request.ordinal == ANY_CARD ? 0 : request.ordinal;
    int end = request.ordinal == ANY_CARD ? MAX_CARDS : first + 1;
    for (int ordinal = first; ordinal < end; ordinal++) {
        struct error failure;
        if (open_card(choice, request, ordinal, budget, &failure))
            return true;
        choice->later.count = 0;
        if (ordinal == first) {
            if (failure.code == ERROR_NOT_FOUND)
                explain_absence(&failure);
            *error = failure;
        }
        /* The first card's failure again is the machine's, and the rest would share it. */
        bool repeats = ordinal > first && strcmp(failure.statement, error->statement) == 0;
        if (failure.code == ERROR_NOT_FOUND || repeats)
            break;
        error_prefix(&failure, "cuda:%d cannot be used", ordinal);
        diagnosis_problem(&choice->diagnosis, "card", &failure);
    }
    return false;
}

static bool open_cpu(struct choice *choice, struct device_request request, struct budget *budget,
                     struct error *error)
{
    struct charge reserved = {USE_PROCESSES, request.cap_bytes, 0};
    bool reserves = request.growth == GROWTH_RESERVE;
    if (reserves && request.cap_bytes == 0)
        return FAIL(error, ERROR_PRECONDITION, "Give --device-memory, or use --memory-growth grow.",
                    "On the CPU, --memory-growth reserve needs to be told how much to take");
    struct backend *backend = cpu_open((struct cpu_options){.threads = request.threads}, error);
    if (!backend)
        return false;
    if ((reserves && !budget->reserve(budget, reserved, error)) ||
        !growth_start(&backend->memory, request.growth, request.cap_bytes, error)) {
        backend->close(backend);
        return false;
    }
    choice->backend = backend;
    choice->cap_bytes = request.cap_bytes;
    return true;
}

bool choice_open(struct choice *choice, struct device_request request, struct budget *budget,
                 struct error *error)
{
    choice->backend = NULL;
    choice->ordinal = ANY_CARD;
    choice->later.count = 0;
    choice->diagnosis.count = 0;
    const char *reason = "it was asked for";
    if (request.kind != DEVICE_CPU && open_some_card(choice, request, budget, error)) {
        reason = request.ordinal == ANY_CARD ? "it is the first card that works" : reason;
    } else if (request.kind == DEVICE_CUDA) {
        return false;
    } else {
        if (request.kind == DEVICE_AUTO && error->code == ERROR_NOT_FOUND)
            diagnosis_note(&choice->diagnosis, "card", "%s", error->statement);
        if (request.kind == DEVICE_AUTO)
            reason = error->code == ERROR_NOT_FOUND ? "no GPU was found" : "no GPU can be used";
        if (!open_cpu(choice, request, budget, error))
            return false;
    }
    diagnosis_note(&choice->diagnosis, "device", "Using %s (%s), because %s", choice->backend->name,
                   choice->backend->description, reason);
    return true;
}

void choice_close(struct choice *choice)
{
    growth_stop(&choice->backend->memory);
    choice->backend->close(choice->backend);
}
