/* The figures of the host and its devices, which GetMetrics and /metrics both report. */
#ifndef RECURD_SERVER_METRICS_MACHINE_H
#define RECURD_SERVER_METRICS_MACHINE_H

#include "server/system/counters.h"

#include "recurd/v1/metrics.pb-c.h"

struct server;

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

/* Points into itself and into the server. */
struct machine_metrics {
    Recurd__V1__HostMetrics host;
    size_t device_count;
    Recurd__V1__DeviceMetrics *devices[MAX_GPUS];

    struct memory_message memory;
    Recurd__V1__ProcessMetrics process;
    struct count_message calls, refusals, ended_jobs;
    struct device_metrics parts[MAX_GPUS];
};

void machine_measure(struct machine_metrics *metrics, struct server *server);

#endif
