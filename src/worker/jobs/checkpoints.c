#include "worker/jobs/checkpoints.h"

#include "engine/runtime/snapshots/snapshot.h"
#include "worker/decode.h"
#include "worker/jobs/events.h"
#include "worker/jobs/history.h"
#include "worker/jobs/job.h"
#include "worker/workspaces/loading.h"
#include "worker/workspaces/parking.h"
#include "worker/workspaces/saves.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static void point_at_members(struct job *job)
{
    Recurd__Store__V1__JobPosition *position = &job->position;
    position->totals = job->totals;
    position->scores = job->scores;
    position->stopping = &job->stopping;
    position->reducing = &job->reducing;
    position->keeping = &job->keeping;
    position->spent = NULL;
    position->reading = NULL;
}

static void copy_callback_state(Recurd__Store__V1__Sighting *to,
                                const Recurd__Store__V1__Sighting *from)
{
    recurd__store__v1__sighting__init(to);
    ProtobufCMessage base = to->base;
    if (from)
        *to = *from;
    to->base = base;
}

static bool suits_plan(const Recurd__Store__V1__JobPosition *position,
                       const Recurd__V1__JobPlan *plan)
{
    size_t trained = position->stage == STAGE_TRAINING ? 0 : plan->training->n_score_names;
    size_t validated = plan->validation ? plan->validation->n_score_names : 0;
    if (position->stage == STAGE(DONE))
        return position->n_scores == 0 && position->n_totals == 0;
    return (unsigned)position->stage < STAGE(DONE) && position->epoch < plan->epochs &&
           position->n_totals % 2 == 0 && position->first_place < plan->training->samples->count &&
           (position->stage != STAGE(VALIDATING) || plan->validation) &&
           (position->n_scores == trained ||
            (position->stage == STAGE(CONCLUDING) && position->n_scores == trained + validated));
}

static bool adopt(struct job *job, const Recurd__Store__V1__JobPosition *stored,
                  struct error *error)
{
    if (!suits_plan(stored, job->plan))
        return FAIL(error, ERROR_DATA_LOSS, NULL, "Its position does not suit the job");
    if (!job_reserve_totals(job, stored->n_totals / 2, error))
        return false;
    job->position = *stored;
    job->position.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(stored->base.descriptor);
    if (stored->n_totals > 0)
        memcpy(job->totals, stored->totals, stored->n_totals * sizeof *job->totals);
    if (stored->n_scores > 0)
        memcpy(job->scores, stored->scores, stored->n_scores * sizeof *job->scores);
    copy_callback_state(&job->stopping, stored->stopping);
    copy_callback_state(&job->reducing, stored->reducing);
    copy_callback_state(&job->keeping, stored->keeping);
    history_load(job, stored);
    point_at_members(job);
    job->issued_steps = stored->stage_step;
    job->loaded_seconds = stored->device_seconds;
    return true;
}

static bool read_position(struct job *job, struct snapshot_note note, struct error *error)
{
    Recurd__Store__V1__JobPosition first = RECURD__STORE__V1__JOB_POSITION__INIT;
    first.epoch = job->plan->initial_epoch;
    first.loss = NAN;
    struct pool pool = {.limit_bytes = UNPACKED_STREAM_BYTES};
    const Recurd__Store__V1__JobPosition *stored =
        job->checkpoint == 0
            ? &first
            : message_unpack(first.base.descriptor, note.data, note.bytes, &pool, error);
    bool ok = stored && adopt(job, stored, error);
    pool_clear(&pool);
    return ok;
}

static bool load_checkpoint(struct job *job, struct error *error)
{
    struct worker *worker = job->worker;
    struct snapshot_path path = checkpoint_path(&worker->settings, job->budget.id, job->checkpoint);
    struct snapshot_note note = {worker->response, 0};
    struct loaded_workspace *loaded = loaded_workspace_create(worker, job->budget.id, error);
    if (!loaded)
        return false;
    loaded->is_job = true;
    if (snapshot_read_noted(loaded->workspace, path.text, decode_graph, &note, error) &&
        read_position(job, note, error)) {
        job->loaded = loaded;
        return true;
    }
    loaded_workspace_drop(worker, loaded);
    return false;
}

static bool is_damage(const struct error *error)
{
    return error->code == ERROR_DATA_LOSS || error->code == ERROR_NOT_FOUND;
}

bool job_load(struct job *job, struct error *error)
{
    job->saved_at = monotonic_microseconds();
    job->is_saved = load_checkpoint(job, error);
    if (job->is_saved || !is_damage(error))
        return job->is_saved;
    struct job_event warning = {JOB_EVENT_WARNING, .problem = *error};
    bool has_earlier = job->checkpoint > 0;
    job->checkpoint -= has_earlier;
    if (has_earlier && load_checkpoint(job, error)) {
        error_set(&warning.problem, ERROR_DATA_LOSS, "Check the daemon's disk.",
                  "%.420s; the job went back to the checkpoint before it, of step %" PRIu64,
                  warning.problem.statement, job->position.step);
        job_send_event(job, &warning, error);
        return true;
    }
    if (is_damage(error))
        error_set(error, ERROR_DATA_LOSS,
                  "Restore a backup, or delete the job and submit it again.",
                  "The job has no checkpoint that can be read: %.400s", warning.problem.statement);
    return false;
}

static size_t pack_position(struct job *job, uint8_t *to)
{
    struct training_counters counters = history_counters(job);
    Recurd__V1__TimeSpent spent = encode_time_spent(&counters);
    Recurd__V1__Reading reading = encode_reading(job->history.reading);
    Recurd__Store__V1__JobPosition position = job->position;
    position.spent = &spent;
    position.reading = &reading;
    return recurd__store__v1__job_position__pack(&position, to);
}

static void written(const struct save_request *request, const struct error *error)
{
    struct job *job = request->owner;
    struct job_event event = {JOB_EVENT_CHECKPOINT, .checkpoint = job->checkpoint + !job->is_saved};
    job->save_error = error ? *error : (struct error){0};
    if (!error && job_send_event(job, &event, &job->save_error)) {
        job->checkpoint = event.checkpoint;
        job->is_saved = true;
    }
    job->saved_at = monotonic_microseconds();
    job->wants_save = job->is_saving = false;
    job->has_tried_to_save = true;
}

void job_begin_save(struct job *job)
{
    struct worker *worker = job->worker;
    struct snapshot_path path =
        checkpoint_path(&worker->settings, job->budget.id, job->checkpoint + 1);
    struct save_request request = {job->loaded,
                                   path.text,
                                   {worker->response, pack_position(job, worker->response)},
                                   .is_required = true,
                                   .on_end = written,
                                   .owner = job};
    struct error error;
    job->is_saving = true;
    if (job->is_saved)
        written(&request, NULL);
    else if (!save_start(worker, request, &error))
        written(&request, &error);
}
