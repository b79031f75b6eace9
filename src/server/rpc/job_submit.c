/* SubmitJob. The workspace's worker writes the first checkpoint, and then the record is stored; a
 * crash between the two leaves only a file, which the next start sweeps away. */
#include "server/jobs/description.h"
#include "server/jobs/labels.h"
#include "server/rpc/worker_calls.h"
#include "server/workers/placement.h"
#include "server/workers/quotas.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_UNFINISHED_JOBS 256
#define MAX_JOBS 4096
#define MAX_TRAITS 16
#define MAX_TRAIT_NAME_BYTES 64
/* So that it fits in FetchJobModel's response. */
#define MAX_DESCRIPTION_BYTES (448 * KIB)
/* Two checkpoints are kept, and a third is written beside them. */
#define CHECKPOINTS_TO_COME 2

struct submission {
    struct worker_request request;
    struct workspace_id id;
    uint8_t *packed; /* the client's request, until the worker has answered */
    size_t bytes;
};

static bool check_traits(const Recurd__V1__SubmitJobRequest *request, struct error *error)
{
    bool ok = request->n_traits <= MAX_TRAITS;
    for (size_t i = 0; ok && i < request->n_traits; i++) {
        const char *name = request->traits[i]->name;
        ok = *name && strlen(name) <= MAX_TRAIT_NAME_BYTES && text_is_printable(name) &&
             strlen(request->traits[i]->digest) <= MAX_FINGERPRINT_BYTES;
        for (size_t earlier = 0; ok && earlier < i; earlier++)
            ok = strcmp(request->traits[earlier]->name, name) != 0;
    }
    return ok || FAIL(error, ERROR_INVALID,
                      "Give at most 16, with different names of 1 to 64 bytes of plain text, and "
                      "digests of at most 128 bytes.",
                      "The job's traits cannot be stored");
}

static bool check_request(const Recurd__V1__SubmitJobRequest *request, struct error *error)
{
    if (!*request->name || strlen(request->name) > MAX_JOB_NAME_BYTES ||
        !text_is_utf8(request->name))
        return FAIL(error, ERROR_INVALID, "Use 1 to 128 bytes of UTF-8.",
                    "\"%.140s\" cannot be a job's name", request->name);
    if (strlen(request->fingerprint) > MAX_FINGERPRINT_BYTES)
        return FAIL(error, ERROR_INVALID, "Give a hash of at most 128 bytes.",
                    "The job's fingerprint is too long");
    if (request->description.len > MAX_DESCRIPTION_BYTES)
        return FAIL(
            error, ERROR_INVALID, "Compress it, or keep a large vocabulary outside the model.",
            "The model's description takes %s, and the limit is %s",
            text_bytes(request->description.len).text, text_bytes(MAX_DESCRIPTION_BYTES).text);
    return check_traits(request, error) && job_labels_check(request->labels, error) &&
           job_plan_check(request->plan, error);
}

static void respond(struct call *call, struct job_record *record, bool attached)
{
    struct job_message message;
    Recurd__V1__SubmitJobResponse response = RECURD__V1__SUBMIT_JOB_RESPONSE__INIT;
    response.job = job_describe(&message, &call->server->jobs, record);
    response.attached = attached;
    call_respond_when_durable(call, &response);
}

/* Answers the call if the job is there already. */
static bool attach_or_go_on(struct call *call, const Recurd__V1__SubmitJobRequest *request,
                            struct error *error)
{
    struct job_record record;
    if (!record_find(&call->server->records, call->caller.user, request->name, &record, error))
        return error->code == ERROR_NOT_FOUND;
    char differences[320];
    if (!record_compare_traits(&call->server->records, record.number, request, differences,
                               sizeof differences, error))
        return false;
    if (*differences || strcmp(record.fingerprint, request->fingerprint) != 0)
        return FAIL(error, ERROR_EXISTS, "Choose another name, or delete that job.",
                    "There is another job named \"%s\"%s%s", request->name,
                    *differences ? ", which differs in its " : "", differences);
    if (!job_labels_store(&call->server->database, record.number, request->labels, error))
        return false;
    respond(call, &record, true);
    return true;
}

static bool check_counts(struct server *server, const struct user *user, struct error *error)
{
    struct query query = database_query(
        &server->database, "SELECT count(*), total(state IN (?, ?)) FROM jobs WHERE user = ?",
        SQL_VALUES(SQL_INTEGER(JOB(QUEUED)), SQL_INTEGER(JOB(PAUSED)), SQL_INTEGER(user->number)));
    bool counted = query_next(&query);
    int64_t all = counted ? query_integer(&query, 0) : 0;
    int64_t unfinished = counted ? query_integer(&query, 1) : 0;
    if (!query_end(&query, error))
        return false;
    if (unfinished >= MAX_UNFINISHED_JOBS)
        return FAIL(error, ERROR_EXHAUSTED, "Wait for some to finish, or cancel some.",
                    "\"%s\" has %d unfinished jobs, which is the limit", user->name,
                    MAX_UNFINISHED_JOBS);
    if (all >= MAX_JOBS)
        return FAIL(error, ERROR_EXHAUSTED, "Delete some.",
                    "\"%s\" has %d jobs, which is the limit", user->name, MAX_JOBS);
    return queue_has_room(&server->jobs, error);
}

static bool check_datasets(struct call *call, const Recurd__V1__JobPlan *plan, struct error *error)
{
    char *ids[MAX_JOB_DATASETS];
    size_t count = job_plan_datasets(plan, ids);
    for (size_t i = 0; i < count; i++) {
        struct dataset_name name;
        if (!dataset_name_check(&name, call->caller.user->number, ids[i], error))
            return false;
        if (!datasets_have(&call->server->datasets, name))
            return FAIL(error, ERROR_NOT_FOUND,
                        "Upload it: the daemon may have deleted it for room.",
                        "There is no data set %s", ids[i]);
    }
    return true;
}

/* The quota is asked last: until the record is stored, the job's own data sets could give way. */
static bool enter_job(struct call *call, const Recurd__V1__SubmitJobRequest *request,
                      struct error *error)
{
    struct submission *submission = call->state;
    struct server *server = call->server;
    double now = wall_clock_seconds();
    struct job_record record = {.id = submission->id,
                                .owner = call->caller.user,
                                .epochs = request->plan->epochs,
                                .epoch_steps = pass_steps(request->plan->training, 0),
                                .submitted_at = now,
                                .changed_at = now,
                                .state = JOB(QUEUED),
                                .saved = {.epoch = request->plan->initial_epoch, .loss = NAN}};
    text_copy(record.name, sizeof record.name, request->name);
    text_copy(record.fingerprint, sizeof record.fingerprint, request->fingerprint);
    struct stat first = {0};
    stat(checkpoint_path(&server->settings.worker, record.id, 0).text, &first);
    if (!check_counts(server, record.owner, error) || !check_datasets(call, request->plan, error) ||
        !record_insert(&server->records, &record, request, error))
        return false;
    if (!quotas_admit_disk(&server->leases, &server->datasets, record.owner,
                           CHECKPOINTS_TO_COME * (uint64_t)first.st_size, "The job", error) ||
        !queue_add(&server->jobs, &record, error)) {
        record_delete(&server->records, &record, &(struct error){0});
        return false;
    }
    job_log(&record, "A job was submitted.");
    respond(call, &record, false);
    return true;
}

/* A client that has gone meanwhile will submit again, and need not find a job. */
static void copied(void *owner, const struct error *failure, const uint8_t *response, size_t bytes)
{
    (void)response, (void)bytes;
    struct call *call = owner;
    const struct submission *submission = call->state;
    struct pool pool = {.limit_bytes = UNPACKED_CALL_BYTES};
    struct error error = failure ? *failure : (struct error){0};
    const Recurd__V1__SubmitJobRequest *request =
        failure || call->finished ? NULL
                                  : message_unpack(call->method->request_type, submission->packed,
                                                   submission->bytes, &pool, &error);
    if (!request || !attach_or_go_on(call, request, &error) || call_is_answered(call) ||
        !enter_job(call, request, &error)) {
        struct snapshot_path first =
            checkpoint_path(&call->server->settings.worker, submission->id, 0);
        unlink(first.text);
        state_remove_partial(first);
        if (!call_is_answered(call))
            call_finish(call, &error);
    }
    tmpfs_recount(&call->server->tmpfs);
    pool_clear(&pool);
    worker_call_end(call);
}

static bool submit_job(struct call *call, const void *message, struct error *error)
{
    struct submission *submission = call->state;
    const Recurd__V1__SubmitJobRequest *request = message;
    struct server *server = call->server;
    if (!check_request(request, error) || !attach_or_go_on(call, request, error))
        return false;
    if (call_is_answered(call))
        return true;
    if (!check_counts(server, call->caller.user, error) ||
        !check_datasets(call, request->plan, error))
        return false;
    submission->packed = malloc(call->calls->message_bytes);
    if (!submission->packed)
        return FAIL_OUT_OF_MEMORY(error);
    submission->bytes = call->calls->message_bytes;
    memcpy(submission->packed, call->calls->message, submission->bytes);
    if (!workspace_id_draw(&submission->id, call->caller.user, error))
        return false;
    struct lease *lease =
        place_named_workspace(&server->devices, &call->caller, request->workspace_id, error);
    struct packet copy = {PACKET_COPY_WORKSPACE, .payload_bytes = sizeof submission->id};
    submission->request.on_end = copied;
    return lease && worker_call_start(call, lease, copy, &submission->id, error);
}

static void free_submission(struct call *call)
{
    struct submission *submission = call->state;
    free(submission->packed);
}

const struct method submit_methods[] = {
    {RECURD_METHOD("SubmitJob"), REQUEST_TYPE(submit_job), submit_job,
     .state_bytes = sizeof(struct submission), .cancelled = worker_call_cancelled,
     .destroy = free_submission},
    {0},
};
