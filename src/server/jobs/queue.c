#include "server/jobs/queue.h"

#include <stdlib.h>
#include <string.h>

#define LOOK_MILLISECONDS 1000

struct job *queue_find(const struct job_queue *queue, int64_t number)
{
    struct job *job = queue->first;
    while (job && job->record.number != number)
        job = job->next;
    return job;
}

struct job *queue_find_running(const struct job_queue *queue, struct workspace_id id)
{
    struct job *job = queue->first;
    while (job && !(job->request.lease && strcmp(job->record.id.text, id.text) == 0))
        job = job->next;
    return job;
}

uint64_t job_version(const struct job_queue *queue, int64_t number)
{
    const struct job *live = queue_find(queue, number);
    return live ? live->version : queue->records_version;
}

void queue_rank(struct job_queue *queue)
{
    for (size_t i = 0; i < queue->records->users->count; i++) {
        struct user *user = &queue->records->users->users[i];
        user->running_jobs = user->queued_jobs = 0;
        user->has_starting_job = false;
    }
    queue->running = 0;
    for (struct job *job = queue->first; job; job = job->next) {
        bool runs = job->request.lease != NULL;
        queue->running += runs;
        job->record.owner->running_jobs += runs;
        job->record.owner->has_starting_job |= runs && !job->has_begun;
    }
    for (struct job *job = queue->first; job; job = job->next)
        if (!job->request.lease)
            job->rank = job->record.owner->running_jobs + job->record.owner->queued_jobs++;
}

void queue_wake(struct job_queue *queue)
{
    queue_rank(queue);
    uv_timer_start(&queue->timer, queue->start_jobs, 0, LOOK_MILLISECONDS);
}

void queue_note_room(struct job_queue *queue)
{
    for (struct job *job = queue->first; job; job = job->next)
        if (job->waits_for_memory)
            job->retry_at = 0;
    queue_wake(queue);
}

void queue_note_change(struct job *job)
{
    job->version = ++job->queue->version;
}

bool queue_has_room(const struct job_queue *queue, struct error *error)
{
    return queue->count < MAX_LIVE_JOBS ||
           FAIL(error, ERROR_EXHAUSTED, "Try again when some have ended.",
                "The daemon has %d jobs that are queued or running, which is the limit",
                MAX_LIVE_JOBS);
}

bool queue_add(struct job_queue *queue, const struct job_record *record, struct error *error)
{
    struct job *job = malloc(sizeof *job), **link = &queue->first;
    if (!job)
        return FAIL_OUT_OF_MEMORY(error);
    while (*link && (*link)->record.number < record->number)
        link = &(*link)->next;
    *job = (struct job){queue, *record, record->saved, .durable_step = record->saved.step,
                        .next = *link};
    *link = job;
    queue->count++;
    queue_note_change(job);
    queue_wake(queue);
    return true;
}

static void remove_job(struct job_queue *queue, struct job *job)
{
    struct job **link = &queue->first;
    while (*link != job)
        link = &(*link)->next;
    *link = job->next;
    queue->count--;
    database_sync_cancel(&queue->records->database->sync, &job->sync_waiter);
    queue->records_version = ++queue->version;
    free(job);
}

bool queue_retire(struct job *job, struct job_record *record, struct error *error)
{
    struct job_queue *queue = job->queue;
    if (!record_finalize(queue->records, record, error))
        return false;
    remove_job(queue, job);
    queue_wake(queue);
    return true;
}

bool queue_open(struct job_queue *queue, uv_timer_cb start_jobs, struct error *error)
{
    queue->start_jobs = start_jobs;
    uv_timer_init(queue->loop, &queue->timer);
    queue->timer.data = queue;
    records_sweep(queue->records);
    tmpfs_recount(queue->records->tmpfs);
    struct query query =
        database_query(queue->records->database, RECORDS_WHERE "state = ? ORDER BY number",
                       SQL_VALUES(SQL_INTEGER(JOB(QUEUED))));
    bool ok = true;
    for (struct job_record record; ok && record_next(queue->records, &query, &record);)
        ok = queue_add(queue, &record, error);
    return query_end(&query, error) && ok;
}

void queue_close(struct job_queue *queue)
{
    while (queue->first)
        remove_job(queue, queue->first);
}

static bool queue_again(struct job_queue *queue, const struct job_record *record,
                        struct error *error)
{
    if (!queue_has_room(queue, error) || !queue_add(queue, record, error))
        return false;
    if (record_update(queue->records, record, error))
        return true;
    remove_job(queue, queue_find(queue, record->number));
    queue_rank(queue);
    return false;
}

bool job_change_state(struct job_queue *queue, struct job_record *record,
                      Recurd__V1__JobState state, const char *reason, struct error *error)
{
    struct job *job = queue_find(queue, record->number);
    record->state = state;
    record->changed_at = wall_clock_seconds();
    record->downtime = 0;
    text_copy(record->reason, sizeof record->reason, reason);
    if (state != JOB(FAILED))
        record->failure_code = ERROR_NONE;
    if (!job && state == JOB(QUEUED))
        return queue_again(queue, record, error);
    if (!job) {
        queue->records_version = ++queue->version;
        return record_finalize(queue->records, record, error);
    }
    if (!job->request.lease && state != JOB(QUEUED))
        return queue_retire(job, record, error);
    if (!record_update(queue->records, record, error))
        return false;
    job->record = *record;
    queue_note_change(job);
    if (state != JOB(QUEUED))
        supervisor_tell(&job->request, (struct packet){.kind = PACKET_STOP_JOB});
    return true;
}

bool job_delete(struct job_queue *queue, const struct job_record *record, struct error *error)
{
    queue->records_version = ++queue->version;
    return record_delete(queue->records, record, error);
}

void queue_leave_drained_devices(struct job_queue *queue)
{
    for (struct job *job = queue->first; job; job = job->next)
        if (job->request.lease && job->request.lease->supervisor->is_drained)
            supervisor_tell(&job->request, (struct packet){.kind = PACKET_STOP_JOB});
}
