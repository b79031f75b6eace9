/* WatchJob. It reads the history from the database at its client's pace, so no job waits for it. */
#include "server/rpc/jobs.h"

#include <string.h>

#define EPOCHS_FIELD 3

bool job_append_history(struct call *call, const char *sql, uint8_t field, size_t *bytes,
                        struct error *error)
{
    uint8_t *to = call->server->message;
    struct query query =
        database_query(&call->server->database, sql,
                       SQL_VALUES(SQL_INTEGER(call->job.number), SQL_INTEGER(call->job.next_key)));
    size_t start = *bytes;
    while ((call->job.has_more = query_next(&query)) && *bytes - start < JOB_PAGE_BYTES) {
        size_t length;
        const uint8_t *record = query_bytes(&query, 1, &length);
        length = LESSER(length, JOB_PAGE_BYTES);
        /* Two bytes of a varint hold any such length. */
        uint8_t header[] = {(uint8_t)(field << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED),
                            (uint8_t)(length | 0x80), (uint8_t)(length >> 7)};
        memcpy(to + *bytes, header, sizeof header);
        memcpy(to + *bytes + sizeof header, record, length);
        *bytes += sizeof header + length;
        call->job.next_key = query_integer(&query, 0) + 1;
    }
    return query_end(&query, error);
}

uint64_t job_version(const struct server *server, int64_t number)
{
    const struct job *live = queue_find(server, number);
    return live ? live->version : server->jobs.records_version;
}

/* The plan is given for the first response. */
static bool send_event(struct call *call, const Recurd__V1__JobPlan *plan, struct error *error)
{
    struct server *server = call->server;
    struct job_record record = {.number = call->job.number};
    if (!queue_find(server, record.number) && !record_read(server, record.number, &record, error))
        return false;
    struct job_message described;
    char *names[2 * MAX_PASS_SCORES];
    Recurd__V1__WatchJobResponse response = RECURD__V1__WATCH_JOB_RESPONSE__INIT;
    response.job = job_describe(&described, server, &record);
    response.score_names = names;
    response.n_score_names = plan ? job_plan_score_names(plan, names) : 0;
    size_t bytes = recurd__v1__watch_job_response__pack(&response, server->message);
    if (!job_append_history(
            call,
            "SELECT epoch, record FROM job_epochs WHERE job = ? AND epoch >= ? ORDER BY epoch",
            EPOCHS_FIELD, &bytes, error))
        return false;
    call->job.seen = job_version(server, record.number);
    call_send(call, server->message, bytes);
    if (!call->job.has_more && (!call->job.follows || job_is_over(response.job->state)))
        call_finish(call, NULL);
    return true;
}

static bool send_event_if_any(struct call *call, struct error *error)
{
    bool has_event =
        call->job.has_more || call->job.seen != job_version(call->server, call->job.number);
    return call->outgoing || !has_event || send_event(call, NULL, error);
}

/* Otherwise it waits to be polled, so a job with short epochs sends few messages. */
void job_go_on_replaying(struct call *call)
{
    if (call->job.has_more || !queue_find(call->server, call->job.number))
        call_poll(call);
}

bool job_send_with_plan(struct call *call,
                        bool (*send)(struct call *call, const Recurd__V1__JobPlan *plan,
                                     struct error *error),
                        struct error *error)
{
    struct server *server = call->server;
    size_t bytes;
    if (!record_read_plan(server, call->job.number, server->message, &bytes, error))
        return false;
    struct pool pool = {.limit_bytes = UNPACKED_CALL_BYTES};
    const Recurd__V1__JobPlan *plan =
        message_unpack(&recurd__v1__job_plan__descriptor, server->message, bytes, &pool, error);
    bool ok = plan && job_plan_check(plan, error) && send(call, plan, error);
    pool_clear(&pool);
    return ok;
}

static bool watch_job(struct call *call, const void *message, struct error *error)
{
    const Recurd__V1__WatchJobRequest *request = message;
    struct job_record record;
    call->job.next_key = request->first_epoch;
    call->job.follows = request->follow;
    call->stays_open = true;
    return job_find_named(call, request->job, &record, error) &&
           job_send_with_plan(call, send_event, error);
}

const struct method watch_methods[] = {
    {RECURD_METHOD("WatchJob"), REQUEST_TYPE(watch_job), watch_job, .is_reserved = true,
     .sent = job_go_on_replaying, .server_stopping = call_end_for_shutdown,
     .poll = send_event_if_any},
    {0},
};
