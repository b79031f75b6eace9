/* WatchJob. */
#include "server/jobs/labels.h"
#include "server/rpc/history.h"

#define EPOCHS_FIELD 3

/* The plan is given for the first response. */
static bool send_update(struct call *call, const Recurd__V1__JobPlan *plan, struct error *error)
{
    struct watch *watch = call->state;
    struct server *server = call->server;
    struct job_record record = {.number = watch->number};
    if (!queue_find(&server->jobs, record.number) &&
        !record_read(&server->records, record.number, &record, error))
        return false;
    struct job_message described;
    char *names[2 * MAX_PASS_SCORES];
    Recurd__V1__WatchJobResponse response = RECURD__V1__WATCH_JOB_RESPONSE__INIT;
    response.job = job_describe(&described, &server->jobs, &record);
    response.score_names = names;
    response.n_score_names = plan ? job_plan_score_names(plan, names) : 0;
    struct pool pool = {.limit_bytes = UNPACKED_CALL_BYTES};
    bool ok = !plan || job_labels_read(&server->database, record.number, &pool,
                                       &response.job->labels, error);
    size_t bytes = recurd__v1__watch_job_response__pack(&response, call->calls->message);
    pool_clear(&pool);
    if (!ok ||
        !job_append_history(
            call,
            "SELECT epoch, record FROM job_epochs WHERE job = ? AND epoch >= ? ORDER BY epoch",
            EPOCHS_FIELD, &bytes, error))
        return false;
    watch->seen = job_version(&server->jobs, record.number);
    call_send(call, call->calls->message, bytes);
    if (!watch->has_more && (!watch->follows || job_is_over(response.job->state)))
        call_finish(call, NULL);
    return true;
}

static bool send_update_if_any(struct call *call, struct error *error)
{
    struct watch *watch = call->state;
    bool has_update =
        watch->has_more || watch->seen != job_version(&call->server->jobs, watch->number);
    return call->outgoing || !has_update || send_update(call, NULL, error);
}

static bool watch_job(struct call *call, const void *message, struct error *error)
{
    struct watch *watch = call->state;
    const Recurd__V1__WatchJobRequest *request = message;
    struct job_record record;
    watch->next_key = request->first_epoch;
    watch->follows = request->follow;
    call->stays_open = true;
    if (!job_find_named(call, request->job, &record, error))
        return false;
    watch->number = record.number;
    return job_send_with_plan(call, send_update, error);
}

const struct method watch_methods[] = {
    {RECURD_METHOD("WatchJob"), REQUEST_TYPE(watch_job), watch_job, .is_reserved = true,
     .state_bytes = sizeof(struct watch), .sent = job_go_on_replaying,
     .server_stopping = call_end_for_shutdown, .poll = send_update_if_any},
    {0},
};
