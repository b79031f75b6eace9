/* The metrics of the host and its devices, which GetMetrics and /metrics both report. */
#ifndef RECURD_SERVER_METRICS_MACHINE_H
#define RECURD_SERVER_METRICS_MACHINE_H

#include "server/jobs/queue.h"
#include "server/transport/call.h"
#include "server/workers/stream_slots.h"

#include "recurd/v1/metrics.pb-c.h"

/* The parts of the server that are measured. */
struct metrics_sources {
    struct host_budget *budget;
    const struct counters *counters;
    const struct datasets *datasets;
    struct calls *calls;
    const struct stream_slots *streams;
    struct devices *devices;
    const struct job_queue *jobs;
};

struct count_message {
    Recurd__V1__Count lines[CODE_COUNT], *pointers[CODE_COUNT];
};

struct device_metrics {
    Recurd__V1__DeviceMetrics device;
    struct memory_message memory;
    Recurd__V1__ProcessMetrics worker;
    Recurd__V1__TimeSpent spent;
    Recurd__V1__CardLoad card;
};

/* Points into itself and into the sources. */
struct machine_metrics {
    Recurd__V1__HostMetrics host;
    size_t device_count;
    Recurd__V1__DeviceMetrics *devices[MAX_GPUS];

    struct memory_message memory;
    Recurd__V1__ProcessMetrics process;
    struct count_message calls, refusals, ended_jobs;
    struct device_metrics parts[MAX_GPUS];
};

void machine_measure(struct machine_metrics *metrics, const struct metrics_sources *sources);

#endif
