#include "server/metrics/runs.h"

#include <math.h>

/* `run` is NULL for one that is not in memory. */
static Recurd__V1__RunMetrics *describe(struct run_message *message, uint64_t now, struct run *run,
                                        struct training_counters total, struct reading reading)
{
    Recurd__V1__RunMetrics *metrics = &message->run;
    recurd__v1__run_metrics__init(metrics);
    metrics->steps = (uint64_t)total.steps;
    metrics->samples = (uint64_t)total.samples;
    message->reading = encode_reading(reading);
    metrics->reading = &message->reading;
    message->spent = encode_time_spent(&total);
    metrics->spent = &message->spent;
    metrics->seconds_left = NAN;
    if (!run)
        return metrics;
    metrics->notice = run->notice;
    double seconds = training_counters_seconds(&run->recent);
    if (seconds == 0 || run->stepped_at == 0)
        return metrics;
    metrics->steps_per_second = run->recent.steps / seconds;
    metrics->samples_per_second = run->recent.samples / seconds;
    metrics->seconds_since_step = (double)(now - run->stepped_at) / 1000;
    message->recent = encode_time_spent(&run->recent);
    metrics->recent = &message->recent;
    return metrics;
}

static double seconds_left(const Recurd__V1__Job *job, const struct run *run)
{
    if (job->state == JOB(FINISHED))
        return 0;
    if (!run || run->lasting.steps == 0)
        return NAN;
    double steps = ((double)job->epochs - job->epoch) * job->epoch_steps - job->epoch_step;
    return GREATER(steps, 0) * training_counters_seconds(&run->lasting) / run->lasting.steps;
}

Recurd__V1__RunMetrics *run_describe_job(struct run_message *message, struct job_queue *queue,
                                         struct job_record *record)
{
    const struct job *live = queue_find(queue, record->number);
    const struct job_progress *progress = live ? &live->progress : &record->saved;
    struct run *run = live && live->request.lease ? live->request.lease->run : NULL;
    struct training_counters total = progress->counters;
    total.steps = (double)progress->step;
    Recurd__V1__RunMetrics *metrics =
        describe(message, uv_now(queue->loop), run, total,
                 progress->reading.step ? progress->reading : reading_of_nothing());
    metrics->job = job_describe(&message->job, queue, record);
    metrics->owner = metrics->job->owner;
    metrics->device = metrics->job->device;
    metrics->seconds_left = seconds_left(metrics->job, run);
    return metrics;
}

Recurd__V1__RunMetrics *run_describe_workspace(struct run_message *message, uint64_t now, char *id,
                                               struct user *owner, struct lease *lease)
{
    struct run *run = lease ? lease->run : NULL;
    Recurd__V1__RunMetrics *metrics =
        describe(message, now, run, run ? run->total : (struct training_counters){0},
                 run ? run->reading : reading_of_nothing());
    metrics->workspace_id = id;
    metrics->owner = owner->name;
    if (lease)
        metrics->device = lease->supervisor->report.name;
    return metrics;
}
