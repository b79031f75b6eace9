#include "server/metrics/machine.h"

#include "server/transport/call_admission.h"

#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* Places in /proc/PID/stat and statm, counted from 1 as proc(5) does. */
#define STAT_STATE 3
#define STAT_USER_TICKS 14
#define STAT_SYSTEM_TICKS 15
#define STATM_RESIDENT_PAGES 2

struct process_file {
    char text[1024];
};

static struct process_file read_process_file(int pid, const char *name)
{
    struct process_file content = {""};
    char path[32] = "";
    text_append(path, sizeof path, "/proc/%d/%s", pid, name);
    FILE *file = fopen(path, "re");
    if (file && !fgets(content.text, sizeof content.text, file))
        content.text[0] = '\0';
    if (file)
        fclose(file);
    return content;
}

/* 0 if the text has too few. */
static uint64_t number_after_spaces(const char *text, int spaces)
{
    for (; text && spaces > 0; spaces--)
        text = strchr(text + (*text == ' '), ' ');
    return text ? strtoull(text, NULL, 10) : 0;
}

/* Neither file makes the kernel walk the process's pages, so a large worker costs no more. */
static Recurd__V1__ProcessMetrics *measure_process(Recurd__V1__ProcessMetrics *process, int pid)
{
    struct process_file times = read_process_file(pid, "stat");
    struct process_file sizes = read_process_file(pid, "statm");
    const char *name_end = strrchr(times.text, ')');
    uint64_t ticks = number_after_spaces(name_end, STAT_USER_TICKS - STAT_STATE + 1) +
                     number_after_spaces(name_end, STAT_SYSTEM_TICKS - STAT_STATE + 1);
    recurd__v1__process_metrics__init(process);
    process->pid = (uint32_t)pid;
    process->cpu_seconds = (double)ticks / (double)sysconf(_SC_CLK_TCK);
    process->resident_bytes =
        number_after_spaces(sizes.text, STATM_RESIDENT_PAGES - 1) * sysconf(_SC_PAGESIZE);
    return process;
}

static Recurd__V1__Count **fill_counter(struct count_message *counter, const char *const *names,
                                        const uint64_t *counts, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        Recurd__V1__Count *line = counter->pointers[i] = &counter->lines[i];
        recurd__v1__count__init(line);
        line->name = (char *)names[i];
        line->count = counts[i];
    }
    return counter->pointers;
}

static void count_queues(Recurd__V1__HostMetrics *host, const struct metrics_sources *sources)
{
    const struct connections *connections = sources->calls->connections;
    for (const struct connection *at = connections->first; at; at = at->next) {
        bool is_served = at->is_admitted && at->limits.share != SHARE_OVERFLOW;
        host->connections += is_served;
        host->waiting_connections += at->has_sent && !is_served;
    }
    host->max_connections = connection_capacity(sources->budget, connections->listeners->tls);
    host->waiting_calls = admission_count_waiting(sources->calls);
    for (const struct call *call = sources->calls->first; call; call = call->next)
        host->waiting_streams += call->waits_for_memory;
    host->streams = sources->streams->count;
    host->workspaces = (uint32_t)sources->devices->context.leases->count;
    host->running_jobs = sources->jobs->running;
    host->queued_jobs = sources->jobs->count - sources->jobs->running;
}

static void measure_host(struct machine_metrics *metrics, const struct metrics_sources *sources)
{
    Recurd__V1__HostMetrics *host = &metrics->host;
    const struct counters *counters = sources->counters;
    recurd__v1__host_metrics__init(host);
    host->started_at = counters->started_at;
    host->memory = memory_message_fill(&metrics->memory, sources->budget->ledger.host_limit,
                                       sources->budget->ledger.total.host_bytes);
    host->is_memory_short = budget_is_short(sources->budget);
    host->server = measure_process(&metrics->process, getpid());
    count_queues(host, sources);
    host->n_calls = CODE_COUNT;
    host->calls = fill_counter(&metrics->calls, code_names, counters->calls, CODE_COUNT);
    host->n_refusals = REFUSAL_COUNT;
    host->refusals =
        fill_counter(&metrics->refusals, refusal_names, counters->refusals, REFUSAL_COUNT);
    host->n_ended_jobs = ENDING_COUNT;
    host->ended_jobs =
        fill_counter(&metrics->ended_jobs, ending_names, counters->ended_jobs, ENDING_COUNT);
    host->dataset_bytes = sources->datasets->bytes;
    host->dataset_quota_bytes = sources->datasets->quota_bytes;
    struct statvfs disk;
    if (statvfs(sources->datasets->state->directory, &disk) == 0) {
        host->disk_free_bytes = (uint64_t)disk.f_bavail * disk.f_frsize;
        host->disk_bytes = (uint64_t)disk.f_blocks * disk.f_frsize;
    }
}

static Recurd__V1__DeviceMetrics *measure_device(struct device_metrics *parts,
                                                 struct supervisor *supervisor)
{
    Recurd__V1__DeviceMetrics *device = &parts->device;
    recurd__v1__device_metrics__init(device);
    device->name = supervisor->report.name;
    device->memory = memory_message_fill(&parts->memory, supervisor->ledger.device_limit,
                                         supervisor->ledger.total.device_bytes);
    if (supervisor->process)
        device->worker = measure_process(&parts->worker, process_id(supervisor->process));
    device->faults = supervisor->faults;
    device->is_drained = supervisor->is_drained;
    device->warnings = supervisor->report.warning_count;
    device->busy_seconds = supervisor->busy_seconds;
    device->steps = (uint64_t)supervisor->counters.steps;
    device->samples = (uint64_t)supervisor->counters.samples;
    const struct device_counts *counts = &supervisor->counts;
    device->replayed_steps = counts->uses[FEATURE_REPLAY];
    device->grouped_steps = counts->uses[FEATURE_STEP_GROUPS];
    device->device_batches = counts->uses[FEATURE_DEVICE_DATA];
    device->plain_steps = counts->plain_steps;
    device->graph_captures = counts->captures;
    device->cudnn_passes = counts->uses[FEATURE_LSTM] + counts->uses[FEATURE_GRU];
    device->cudnn_fallbacks = counts->fallbacks;
    parts->spent = encode_time_spent(&supervisor->counters);
    device->spent = &parts->spent;
    if (supervisor->load.total_bytes == 0)
        return device;
    recurd__v1__card_load__init(device->card = &parts->card);
    device->card->utilization = supervisor->load.utilization;
    device->card->used_bytes = supervisor->load.used_bytes;
    device->card->total_bytes = supervisor->load.total_bytes;
    return device;
}

void machine_measure(struct machine_metrics *metrics, const struct metrics_sources *sources)
{
    /* While nobody is connected, nothing else looks. */
    if (!sources->calls->connections->first && !devices_have_workers(sources->devices))
        budget_watch(sources->budget);
    measure_host(metrics, sources);
    metrics->device_count = sources->devices->count;
    for (size_t i = 0; i < sources->devices->count; i++)
        metrics->devices[i] = measure_device(&metrics->parts[i], &sources->devices->items[i]);
}
