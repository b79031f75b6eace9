/* What `top` asks the daemon for each frame, and the rates that two such samples give. */
#ifndef RECURD_CLI_TOP_SAMPLE_H
#define RECURD_CLI_TOP_SAMPLE_H

#include "cli/invocation.h"

/* All zeros if there is none. */
struct sample {
    double seconds; /* on the monotonic clock */
    Recurd__V1__GetStatusResponse *status;
    Recurd__V1__GetUsageResponse *usage; /* today's, by name */
    Recurd__V1__ListJobsResponse *jobs;  /* those unfinished, by user and name */
    Recurd__V1__GetMetricsResponse *metrics;
};

struct samples {
    struct sample earlier, latest;
};

/* A failure leaves the samples as they were. */
bool samples_take(struct samples *samples, struct invocation *invocation);
void samples_free(struct samples *samples);

/* Each takes a part of the latest sample, and gives NaN if the two do not tell. */
double samples_utilisation(const struct samples *samples, size_t device);
/* Seconds of device time in each second. */
double samples_share(const struct samples *samples, const Recurd__V1__Usage *user);
double samples_steps_per_second(const struct samples *samples, const Recurd__V1__Job *job);

#endif
