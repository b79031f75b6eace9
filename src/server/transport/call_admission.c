#include "server/server.h"
#include "server/transport/fair_calls.h"

/* Then the client is told why, and tries again. */
#define MAX_WAIT_MILLISECONDS 5000
/* How long a client may keep a call from moving while others wait. Otherwise it has a lease. */
#define CONTENDED_STALL_MILLISECONDS 5000
#define MIN_STALL_MILLISECONDS 2000
#define EXTRA_SHARE_OF_FREE 8
/* A request, and its copy on the way to a worker; or a response, likewise. */
#define CALL_BYTES (2 * MAX_MESSAGE_BYTES)

static const char busy_hint[] = "Try again soon, or give the daemon more with --host-memory.";

static bool take_room(struct call *call)
{
    struct server *server = call->server;
    if (call->method->is_reserved) {
        call->holds_reserved = !call->connection->receives_reserved;
        call->connection->receives_reserved = true;
        return call->holds_reserved;
    }
    uint64_t bytes = CALL_BYTES + call->method->stream_bytes;
    if (server->budget.shortage.code != ERROR_NONE || !share_take(server, call_share(call), bytes))
        return false;
    call->charged_bytes = bytes;
    call->admitted_at = uv_now(&server->loop);
    return true;
}

static void leave_queue(struct call *call)
{
    struct call **link = &call->server->waiting;
    while (*link != call)
        link = &(*link)->next_waiting;
    *link = call->next_waiting;
    call->is_waiting = false;
    call->active_at = uv_now(&call->server->loop);
    if (!call->finished)
        call_receive(call);
}

/* A call that has ended while it waited just leaves the queue. */
static void admit_those_waiting(struct server *server)
{
    for (struct call *call = server->waiting, *next; call; call = next) {
        next = call->next_waiting;
        if (call->finished || (call->method->is_reserved && take_room(call)))
            leave_queue(call);
    }
    for (enum share share = SHARE_CALLS; server->waiting && share <= SHARE_STREAMS; share++)
        for (struct call *call; (call = fair_next_call(server, share)) && take_room(call);)
            leave_queue(call);
}

static void explain_wait(const struct call *call, struct error *error)
{
    const struct server *server = call->server;
    struct short_text budget = text_bytes(server->ledger.host_limit);
    if (server->budget.shortage.code != ERROR_NONE)
        *error = server->budget.shortage;
    else if (call->connection->limits.share == SHARE_OVERFLOW || call->connection->is_evicted)
        (void)FAIL_FOR_NOW(error, busy_hint,
                           "The daemon has as many connections as its budget of %s allows",
                           budget.text);
    else
        (void)FAIL_FOR_NOW(error, busy_hint,
                           "The daemon is serving as many %s as its budget of %s allows",
                           call->method->stream_bytes ? "streams" : "calls", budget.text);
}

void admission_enter(struct call *call)
{
    const struct connection *connection = call->connection;
    fair_note_call(call);
    bool in_overflow = (connection->limits.share == SHARE_OVERFLOW || connection->is_evicted) &&
                       !call->method->is_reserved;
    /* gRPC does not count a cancelled call, but a worker may still have it. */
    bool is_one_too_many = in_overflow || connection->calls > 2 * connection->limits.max_calls;
    struct error error;
    if (is_one_too_many)
        explain_wait(call, &error);
    if (is_one_too_many || (call->method->stream_bytes &&
                            !quotas_admit_stream(call->server, call->caller.user, &error))) {
        call_finish(call, &error);
        return;
    }
    struct call **end = &call->server->waiting;
    while (*end)
        end = &(*end)->next_waiting;
    *end = call;
    call->is_waiting = true;
    admit_those_waiting(call->server);
}

void admission_leave(struct call *call)
{
    if (call->holds_reserved)
        call->connection->receives_reserved = false;
    if (call->charged_bytes > 0)
        share_give_back(call->server, call_share(call), call->charged_bytes);
    call->holds_reserved = false;
    call->charged_bytes = 0;
    admit_those_waiting(call->server);
}

uint32_t admission_take_extra(struct call *call, size_t unit_bytes, uint32_t most)
{
    uint64_t spare = share_free_bytes(call->server, SHARE_STREAMS) / EXTRA_SHARE_OF_FREE;
    uint32_t units = (uint32_t)LESSER(spare / unit_bytes, most);
    share_take(call->server, SHARE_STREAMS, units * unit_bytes);
    call->charged_bytes += units * unit_bytes;
    return units;
}

/* Whether only its client can move the call on. A stream that is open on a worker may be silent for
 * as long as its lease is renewed, but it must read what it is sent. */
static bool waits_for_client(const struct call *call, bool contended)
{
    if (call->outgoing)
        return true;
    const struct connection *connection = call->connection;
    uint64_t age = uv_now(&call->server->loop) - connection->admitted_at;
    if (call->stays_open)
        return connection->limits.share == SHARE_OVERFLOW ||
               (contended && age >= (uint64_t)connection->limits.age_milliseconds);
    return !call->is_waiting && !call->worker_request.lease && !call->is_working;
}

static void end_stalled(struct call *call)
{
    struct error error;
    (void)FAIL_FOR_NOW(&error, "Make the call again.",
                       "The client kept the call from moving for too long");
    /* A status cannot overtake a message that is not being read. */
    if (call->outgoing || call->finished)
        grpc_call_cancel_with_status(call->handle, GRPC_STATUS_ABORTED,
                                     "The client left its results unread for too long.", NULL);
    else
        call_finish(call, &error);
}

void admission_watch(struct server *server)
{
    bool contended = server_is_crowded(server);
    uint64_t timeout = GREATER(server->settings.lease_milliseconds, MIN_STALL_MILLISECONDS);
    if (contended)
        timeout = LESSER(timeout, CONTENDED_STALL_MILLISECONDS);
    for (struct call *call = server->calls; call; call = call->next) {
        uint64_t still_for = uv_now(&server->loop) - call->active_at;
        struct error error;
        if (call->is_waiting && still_for >= MAX_WAIT_MILLISECONDS) {
            explain_wait(call, &error);
            call_finish(call, &error);
        } else if (call->has_arrived && still_for >= timeout && waits_for_client(call, contended) &&
                   (contended || !call->worker_request.lease)) {
            end_stalled(call);
        }
    }
    admit_those_waiting(server);
    fair_preempt_calls(server);
}
