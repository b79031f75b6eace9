#include "server/jobs/runs.h"

#include "base/log.h"
#include "server/workers/placement.h"

#include <inttypes.h>
#include <string.h>

#define HOUR_SECONDS 3600
#define RETRY_MILLISECONDS 5000
/* A fault takes every job on the device with it, so one is not enough to blame a job. */
#define MAX_FAULTS 5

static void write_error(char text[JOB_TEXT_BYTES], const struct error *error)
{
    snprintf(text, JOB_TEXT_BYTES, "%s.%s%s", error->statement, *error->hint ? " " : "",
             error->hint);
}

static void note_problem(struct job *job, char text[JOB_TEXT_BYTES], const struct error *problem)
{
    char message[JOB_TEXT_BYTES];
    write_error(message, problem);
    if (strcmp(message, text) != 0 && !problem->fits_later)
        log_event(LOG_WARNING, message, "user", job->record.owner->name, "job", job->record.name,
                  NULL);
    text_copy(text, JOB_TEXT_BYTES, message);
}

static void try_later(struct job *job, const struct error *cause)
{
    note_problem(job, job->problem, cause);
    job->waits_for_memory = cause->fits_later;
    job->retry_at = uv_now(job->queue->loop) + RETRY_MILLISECONDS;
}

/* If that cannot be stored the job stays queued, and comes to the same end again. */
static void retire(struct job *job, Recurd__V1__JobState state, const struct error *failure)
{
    struct job_record record = job->record;
    struct error error;
    if (state != record.state)
        record.changed_at = wall_clock_seconds();
    record.state = state;
    /* It may have finished just as somebody stopped it. */
    if (state == JOB(FINISHED)) {
        record.reason[0] = '\0';
        record.is_held = false;
        record.failure_code = ERROR_NONE;
    }
    if (failure) {
        write_error(record.reason, failure);
        record.failure_code = failure->code;
    } else if (state == JOB(FINISHED) && record.saved.epoch < record.epochs) {
        text_append(record.reason, sizeof record.reason, "It stopped early, after epoch %u of %u.",
                    record.saved.epoch, record.epochs);
    } else if (job->has_begun && *job->problem) {
        text_copy(record.warning, sizeof record.warning, job->problem);
    }
    if (queue_retire(job, &record, &error))
        job_log(&record, state == JOB(FINISHED) ? "A job has finished."
                         : state == JOB(FAILED) ? "A job has failed."
                                                : "A job has stopped.");
    else
        try_later(job, &error);
}

static void survive_worker(struct job *job, const struct error *cause)
{
    struct error told = *cause;
    if (cause->code != ERROR_ABORTED) {
        try_later(job, cause);
    } else if (job->supervisor->was_killed || ++job->faults < MAX_FAULTS) {
        error_set(&told, ERROR_ABORTED, NULL,
                  "%.400s; the job went back to its checkpoint of step %" PRIu64, cause->statement,
                  job->record.saved.step);
        note_problem(job, job->record.warning, &told);
    } else {
        error_prefix(&told, "The job's worker failed %d times with no checkpoint between",
                     MAX_FAULTS);
        retire(job, JOB(FAILED), &told);
    }
}

static void ended(void *owner, const struct error *error, const uint8_t *response, size_t bytes)
{
    struct job *job = owner;
    struct job_queue *queue = job->queue;
    enum job_outcome outcome = JOB_WAS_STOPPED;
    if (!error)
        memcpy(&outcome, response, LESSER(bytes, sizeof outcome));
    bool was_refused = error && error->fits_later;
    job->progress = job->record.saved;
    queue_note_change(job);
    if (outcome == JOB_HAS_FINISHED)
        retire(job, JOB(FINISHED), NULL);
    else if (job->record.state != JOB(QUEUED))
        retire(job, job->record.state, NULL);
    else if (was_refused)
        try_later(job, error);
    else if (error && !job->supervisor->process && !queue->devices->context.is_stopping)
        survive_worker(job, error);
    else if (error && !queue->devices->context.is_stopping)
        retire(job, JOB(FAILED), error);
    if (was_refused)
        queue_wake(queue);
    else
        queue_note_room(queue);
}

bool job_has_time_left(const struct users *users, const struct job_record *record, double seconds,
                       struct error *error)
{
    double limit = (double)quota_of(users, record->owner).job_milliseconds / 1000;
    return limit == 0 || seconds < limit ||
           FAIL(error, ERROR_EXHAUSTED,
                "Ask an admin to raise --user-job-time before you resume it.",
                "The job has reached its limit of %g %s of device time",
                limit < HOUR_SECONDS ? limit : limit / HOUR_SECONDS,
                limit < HOUR_SECONDS ? "s" : "h");
}

/* It is saved as it leaves. If the change cannot be stored, its next event tries again. */
static void stop_if_out_of_time(struct job *job)
{
    struct job_record record = job->record;
    struct error failure;
    if (record.state != JOB(QUEUED) || job_has_time_left(job->queue->records->users, &record,
                                                         job->progress.device_seconds, &failure))
        return;
    char reason[JOB_TEXT_BYTES];
    write_error(reason, &failure);
    record.failure_code = failure.code;
    job_change_state(job->queue, &record, JOB(FAILED), reason, &failure);
}

void job_start(struct job *job)
{
    struct job_queue *queue = job->queue;
    struct job_record *record = &job->record;
    struct error error;
    queue_note_change(job);
    /* It had been told to stop, and that could not be stored as it did. */
    if (record->state != JOB(QUEUED)) {
        retire(job, record->state, NULL);
        return;
    }
    struct lease *lease = record_read_plan(queue->records, record->number, &error)
                              ? place_workspace(queue->devices, record->owner, record->id, &error)
                              : NULL;
    if (lease)
        lease->is_job = true;
    job->request = (struct worker_request){job, .on_end = ended};
    job->has_begun = job->is_preempted = false;
    struct packet run = {PACKET_RUN_JOB, (uint32_t)queue->records->plan_bytes,
                         .step = record->checkpoint};
    if (lease && supervisor_ask(&job->request, lease, run, queue->records->plan, &error))
        job->supervisor = lease->supervisor;
    else
        try_later(job, &error);
}

static void note_beginning(struct job *job)
{
    struct job_record *record = &job->record;
    job->has_begun = true;
    job->waits_for_memory = false;
    job->problem[0] = '\0';
    job->supervisor = job->request.lease->supervisor;
    record->changed_at = wall_clock_seconds();
    text_copy(record->device, sizeof record->device, job->supervisor->report.name);
    job_log(record, "A job is running.");
    queue_wake(job->queue);
}

static void note_save(struct job *job)
{
    job->saves++;
    job->queue->on_save(job->queue->owner);
}

/* After a failure the worker is told, and reports the job as unsaved. */
static void checkpoint_synced(void *owner, const struct error *error)
{
    struct job *job = owner;
    if (error)
        return;
    job->durable_step = job->record.saved.step;
    record_drop_old_checkpoint(job->queue->records, &job->record);
    if (job->has_begun)
        job->problem[0] = '\0';
    queue_note_change(job);
    note_save(job);
}

static void store_checkpoint(struct job *job, const struct job_event *event, struct error *answer)
{
    struct job_record record = job->record;
    if (event->checkpoint != record.checkpoint) {
        /* After going back to the earlier checkpoint, nothing is known of the one before that. */
        record.earlier_step =
            event->checkpoint > record.checkpoint ? (int64_t)record.saved.step : -1;
        record.earlier_best_epoch = record.saved.best_epoch;
    }
    record.checkpoint = event->checkpoint;
    record.saved = event->progress;
    if (!record_update(job->queue->records, &record, answer))
        return;
    if (record.checkpoint != job->record.checkpoint)
        job->faults = 0;
    job->record = record;
    struct database_sync *sync = &job->queue->records->database->sync;
    database_sync_cancel(sync, &job->sync_waiter);
    job->sync_waiter = (struct sync_waiter){job, .on_end = checkpoint_synced};
    database_sync_await(sync, &job->sync_waiter);
}

void job_take_event(struct job_queue *queue, struct workspace_id id, const struct job_event *event,
                    struct error *answer)
{
    struct job *job = queue_find_running(queue, id);
    if (!job) {
        error_set(answer, ERROR_NOT_FOUND, NULL, "The server has no such job");
        return;
    }
    if (!job->has_begun && (event->kind == JOB_EVENT_PROGRESS || event->kind == JOB_EVENT_EPOCH))
        note_beginning(job);
    job->progress = event->progress;
    queue_note_change(job);
    if (event->kind == JOB_EVENT_EPOCH)
        record_add_epoch(queue->records, &job->record, event, answer);
    else if (event->kind == JOB_EVENT_CHECKPOINT)
        store_checkpoint(job, event, answer);
    else if (event->kind == JOB_EVENT_UNSAVED)
        note_problem(job, job->problem, &event->problem);
    else if (event->kind == JOB_EVENT_WARNING)
        note_problem(job, job->record.warning, &event->problem);
    if (event->kind == JOB_EVENT_UNSAVED)
        note_save(job);
    stop_if_out_of_time(job);
}
