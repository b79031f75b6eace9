#include "worker/device.h"

#include "base/log.h"
#include "worker/server_channel.h"

#include <stdlib.h>
#include <string.h>

/* What is free on a GPU wavers by a few pages. */
#define LEAST_RISE_BYTES (16 * MIB)

static void report_finding(struct device_report *report, const struct finding *finding,
                           bool fell_back)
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

static void plan_restart(const struct earlier_attempts *next)
{
    send_packet((struct packet){PACKET_PLAN_RESTART, .payload_bytes = next ? sizeof *next : 0},
                next);
}

bool open_device(struct worker *worker, struct error *error)
{
    struct selection *selection = &worker->selection;
    struct device_report *report = &worker->report;
    selection->plan_restart = plan_restart;
    bool opened = selection_open(selection, worker->settings.device, &worker->budget.budget, error);
    /* The next worker tells of all that was found. */
    if (!opened && error->code == ERROR_ABORTED)
        return false;
    for (size_t i = 0; i < selection->diagnosis.count; i++)
        report_finding(report, &selection->diagnosis.findings[i], selection->ordinal == ANY_GPU);
    if (!opened)
        return false;
    worker->backend = selection->backend;
    text_copy(report->name, sizeof report->name, selection->backend->name);
    text_copy(report->description, sizeof report->description, selection->backend->description);
    report->kind = selection->kind;
    report->ordinal = selection->ordinal;
    report->cap_bytes = selection->cap_bytes;
    report->later = selection->later;
    return true;
}

/* It never falls, since how a batch is split must not depend on what others hold for a while. */
bool follow_free_memory(struct worker *worker)
{
    struct backend *backend = worker->backend;
    struct device_request request = worker->settings.device;
    uint64_t cap;
    struct error answer;
    if (request.growth != GROWTH_GROW || !backend->spare_bytes ||
        !backend->spare_bytes(backend, &cap))
        return false;
    cap += backend->memory.taken_bytes;
    bool reaches_the_most = request.cap_bytes && cap >= request.cap_bytes;
    cap = reaches_the_most ? request.cap_bytes : cap;
    if (cap <= worker->report.cap_bytes + (reaches_the_most ? 0 : LEAST_RISE_BYTES))
        return false;
    worker->report.cap_bytes = cap;
    log_line(LOG_INFO, "Memory has come free on %s, so up to %s may now be taken.", backend->name,
             text_bytes(cap).text);
    return ask_server((struct packet){PACKET_CAP, .step = cap}, NULL, &answer);
}

void report_counts(struct worker *worker)
{
    static const struct device_counts none;
    struct device_counts *counts = &worker->backend->counts;
    if (memcmp(counts, &none, sizeof none) != 0)
        send_packet((struct packet){PACKET_COUNTS, .payload_bytes = sizeof *counts}, counts);
    *counts = none;
}

size_t diagnose(struct worker *worker, uint8_t *to)
{
    static struct diagnosis now;
    const struct diagnosis *at_start = &worker->selection.diagnosis;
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

/* After a sticky error every later call fails, and only a new process can use the GPU again.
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
