#include "server/jobs/scheduler.h"

#include "server/jobs/runs.h"

/* Each user's jobs start in order, and one at a time, so that those which will not fit are not all
 * loaded to find that out. */
static bool may_start(const struct job *job)
{
    const struct user *owner = job->record.owner;
    if (job->request.lease || job->rank != owner->running_jobs || owner->has_starting_job)
        return false;
    uint64_t quota = quota_of(job->queue->records->users, owner).jobs;
    return (quota == 0 || owner->running_jobs < quota) && uv_now(job->queue->loop) >= job->retry_at;
}

static void make_place_for(const struct job *waiting)
{
    struct job *chosen = NULL;
    for (struct job *job = waiting->queue->first; job; job = job->next) {
        if (job->request.lease && job->is_preempted)
            return;
        if (job->request.lease && job->has_begun &&
            (!chosen || job->record.owner->running_jobs >= chosen->record.owner->running_jobs))
            chosen = job;
    }
    if (!chosen || chosen->record.owner->running_jobs < waiting->record.owner->running_jobs + 2)
        return;
    chosen->is_preempted = true;
    supervisor_tell(&chosen->request, (struct packet){.kind = PACKET_STOP_JOB});
}

static struct job *next_to_start(struct job_queue *queue)
{
    struct job *best = NULL;
    queue_rank(queue);
    if (queue->devices->context.is_stopping || budget_is_short(queue->budget) ||
        devices_are_all_drained(queue->devices))
        return NULL;
    for (struct job *job = queue->first; job; job = job->next)
        if (may_start(job) && (!best || job->rank < best->rank))
            best = job;
    if (!best || queue->running < MAX_RUNNING_JOBS)
        return best;
    make_place_for(best);
    return NULL;
}

/* A job that fails to start is given a later time to try again, so this ends. */
static void start_jobs(uv_timer_t *timer)
{
    struct job_queue *queue = timer->data;
    if (budget_is_short(queue->budget))
        budget_watch(queue->budget);
    for (struct job *job; (job = next_to_start(queue));)
        job_start(job);
    for (struct job *job = queue->first; job; job = job->next)
        if (!job->request.lease)
            queue_note_change(job);
    if (queue->running == queue->count)
        uv_timer_stop(timer);
}

bool job_scheduler_open(struct job_queue *queue, struct error *error)
{
    return queue_open(queue, start_jobs, error);
}
