#include "server/jobs/description.h"

#include <inttypes.h>

static uint32_t queue_place(const struct job *job)
{
    uint32_t place = 1;
    for (const struct job *other = job->queue->first; other; other = other->next)
        place += !other->request.lease &&
                 (other->rank < job->rank ||
                  (other->rank == job->rank && other->record.number < job->record.number));
    return place;
}

static void explain_wait(const struct job *job, char text[JOB_TEXT_BYTES])
{
    const struct job_queue *queue = job->queue;
    const struct user *owner = job->record.owner;
    uint64_t quota = quota_of(queue->records->users, owner).jobs;
    const char *reason = "It is starting.";
    if (queue->devices->context.is_stopping)
        reason = "The daemon is shutting down; the job goes on when it has started again.";
    else if (devices_are_all_drained(queue->devices))
        reason = "An admin has drained the device; the job goes on when that is resumed.";
    else if (*job->problem)
        reason = job->problem;
    else if (job->request.lease)
        reason = "It is being loaded.";
    else if (budget_is_short(queue->budget))
        reason = queue->budget->shortage.statement;
    else if (quota > 0 && owner->running_jobs >= quota)
        reason = NULL;
    else if (queue->running == MAX_RUNNING_JOBS)
        reason = "The daemon is running as many jobs as it can at once.";
    else if (job->rank > owner->running_jobs || owner->has_starting_job)
        reason = "An earlier job of the same user has to start first.";
    if (reason)
        text_copy(text, JOB_TEXT_BYTES, reason);
    else
        snprintf(text, JOB_TEXT_BYTES,
                 "\"%s\" has reached the quota for jobs that run at once, which is %" PRIu64 ".",
                 owner->name, quota);
}

static void describe_live(struct job_message *message, struct job *job)
{
    bool runs = job->request.lease && job->has_begun;
    message->job.state = runs ? JOB(RUNNING) : JOB(QUEUED);
    message->job.reason = runs ? job->problem : message->reason;
    if (runs)
        return;
    message->job.queue_place = job->request.lease ? 1 : queue_place(job);
    explain_wait(job, message->reason);
}

Recurd__V1__Job *job_describe(struct job_message *message, struct job_queue *queue,
                              struct job_record *record)
{
    struct job *live = queue_find(queue, record->number);
    record = live ? &live->record : record;
    const struct job_progress *progress = live ? &live->progress : &record->saved;
    Recurd__V1__Job *job = &message->job;
    recurd__v1__job__init(job);
    job->name = record->name;
    job->owner = record->owner->name;
    job->state = record->state;
    job->reason = record->reason;
    job->warning = record->warning;
    job->device = record->device;
    job->epoch = progress->epoch;
    job->epochs = record->epochs;
    job->epoch_step = progress->epoch_step;
    job->epoch_steps = record->epoch_steps;
    job->step = progress->step;
    job->durable_step = live ? live->durable_step : record->saved.step;
    job->loss = progress->loss;
    job->device_seconds = progress->device_seconds;
    job->submitted_at = record->submitted_at;
    job->changed_at = record->changed_at;
    job->failure_code = record->failure_code;
    job->is_held = record->is_held;
    job->best_epoch = progress->best_epoch;
    uint64_t retention = queue->records->settings->job_retention_milliseconds;
    if (!live && job_is_over(record->state) && retention != UINT64_MAX)
        job->expires_at = record->changed_at + record->downtime + (double)retention / 1000;
    if (live)
        describe_live(message, live);
    return job;
}
