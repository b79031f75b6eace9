#include "server/metrics/prometheus.h"

#include <string.h>

/* A family's samples must follow its heading, and each other. */
struct page {
    FILE *to;
    const char *family;
    const struct machine_metrics *metrics;
};

#define FOR_EACH_DEVICE(page, device)                                                              \
    for (Recurd__V1__DeviceMetrics *const *at = (page)->metrics->devices, *(device);               \
         at < (page)->metrics->devices + (page)->metrics->device_count && ((device) = *at); at++)

static void family(struct page *page, const char *name, const char *help)
{
    const char *suffix = strrchr(name, '_');
    page->family = name;
    fprintf(page->to, "# HELP recurd_%s %s\n# TYPE recurd_%s %s\n", name, help, name,
            suffix && strcmp(suffix, "_total") == 0 ? "counter" : "gauge");
}

/* `device` and `label` may be NULL. No value that a label can have needs escaping. */
static void labelled(struct page *page, const char *device, const char *label, const char *text,
                     double value)
{
    fprintf(page->to, "recurd_%s%s", page->family, device || label ? "{" : "");
    if (device)
        fprintf(page->to, "device=\"%s\"%s", device, label ? "," : "");
    if (label)
        fprintf(page->to, "%s=\"%s\"", label, text);
    fprintf(page->to, "%s %.15g\n", device || label ? "}" : "", value);
}

static void by(struct page *page, const char *label, const char *text, double value)
{
    labelled(page, NULL, label, text, value);
}

static void of_device(struct page *page, const Recurd__V1__DeviceMetrics *device, double value)
{
    labelled(page, device->name, NULL, NULL, value);
}

static void single(struct page *page, const char *name, double value, const char *help)
{
    family(page, name, help);
    labelled(page, NULL, NULL, NULL, value);
}

static void by_use(struct page *page, const char *device, const Recurd__V1__Memory *memory)
{
    for (size_t i = 0; i < memory->n_uses; i++)
        labelled(page, device, "use", memory->uses[i]->name, (double)memory->uses[i]->bytes);
}

static void by_count(struct page *page, const char *label, Recurd__V1__Count **lines, size_t count)
{
    for (size_t i = 0; i < count; i++)
        by(page, label, lines[i]->name, (double)lines[i]->count);
}

static void write_host(struct page *page, const Recurd__V1__HostMetrics *host)
{
    single(page, "start_time_seconds", host->started_at, "When the daemon started, since 1970.");
    single(page, "host_memory_limit_bytes", (double)host->memory->limit_bytes,
           "The host-memory budget.");
    family(page, "host_memory_used_bytes", "Host memory on the ledger; spare is only set aside.");
    by_use(page, NULL, host->memory);
    single(page, "host_memory_short", host->is_memory_short,
           "1 while other programs leave too little memory, and new work is held back.");
    single(page, "server_resident_bytes", (double)host->server->resident_bytes,
           "The resident set of the process that listens.");
    single(page, "server_cpu_seconds_total", host->server->cpu_seconds,
           "The processor time of the process that listens.");
    single(page, "dataset_bytes", (double)host->dataset_bytes, "Uploaded data sets on the disk.");
    single(page, "dataset_limit_bytes", (double)host->dataset_quota_bytes,
           "The most that data sets may take.");
    single(page, "disk_free_bytes", (double)host->disk_free_bytes,
           "What is free on the state directory's file system.");
    single(page, "disk_size_bytes", (double)host->disk_bytes,
           "The size of the state directory's file system.");
}

static void write_queues(struct page *page, const Recurd__V1__HostMetrics *host)
{
    single(page, "connections", host->connections, "gRPC connections that are being served.");
    single(page, "connections_limit", host->max_connections,
           "How many connections the budget has room for.");
    single(page, "streams", host->streams, "Open Train streams.");
    single(page, "workspaces", host->workspaces, "Workspaces in memory.");
    single(page, "jobs_running", host->running_jobs, "Jobs that are with a worker.");
    family(page, "waiting", "What is waiting for room or for its turn.");
    by(page, "queue", "connections", host->waiting_connections);
    by(page, "queue", "calls", host->waiting_calls);
    by(page, "queue", "streams", host->waiting_streams);
    by(page, "queue", "jobs", host->queued_jobs);
    family(page, "jobs_ended_total", "Jobs that have ended.");
    by_count(page, "state", host->ended_jobs, host->n_ended_jobs);
    family(page, "calls_total", "Calls that the daemon has ended, by gRPC status.");
    by_count(page, "code", host->calls, host->n_calls);
    family(page, "refusals_total", "Calls that were refused.");
    by_count(page, "reason", host->refusals, host->n_refusals);
}

static void write_devices(struct page *page)
{
    family(page, "device_memory_limit_bytes", "The most that may be taken of the device's memory.");
    FOR_EACH_DEVICE(page, device)
        of_device(page, device, (double)device->memory->limit_bytes);
    family(page, "device_memory_used_bytes", "Device memory on the ledger.");
    FOR_EACH_DEVICE(page, device)
        by_use(page, device->name, device->memory);
    family(page, "device_busy_seconds_total", "The time that the device has computed for.");
    FOR_EACH_DEVICE(page, device)
        of_device(page, device, device->busy_seconds);
    family(page, "device_drained", "1 while an admin has taken the device out of service.");
    FOR_EACH_DEVICE(page, device)
        of_device(page, device, device->is_drained);
    family(page, "device_warnings", "GPUs or paths that cannot be used; see recurd doctor.");
    FOR_EACH_DEVICE(page, device)
        of_device(page, device, device->warnings);
}

static void write_training(struct page *page)
{
    family(page, "training_steps_total", "Training steps that have been applied.");
    FOR_EACH_DEVICE(page, device)
        of_device(page, device, (double)device->steps);
    family(page, "training_samples_total", "The rows of those steps.");
    FOR_EACH_DEVICE(page, device)
        of_device(page, device, (double)device->samples);
    family(page, "training_seconds_total", "Where the time of all jobs and fits has gone.");
    FOR_EACH_DEVICE(page, device) {
        const Recurd__V1__TimeSpent *spent = device->spent;
        labelled(page, device->name, "activity", "computing", spent->computing_seconds);
        labelled(page, device->name, "activity", "waiting_for_data",
                 spent->waiting_for_data_seconds);
        labelled(page, device->name, "activity", "waiting_for_device",
                 spent->waiting_for_device_seconds);
    }
}

static void write_launches(struct page *page)
{
    family(page, "device_steps_total", "Steps of any kind, by how they were launched.");
    FOR_EACH_DEVICE(page, device) {
        labelled(page, device->name, "launch", "replayed", (double)device->replayed_steps);
        labelled(page, device->name, "launch", "plain", (double)device->plain_steps);
    }
    family(page, "grouped_steps_total", "Replayed steps that shared their launch with others.");
    FOR_EACH_DEVICE(page, device)
        of_device(page, device, (double)device->grouped_steps);
    family(page, "device_batches_total", "Batches that were cut on the card.");
    FOR_EACH_DEVICE(page, device)
        of_device(page, device, (double)device->device_batches);
    family(page, "graph_captures_total", "CUDA graphs that were captured.");
    FOR_EACH_DEVICE(page, device)
        of_device(page, device, (double)device->graph_captures);
    family(page, "cudnn_passes_total", "Calls of cuDNN for a forward or a backward pass.");
    FOR_EACH_DEVICE(page, device)
        of_device(page, device, (double)device->cudnn_passes);
    family(page, "cudnn_fallbacks_total", "Algorithms that cuDNN refused for a layer.");
    FOR_EACH_DEVICE(page, device)
        of_device(page, device, (double)device->cudnn_fallbacks);
}

static void write_cards(struct page *page)
{
    family(page, "card_utilization_ratio", "NVML's share of the time in which a kernel ran.");
    FOR_EACH_DEVICE(page, device)
        if (device->card)
            of_device(page, device, device->card->utilization);
    family(page, "card_memory_used_bytes", "The card's memory that any program holds, by NVML.");
    FOR_EACH_DEVICE(page, device)
        if (device->card)
            of_device(page, device, (double)device->card->used_bytes);
    family(page, "card_memory_size_bytes", "All of the card's memory, by NVML.");
    FOR_EACH_DEVICE(page, device)
        if (device->card)
            of_device(page, device, (double)device->card->total_bytes);
}

static void write_workers(struct page *page)
{
    family(page, "worker_running", "1 while the device has a worker. An idle one has none.");
    FOR_EACH_DEVICE(page, device)
        of_device(page, device, device->worker != NULL);
    family(page, "worker_resident_bytes", "The resident set of the device's worker.");
    FOR_EACH_DEVICE(page, device)
        of_device(page, device, device->worker ? (double)device->worker->resident_bytes : 0);
    family(page, "worker_cpu_seconds_total", "The processor time of the device's present worker.");
    FOR_EACH_DEVICE(page, device)
        of_device(page, device, device->worker ? device->worker->cpu_seconds : 0);
    family(page, "worker_faults_total", "Workers that have ended without being told to.");
    FOR_EACH_DEVICE(page, device)
        of_device(page, device, (double)device->faults);
}

void prometheus_write(FILE *to, const struct machine_metrics *metrics, bool is_ready)
{
    struct page page = {to, .metrics = metrics};
    family(&page, "build_info", "1, with the release as a label.");
    by(&page, "version", RECURD_VERSION, 1);
    single(&page, "ready", is_ready, "1 while the daemon takes calls, as /readyz says.");
    write_host(&page, &metrics->host);
    write_queues(&page, &metrics->host);
    write_devices(&page);
    write_training(&page);
    write_launches(&page);
    write_cards(&page);
    write_workers(&page);
}
