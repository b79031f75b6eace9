#include "server/rpc/history.h"

#include <string.h>

bool job_append_history(struct call *call, const char *sql, uint8_t field, size_t *bytes,
                        struct error *error)
{
    struct watch *watch = call->state;
    uint8_t *to = call->calls->message;
    struct query query =
        database_query(&call->server->database, sql,
                       SQL_VALUES(SQL_INTEGER(watch->number), SQL_INTEGER(watch->next_key)));
    size_t start = *bytes;
    while ((watch->has_more = query_next(&query)) && *bytes - start < JOB_PAGE_BYTES) {
        size_t length;
        const uint8_t *record = query_bytes(&query, 1, &length);
        length = LESSER(length, JOB_PAGE_BYTES);
        /* Two bytes of a varint hold any such length. */
        uint8_t header[] = {(uint8_t)(field << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED),
                            (uint8_t)(length | 0x80), (uint8_t)(length >> 7)};
        memcpy(to + *bytes, header, sizeof header);
        memcpy(to + *bytes + sizeof header, record, length);
        *bytes += sizeof header + length;
        watch->next_key = query_integer(&query, 0) + 1;
    }
    return query_end(&query, error);
}

/* Otherwise it waits to be polled, so a job with short epochs sends few messages. */
void job_go_on_replaying(struct call *call)
{
    struct watch *watch = call->state;
    if (watch->has_more || !queue_find(&call->server->jobs, watch->number))
        call_poll(call);
}

bool job_send_with_plan(struct call *call,
                        bool (*send)(struct call *call, const Recurd__V1__JobPlan *plan,
                                     struct error *error),
                        struct error *error)
{
    struct watch *watch = call->state;
    struct pool pool = {.limit_bytes = UNPACKED_CALL_BYTES};
    const Recurd__V1__JobPlan *plan =
        record_unpack_plan(&call->server->records, watch->number, &pool, error);
    bool ok = plan && send(call, plan, error);
    pool_clear(&pool);
    return ok;
}
