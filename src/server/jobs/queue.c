#include "base/log.h"
#include "server/server.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define LOOK_MILLISECONDS 1000

struct job *queue_find(const struct server *server, int64_t number)
{
    struct job *job = server->jobs.first;
    while (job && job->record.number != number)
        job = job->next;
    return job;
}

struct job *queue_find_running(const struct server *server, struct workspace_id id)
{
    struct job *job = server->jobs.first;
    while (job && !(job->worker_request.lease && strcmp(job->record.id.text, id.text) == 0))
        job = job->next;
    return job;
}

/* Each user's jobs start in order, and one at a time, so that those which will not fit are not all
 * loaded to find that out. */
static bool may_start(const struct job *job)
{
    const struct user *owner = job->record.owner;
    if (job->worker_request.lease || job->rank != owner->running_jobs || owner->has_starting_job)
        return false;
    uint64_t quota = quota_of(job->server, owner).jobs;
    return (quota == 0 || owner->running_jobs < quota) &&
           uv_now(&job->server->loop) >= job->retry_at;
}

static void rank_jobs(struct server *server)
{
    struct job_queue *queue = &server->jobs;
    for (size_t i = 0; i < server->users.count; i++) {
        struct user *user = &server->users.users[i];
        user->running_jobs = user->queued_jobs = 0;
        user->has_starting_job = false;
    }
    queue->running = 0;
    for (struct job *job = queue->first; job; job = job->next) {
        bool runs = job->worker_request.lease != NULL;
        queue->running += runs;
        job->record.owner->running_jobs += runs;
        job->record.owner->has_starting_job |= runs && !job->has_begun;
    }
    for (struct job *job = queue->first; job; job = job->next)
        if (!job->worker_request.lease)
            job->rank = job->record.owner->running_jobs + job->record.owner->queued_jobs++;
}

/* With every place taken, the newest job of the user who has most goes back to the queue for one
 * who has at least two fewer. */
static void make_place_for(const struct job *waiting)
{
    struct job *chosen = NULL;
    for (struct job *job = waiting->server->jobs.first; job; job = job->next) {
        if (job->worker_request.lease && job->is_preempted)
            return;
        if (job->worker_request.lease && job->has_begun &&
            (!chosen || job->record.owner->running_jobs >= chosen->record.owner->running_jobs))
            chosen = job;
    }
    if (!chosen || chosen->record.owner->running_jobs < waiting->record.owner->running_jobs + 2)
        return;
    chosen->is_preempted = true;
    supervisor_tell(&chosen->worker_request, (struct packet){.kind = PACKET_STOP_JOB});
}

static struct job *next_to_start(struct server *server)
{
    struct job *best = NULL;
    rank_jobs(server);
    if (server->stopping || server->budget.shortage.code != ERROR_NONE ||
        devices_are_all_drained(server))
        return NULL;
    for (struct job *job = server->jobs.first; job; job = job->next)
        if (may_start(job) && (!best || job->rank < best->rank))
            best = job;
    if (!best || server->jobs.running < MAX_RUNNING_JOBS)
        return best;
    make_place_for(best);
    return NULL;
}

/* A job that fails to start is given a later time to try again, so this ends. */
static void start_jobs(uv_timer_t *timer)
{
    struct server *server = timer->data;
    if (server->budget.shortage.code != ERROR_NONE)
        budget_watch(server);
    for (struct job *job; (job = next_to_start(server));)
        job_start(job);
    for (struct job *job = server->jobs.first; job; job = job->next)
        if (!job->worker_request.lease)
            queue_note_change(job);
    if (server->jobs.running == server->jobs.count)
        uv_timer_stop(timer);
}

void queue_wake(struct server *server)
{
    rank_jobs(server);
    uv_timer_start(&server->jobs.timer, start_jobs, 0, LOOK_MILLISECONDS);
}

void queue_note_room(struct server *server)
{
    for (struct job *job = server->jobs.first; job; job = job->next)
        if (job->waits_for_memory)
            job->retry_at = 0;
    queue_wake(server);
}

void queue_note_change(struct job *job)
{
    job->version = ++job->server->jobs.version;
}

bool queue_has_room(const struct server *server, struct error *error)
{
    return server->jobs.count < MAX_LIVE_JOBS ||
           FAIL(error, ERROR_EXHAUSTED, "Try again when some have ended.",
                "The daemon has %d jobs that are queued or running, which is the limit",
                MAX_LIVE_JOBS);
}

bool queue_add(struct server *server, const struct job_record *record, struct error *error)
{
    struct job *job = malloc(sizeof *job), **link = &server->jobs.first;
    if (!job)
        return FAIL_OUT_OF_MEMORY(error);
    while (*link && (*link)->record.number < record->number)
        link = &(*link)->next;
    *job = (struct job){server, *record, record->saved, .next = *link};
    *link = job;
    server->jobs.count++;
    queue_note_change(job);
    queue_wake(server);
    return true;
}

static void remove_job(struct job *job)
{
    struct job_queue *queue = &job->server->jobs;
    struct job **link = &queue->first;
    while (*link != job)
        link = &(*link)->next;
    *link = job->next;
    queue->count--;
    queue->records_version = ++queue->version;
    free(job);
}

bool queue_retire(struct job *job, struct job_record *record, struct error *error)
{
    struct server *server = job->server;
    if (!record_finalize(server, record, error))
        return false;
    remove_job(job);
    queue_wake(server);
    return true;
}

bool queue_open(struct server *server, struct error *error)
{
    uv_timer_init(&server->loop, &server->jobs.timer);
    server->jobs.timer.data = server;
    records_sweep(server);
    tmpfs_recount(server);
    struct query query =
        database_query(&server->database, RECORDS_WHERE "state = ? ORDER BY number",
                       SQL_VALUES(SQL_INTEGER(JOB(QUEUED))));
    bool ok = true;
    for (struct job_record record; ok && record_next(server, &query, &record);)
        ok = queue_add(server, &record, error);
    return query_end(&query, error) && ok;
}

void queue_close(struct server *server)
{
    while (server->jobs.first)
        remove_job(server->jobs.first);
}

static bool queue_again(struct server *server, const struct job_record *record, struct error *error)
{
    if (!queue_has_room(server, error) || !queue_add(server, record, error))
        return false;
    if (record_update(server, record, error))
        return true;
    remove_job(queue_find(server, record->number));
    rank_jobs(server);
    return false;
}

bool job_change_state(struct server *server, struct job_record *record, Recurd__V1__JobState state,
                      struct error *error)
{
    struct job *job = queue_find(server, record->number);
    record->state = state;
    record->changed_at = wall_clock_seconds();
    record->downtime = 0;
    record->reason[0] = '\0';
    record->failure_code = ERROR_NONE;
    if (!job && state == JOB(QUEUED))
        return queue_again(server, record, error);
    if (!job) {
        server->jobs.records_version = ++server->jobs.version;
        return record_finalize(server, record, error);
    }
    if (!job->worker_request.lease && state != JOB(QUEUED))
        return queue_retire(job, record, error);
    if (!record_update(server, record, error))
        return false;
    job->record = *record;
    queue_note_change(job);
    if (state != JOB(QUEUED))
        supervisor_tell(&job->worker_request, (struct packet){.kind = PACKET_STOP_JOB});
    return true;
}

bool job_delete(struct server *server, const struct job_record *record, struct error *error)
{
    server->jobs.records_version = ++server->jobs.version;
    return record_delete(server, record, error);
}

/* With `spared`, those in that state stay. */
static void delete_older(struct server *server, double changed_before, Recurd__V1__JobState spared)
{
    struct job_record record = {0};
    struct error error;
    for (bool found = true; found;) {
        struct query query = database_query(
            &server->database,
            RECORDS_WHERE "number > ? AND changed_at + downtime < ? AND state != ? ORDER BY number",
            SQL_VALUES(SQL_INTEGER(record.number), SQL_REAL(changed_before), SQL_INTEGER(spared)));
        found = record_next(server, &query, &record);
        bool ok = query_end(&query, &error);
        if (ok && (!found || queue_find(server, record.number)))
            continue;
        if (!ok || !job_delete(server, &record, &error)) {
            log_error(LOG_ERROR, &error);
            return;
        }
        job_log(&record, "A job has expired.");
    }
}

void jobs_expire(struct server *server)
{
    delete_older(server,
                 wall_clock_seconds() - (double)server->settings.job_retention_milliseconds / 1000,
                 JOB(PAUSED));
}

void jobs_postpone_expiry(struct server *server, double seconds)
{
    struct error error;
    if (server->settings.job_retention_milliseconds != UINT64_MAX &&
        !database_run_urgently(&server->database,
                               "UPDATE jobs SET downtime = min(downtime + ?, ? - changed_at)"
                               " WHERE state NOT IN (?, ?)",
                               SQL_VALUES(SQL_REAL(seconds), SQL_REAL(wall_clock_seconds()),
                                          SQL_INTEGER(JOB(QUEUED)), SQL_INTEGER(JOB(PAUSED))),
                               &error))
        log_error(LOG_ERROR, &error);
}

void jobs_clear(struct server *server)
{
    delete_older(server, INFINITY, JOB(UNSPECIFIED));
}

void jobs_leave_device(struct supervisor *supervisor)
{
    for (struct job *job = supervisor->server->jobs.first; job; job = job->next)
        if (job->worker_request.lease && job->worker_request.lease->supervisor == supervisor)
            supervisor_tell(&job->worker_request, (struct packet){.kind = PACKET_STOP_JOB});
}
