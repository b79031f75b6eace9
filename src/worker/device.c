/* Chooses the back end. Whatever it passes over or switches off, it says so. */
#include "base/log.h"
#include "engine/cpu/backend.h"
#include "engine/cuda/backend.h"
#include "engine/self_check.h"
#include "worker/worker.h"

#include <stdlib.h>

static void warn(struct device_report *report, const char *lead, const struct error *error)
{
    char *text = report->warnings[report->warning_count++];
    text_append(text, sizeof report->warnings[0], "%s%s. %s", lead, error->statement, error->hint);
    log_line(LOG_WARNING, "%s", text);
}

static struct backend *open_checked_gpu(struct worker *worker, struct error *error)
{
    struct backend *backend = cuda_open(worker->settings.ordinal, &worker->budget.budget, error);
    if (!backend)
        return NULL;
    if (!self_check(backend, error)) {
        backend->close(backend);
        return NULL;
    }
    for (enum path path = 0; path < PATH_COUNT; path++)
        if (backend->switched_off[path].code != ERROR_NONE)
            warn(&worker->report, "", &backend->switched_off[path]);
    return backend;
}

bool open_device(struct worker *worker, struct error *error)
{
    enum device_kind asked = worker->settings.device;
    struct backend *backend = asked == DEVICE_CPU ? NULL : open_checked_gpu(worker, error);
    if (!backend && asked == DEVICE_AUTO && error->code == ERROR_NOT_FOUND)
        log_line(LOG_INFO, "Using the CPU. %s.", error->statement);
    else if (!backend && asked == DEVICE_AUTO)
        warn(&worker->report, "Using the CPU, because the GPU cannot be used. ", error);
    if (!backend && asked != DEVICE_CUDA)
        backend = cpu_open((struct cpu_options){.threads = worker->settings.threads}, error);
    if (!backend)
        return false;
    struct device_report *report = &worker->report;
    text_copy(report->name, sizeof report->name, backend->name);
    text_copy(report->description, sizeof report->description, backend->description);
    report->usable_bytes = backend->usable_bytes;
    worker->backend = backend;
    return true;
}

/* After a sticky error every later call fails, and only a new process can use the card again.
 * Nothing can be read back from it, so there is nothing to park. */
void fail_call(struct worker *worker, uint64_t call, const struct error *error)
{
    struct error again;
    bool ruined =
        error->code == ERROR_INTERNAL && !worker->backend->wait(worker->backend, NULL, &again);
    send_failure(ruined ? 0 : call, error);
    if (ruined)
        _Exit(EXIT_FAILURE);
}
