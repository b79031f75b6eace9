/* The worker's device: opening it, describing it, and giving it up after a fault. */
#include "base/log.h"
#include "worker/worker.h"

#include <stdlib.h>
#include <string.h>

static void tell_of(struct device_report *report, const struct finding *finding, bool fell_back)
{
    if (!finding->is_problem) {
        log_line(LOG_INFO, "%s: %s.", finding->topic, finding->text.statement);
        return;
    }
    log_error(LOG_WARNING, &finding->text);
    if (report->warning_count < MAX_WARNINGS)
        text_append(report->warnings[report->warning_count++], sizeof report->warnings[0],
                    "%s%s. %s", fell_back ? "Using the CPU, because " : "", finding->text.statement,
                    finding->text.hint);
}

bool open_device(struct worker *worker, struct error *error)
{
    struct choice *choice = &worker->choice;
    struct device_report *report = &worker->report;
    bool opened = choice_open(choice, worker->settings.device, &worker->budget.budget, error);
    for (size_t i = 0; i < choice->diagnosis.count; i++)
        tell_of(report, &choice->diagnosis.findings[i], choice->ordinal == ANY_CARD);
    if (!opened)
        return false;
    worker->backend = choice->backend;
    text_copy(report->name, sizeof report->name, choice->backend->name);
    text_copy(report->description, sizeof report->description, choice->backend->description);
    report->kind = choice->kind;
    report->ordinal = choice->ordinal;
    report->cap_bytes = choice->cap_bytes;
    report->later = choice->later;
    return true;
}

size_t diagnose(struct worker *worker, uint8_t *to)
{
    static struct diagnosis now;
    const struct diagnosis *at_start = &worker->choice.diagnosis;
    struct backend *backend = worker->backend;
    now.count = 0;
    for (size_t i = 0; i < at_start->count; i++)
        if (strcmp(at_start->findings[i].topic, "device memory") != 0)
            now.findings[now.count++] = at_start->findings[i];
    uint64_t bytes;
    struct error error;
    if (backend->usable_bytes && !backend->usable_bytes(backend, &bytes, &now, &error))
        diagnosis_problem(&now, "device memory", &error);
    if (backend->describe_work)
        backend->describe_work(backend, &now);
    return pack_diagnosis(&now, to);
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
