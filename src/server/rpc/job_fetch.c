/* FetchJobModel. A snapshot is only ever replaced, never rewritten, so the new workspace can share
 * the checkpoint's file. That is checked on the thread pool, and if it is damaged the checkpoint
 * before it is taken. */
#include "base/io.h"
#include "base/log.h"
#include "engine/runtime/snapshots/snapshot_format.h"
#include "server/rpc/jobs.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#define CHUNK_BYTES (32 * KIB)

struct fetch {
    struct bulk_task work;
    int64_t number;
    uint64_t run, saves;      /* of a running job, when it was asked to save */
    bool has_begun;           /* to copy */
    struct job_record record; /* as it was when the copy was made */
    struct workspace_id id;
    struct snapshot_path path; /* of the copy */
    bool is_earlier, is_handed_out;
    int failure; /* an errno; EBADMSG for damage */
};

static bool has_its_checksum(int file)
{
    uint8_t chunk[CHUNK_BYTES];
    char stored[SNAPSHOT_CHECKSUM_DIGITS + 1] = "", computed[SNAPSHOT_CHECKSUM_DIGITS + 1];
    ssize_t bytes = SNAPSHOT_CHECKSUM_AT + SNAPSHOT_CHECKSUM_DIGITS;
    if (!read_all(file, chunk, (size_t)bytes))
        return false;
    memcpy(stored, chunk + SNAPSHOT_CHECKSUM_AT, SNAPSHOT_CHECKSUM_DIGITS);
    memset(chunk + SNAPSHOT_CHECKSUM_AT, '0', SNAPSHOT_CHECKSUM_DIGITS);
    uLong checksum = 0;
    for (uint64_t chunks = 1; bytes > 0; chunks++) {
        checksum = crc32_z(checksum, chunk, (size_t)bytes);
        if (chunks % (SNAPSHOT_CACHED_BYTES / CHUNK_BYTES) == 0)
            posix_fadvise(file, 0, lseek(file, 0, SEEK_CUR), POSIX_FADV_DONTNEED);
        bytes = TEMP_FAILURE_RETRY(read(file, chunk, sizeof chunk));
    }
    snprintf(computed, sizeof computed, "%08x", (unsigned)checksum);
    return bytes == 0 && strcmp(stored, computed) == 0;
}

/* On the thread pool. */
static void check_copy(uv_work_t *work)
{
    struct fetch *fetch = ((struct call *)work->data)->state;
    int file = open(fetch->path.text, O_RDONLY | O_CLOEXEC);
    fetch->failure = file < 0 ? errno : has_its_checksum(file) ? 0 : EBADMSG;
    if (file >= 0)
        close(file);
}

static void describe_damage(const struct fetch *fetch, char text[JOB_TEXT_BYTES])
{
    const struct job_record *record = &fetch->record;
    text_copy(text, JOB_TEXT_BYTES,
              "The job's last checkpoint is damaged, so its model is that of the one before");
    if (record->earlier_step == (int64_t)record->saved.step)
        text_append(text, JOB_TEXT_BYTES, ", which has all its steps");
    else if (record->earlier_step >= 0)
        text_append(text, JOB_TEXT_BYTES, ", from step %" PRId64 " of %" PRIu64,
                    record->earlier_step, record->saved.step);
    text_append(text, JOB_TEXT_BYTES, ". Check the daemon's disk.");
}

/* If the database cannot be written, the response still says it. */
static void note_warning(struct server *server, const struct job_record *record, const char *text)
{
    struct job *live = queue_find(&server->jobs, record->number);
    struct error ignored;
    if (live)
        text_copy(live->record.warning, sizeof live->record.warning, text);
    log_event(LOG_WARNING, text, "user", record->owner->name, "job", record->name, NULL);
    database_run(&server->database, "UPDATE jobs SET warning = ? WHERE number = ?",
                 SQL_VALUES(SQL_TEXT(text), SQL_INTEGER(record->number)), &ignored);
}

/* `text` holds what the response then points at. */
static void describe_copy(struct call *call, Recurd__V1__FetchJobModelResponse *response,
                          char text[JOB_TEXT_BYTES])
{
    struct fetch *fetch = call->state;
    const struct job_record *record = &fetch->record;
    const struct job *live = queue_find(&call->server->jobs, record->number);
    Recurd__V1__Job *job = response->job;
    job->durable_step = record->saved.step;
    job->best_epoch = record->saved.best_epoch;
    if (fetch->is_earlier) {
        describe_damage(fetch, text);
        note_warning(call->server, record, text);
        job->warning = text;
        job->durable_step = (uint64_t)GREATER(record->earlier_step, 0);
        job->best_epoch = record->earlier_best_epoch;
        if (record->earlier_step != (int64_t)record->saved.step)
            response->shortfall = text;
    } else if (live && live->has_begun && *live->problem && job->step > job->durable_step) {
        snprintf(text, JOB_TEXT_BYTES,
                 "The job cannot be saved, so its model is from step %" PRIu64 " of %" PRIu64
                 ". %.500s",
                 job->durable_step, job->step, live->problem);
        response->shortfall = text;
    }
}

static bool hand_out(struct call *call, struct error *error)
{
    struct server *server = call->server;
    struct fetch *fetch = call->state;
    struct job_message described;
    char text[JOB_TEXT_BYTES];
    Recurd__V1__FetchJobModelResponse response = RECURD__V1__FETCH_JOB_MODEL_RESPONSE__INIT;
    response.workspace_id = fetch->id.text;
    response.job = job_describe(&described, &server->jobs, &fetch->record);
    describe_copy(call, &response, text);
    struct query query =
        database_query(&server->database, "SELECT description FROM job_plans WHERE job = ?",
                       SQL_VALUES(SQL_INTEGER(fetch->record.number)));
    fetch->is_handed_out = query_next(&query);
    if (fetch->is_handed_out) {
        state_touch(&server->state, fetch->id);
        response.description.data = (uint8_t *)query_bytes(&query, 0, &response.description.len);
        call_respond(call, &response);
    }
    return query_end(&query, error) &&
           (fetch->is_handed_out ||
            FAIL(error, ERROR_NOT_FOUND, "Submit it again.", "The job has been deleted"));
}

static void copy_checked(uv_work_t *work, int status);

static bool copy_checkpoint(struct call *call)
{
    struct server *server = call->server;
    struct fetch *fetch = call->state;
    struct snapshot_path from = checkpoint_path(&server->settings.worker, fetch->record.id,
                                                fetch->record.checkpoint - fetch->is_earlier);
    if (link(from.text, fetch->path.text) != 0) {
        fetch->failure = errno;
        return false;
    }
    state_touch(&server->state, fetch->id);
    tmpfs_recount(&server->tmpfs);
    call_retain(call);
    fetch->work.request.data = call;
    bulk_queue_work(&server->bulk, &server->loop, &fetch->work, check_copy, copy_checked);
    return true;
}

/* Checkpoint 0 has none of the job's training, so it cannot stand in for a later one. */
static bool try_earlier(struct call *call, struct error *error)
{
    struct fetch *fetch = call->state;
    unlink(fetch->path.text);
    if (fetch->failure != EBADMSG && fetch->failure != ENOENT)
        return FAIL(error, ERROR_INTERNAL,
                    "Check the daemon's --state-dir, which needs a file system with hard links.",
                    "Cannot copy the job's checkpoint: %s", strerror(fetch->failure));
    if (fetch->is_earlier || fetch->record.checkpoint < 2)
        return FAIL(error, ERROR_DATA_LOSS,
                    "Restore a backup, or delete the job and submit it again.",
                    "The job's last checkpoint is damaged, and no other holds any of its training");
    fetch->is_earlier = true;
    return copy_checkpoint(call) || try_earlier(call, error);
}

static void copy_checked(uv_work_t *work, int status)
{
    (void)status;
    struct call *call = work->data;
    struct fetch *fetch = call->state;
    struct error error;
    if (!call->finished && !(fetch->failure ? try_earlier(call, &error) : hand_out(call, &error)))
        call_finish(call, &error);
    call_release(call);
}

static bool fetch_poll(struct call *call, struct error *error)
{
    struct fetch *fetch = call->state;
    struct server *server = call->server;
    const struct job *live = queue_find(&server->jobs, fetch->number);
    if (fetch->has_begun || (live && live->request.lease && live->request.call == fetch->run &&
                             live->saves == fetch->saves))
        return true;
    fetch->has_begun = true;
    if (!record_read(&server->records, fetch->number, &fetch->record, error) ||
        !workspace_id_draw(&fetch->id, call->caller.user, error))
        return false;
    fetch->path = snapshot_path(&server->settings.worker, fetch->id);
    return copy_checkpoint(call) || try_earlier(call, error);
}

static bool fetch_start(struct call *call, const void *message, struct error *error)
{
    struct fetch *fetch = call->state;
    struct job_record record;
    if (!job_find_named(call, ((const Recurd__V1__FetchJobModelRequest *)message)->job, &record,
                        error))
        return false;
    fetch->number = record.number;
    struct job *live = queue_find(&call->server->jobs, record.number);
    if (live && live->request.lease) {
        fetch->run = live->request.call;
        fetch->saves = live->saves;
        supervisor_tell(&live->request, (struct packet){.kind = PACKET_SAVE_JOB});
    }
    call->is_working = true;
    return fetch_poll(call, error);
}

static void fetch_destroy(struct call *call)
{
    struct fetch *fetch = call->state;
    if (fetch->has_begun && !fetch->is_handed_out) {
        unlink(fetch->path.text);
        tmpfs_recount(&call->server->tmpfs);
    }
}

const struct method fetch_methods[] = {
    {RECURD_METHOD("FetchJobModel"), REQUEST_TYPE(fetch_job_model), fetch_start,
     .state_bytes = sizeof(struct fetch), .poll = fetch_poll, .destroy = fetch_destroy},
    {0},
};
