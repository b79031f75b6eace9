#include "worker/jobs/jobs.h"

#include "worker/data/datasets.h"
#include "worker/device.h"
#include "worker/jobs/callbacks.h"
#include "worker/jobs/checkpoints.h"
#include "worker/jobs/events.h"
#include "worker/jobs/history.h"
#include "worker/jobs/job.h"
#include "worker/jobs/passes.h"
#include "worker/scheduling/admission.h"
#include "worker/scheduling/fair_shares.h"
#include "worker/scheduling/scheduler.h"
#include "worker/server_channel.h"
#include "worker/streams/commands.h"
#include "worker/workspaces/parking.h"
#include "worker/workspaces/saves.h"

#include <malloc.h>
#include <stdlib.h>

#define REPORT_MICROSECONDS 250000
/* After the disk has refused something that the job cannot go on without. */
#define RETRY_MICROSECONDS 1000000

/* What a job does when nothing is in flight. */
enum next_move {
    MOVE_ON,
    MOVE_YIELD,
    MOVE_SLEEP,
    MOVE_END, /* it has been freed */
};

/* Memory goes back before the server hears of the end. `error` is NULL for success. */
static enum next_move end(struct job *job, enum job_outcome outcome, const struct error *error)
{
    struct worker *worker = job->worker;
    struct error failure = error ? *error : (struct error){0};
    uint64_t call = job->call;
    scheduler_remove(&worker->scheduler, &job->task);
    scheduler_report(&worker->scheduler);
    if (job->loaded)
        save_disown(worker, job->loaded, job);
    if (error && failure.fits_later)
        claims_make(worker, owner_of(job->budget.id.text), true, &failure);
    if (job->task.runner)
        runner_close(&job->runner);
    if (job->loaded)
        loaded_workspace_drop(worker, job->loaded);
    datasets_let_go(&job->datasets);
    pool_clear(&job->pool);
    free(job->totals);
    job->budget.budget.release(&job->budget.budget,
                               (struct charge){USE_STAGING, job->charged_bytes, 0});
    free(job);
    malloc_trim(0);
    if (error)
        fail_call(worker, call, &failure);
    else
        send_packet((struct packet){PACKET_REPLY, sizeof outcome, .call = call}, &outcome);
    return MOVE_END;
}

static enum next_move fail(struct job *job, const struct error *error)
{
    return end(job, JOB_WAS_STOPPED, error);
}

/* If the device has failed rather than the disk, the next step says so. */
static void report_unsaved(struct job *job, const struct error *cause)
{
    struct error ignored;
    job_send_event(job, &(struct job_event){JOB_EVENT_UNSAVED, .problem = *cause}, &ignored);
    job->retry_at = monotonic_microseconds() + RETRY_MICROSECONDS;
}

static enum next_move begin_save(struct job *job)
{
    job_begin_save(job);
    return MOVE_ON;
}

/* Its result is saved twice, so that either checkpoint has all of it. One copy is enough to end. A
 * job that cannot be saved as it stops goes back to its last checkpoint, and repeats the rest. One
 * that has finished waits for the disk instead. */
static enum next_move leave(struct job *job)
{
    if (!job->has_tried_to_save) {
        history_end_point(job);
        return begin_save(job);
    }
    bool is_saved = job->save_error.code == ERROR_NONE;
    job->has_tried_to_save = false;
    if (job->is_saving_again)
        return end(job, JOB_HAS_FINISHED, NULL);
    if (!is_saved)
        report_unsaved(job, &job->save_error);
    if (job->runner.failure.code != ERROR_NONE)
        return fail(job, &job->runner.failure);
    if (!is_saved || job->position.stage != STAGE(DONE))
        return job->wants_stop ? end(job, JOB_WAS_STOPPED, NULL) : MOVE_SLEEP;
    job->is_saving_again = true;
    job->is_saved = false;
    return begin_save(job);
}

static enum next_move save_and_go_on(struct job *job)
{
    job->is_between_steps = true;
    return begin_save(job);
}

static enum next_move conclude_epoch(struct job *job)
{
    const Recurd__Store__V1__JobPosition *position = &job->position;
    struct job_event event = {JOB_EVENT_EPOCH, .score_count = (uint32_t)position->n_scores,
                              .epoch_seconds =
                                  position->device_seconds - position->earlier_seconds};
    for (size_t i = 0; i < position->n_scores; i++)
        event.scores[i] = job->scores[i];
    struct error error;
    if (!callbacks_read_rate(job, &event.learning_rate, &error))
        return fail(job, &error);
    if (!job_send_event(job, &event, &error)) {
        report_unsaved(job, &error);
        return MOVE_SLEEP;
    }
    return callbacks_end_epoch(job, &error) ? MOVE_ON : fail(job, &error);
}

static enum next_move send_points(struct job *job)
{
    struct error error;
    if (monotonic_microseconds() < job->retry_at)
        return MOVE_SLEEP;
    if (!history_send(job, &error)) {
        report_unsaved(job, &error);
        return MOVE_SLEEP;
    }
    job->wants_save = true; /* which ends the report of the full disk */
    return MOVE_ON;
}

static enum next_move move(struct job *job)
{
    struct error error = job->runner.failure;
    Recurd__Store__V1__Stage stage = job->position.stage;
    if (error.code == ERROR_INTERNAL)
        return fail(job, &error);
    if (error.code != ERROR_NONE || job->wants_stop || job->has_tried_to_save)
        return leave(job);
    if (job->wants_save && stage != STAGE(DONE))
        return save_and_go_on(job);
    if (history_is_full(job))
        return send_points(job);
    if (stage < STAGE(CONCLUDING))
        return pass_score(job, &error) ? MOVE_ON : fail(job, &error);
    if (!job->wants_save && monotonic_microseconds() < job->retry_at)
        return MOVE_SLEEP;
    return stage == STAGE(CONCLUDING) ? conclude_epoch(job) : leave(job);
}

/* NULL while the steps in flight have to end first. */
static Recurd__V1__Command *next_command(struct job *job)
{
    Recurd__V1__Command *command = &job->issued.command;
    bool is_taken = command->action_case == ACTION(_NOT_SET);
    struct error error;
    if (job->runner.failure.code != ERROR_NONE)
        return NULL;
    if (is_taken && job->is_command_new) {
        job->is_command_new = false;
        if (!pass_check_command(job, &error)) {
            job->runner.failure = error;
            return NULL;
        }
    }
    if (!is_taken || command->data.len > 0)
        return command;
    if (job->wants_save || job->wants_stop || history_is_full(job)) {
        pass_take_back_steps(job);
        return NULL;
    }
    return job->runner.command.steps_left == 0 && pass_issue_next(job) ? command : NULL;
}

static void keep_time(struct job *job)
{
    uint64_t now = monotonic_microseconds();
    struct error ignored;
    job->position.device_seconds = job->loaded_seconds + (double)job->task.used_microseconds / 1e6;
    job->wants_save |= !job->is_saved &&
                       (now - job->saved_at) / 1000 >= job->worker->settings.snapshot_milliseconds;
    if (job->issued_steps > 0 && now - job->reported_at >= REPORT_MICROSECONDS)
        job_send_event(job, &(struct job_event){.kind = JOB_EVENT_PROGRESS}, &ignored);
}

static bool start(struct job *job, struct error *error)
{
    if (!job_load(job, error) || !callbacks_prepare(job, error))
        return false;
    runner_open(&job->runner, job->worker, &job->task, job->loaded, &job->datasets);
    job->runner.take_outputs = pass_take_outputs;
    job->runner.taker = job;
    job->loaded->runner = job->task.runner = &job->runner;
    return true;
}

static enum next_move advance(struct job *job)
{
    struct error error;
    job->wants_stop |= job->task.is_preempted;
    if (job->is_saving)
        return MOVE_SLEEP;
    if (job->is_between_steps) {
        job->is_between_steps = job->has_tried_to_save = false;
        if (job->save_error.code != ERROR_NONE)
            report_unsaved(job, &job->save_error);
        return MOVE_YIELD;
    }
    if (!job->loaded && job->wants_stop)
        return end(job, JOB_WAS_STOPPED, NULL);
    if (!datasets_are_verified(&job->datasets))
        return datasets_verify_more(&job->datasets, job->worker->response, &error)
                   ? MOVE_YIELD
                   : fail(job, &error);
    if (!job->loaded && !start(job, &error))
        return fail(job, &error);
    enum progress progress = runner_advance(&job->runner, next_command(job), NULL);
    if (job->history.is_point_due)
        history_end_point(job);
    if (progress == PROGRESS_STEP) {
        keep_time(job);
        return MOVE_YIELD;
    }
    if (progress == PROGRESS_NEEDS_DEVICE)
        return MOVE_SLEEP;
    return progress == PROGRESS_MADE ? MOVE_ON : move(job);
}

static bool take_turn(struct task *task)
{
    enum next_move next = MOVE_ON;
    while (next == MOVE_ON)
        next = advance((struct job *)task);
    return next != MOVE_SLEEP;
}

static void open_job(struct worker *worker, const struct packet *packet)
{
    struct error error;
    struct job *job = calloc(1, sizeof *job);
    if (!job) {
        (void)FAIL_OUT_OF_MEMORY(&error);
        send_failure(packet->call, &error);
        return;
    }
    job->task.take_turn = take_turn;
    job->worker = worker;
    job->budget = remote_budget(worker, packet->workspace);
    job->call = packet->call;
    job->checkpoint = packet->step;
    job->pool.limit_bytes = UNPACKED_CALL_BYTES;
    uint32_t owner = owner_of(packet->workspace.text);
    scheduler_add(&worker->scheduler, &job->task, owner);
    job->plan = message_unpack(&recurd__v1__job_plan__descriptor, worker->request,
                               packet->payload_bytes, &job->pool, &error);
    char *ids[MAX_JOB_DATASETS];
    if (!job->plan || !job_plan_check(job->plan, &error) ||
        !job_charge(job, sizeof *job + job->pool.held_bytes, &error) ||
        !datasets_hold(&job->datasets, worker->settings.dataset_directory, owner, ids,
                       job_plan_datasets(job->plan, ids), &error))
        fail(job, &error);
}

static struct job *as_job(struct task *task)
{
    return task->take_turn == take_turn ? (struct job *)task : NULL;
}

void job_receive(struct worker *worker, const struct packet *packet)
{
    if (packet->kind == PACKET_RUN_JOB) {
        open_job(worker, packet);
        return;
    }
    for (struct task *task = worker->scheduler.tasks; task; task = task->next) {
        struct job *job = as_job(task);
        if (!job || job->call != packet->call)
            continue;
        job->wants_save |= packet->kind == PACKET_SAVE_JOB;
        job->wants_stop |= packet->kind == PACKET_STOP_JOB;
        scheduler_wake(&worker->scheduler, task);
    }
}

void jobs_stop(struct worker *worker, bool saves)
{
    for (struct task *task = worker->scheduler.tasks, *next; task; task = next) {
        next = task->next;
        struct job *job = as_job(task);
        if (!job)
            continue;
        job->wants_stop = true;
        if (!saves)
            end(job, JOB_WAS_STOPPED, NULL);
        while (saves && advance(job) != MOVE_END)
            if (job->loaded)
                save_make_way(worker, job->loaded);
    }
}
