#include "server/transport/call_admission.h"

#include "server/transport/fair_calls.h"

#include <inttypes.h>

/* Then the client is told why, and tries again. */
#define MAX_WAIT_MILLISECONDS 5000
/* How long a client may keep a call from moving while others wait. Otherwise it has a lease. */
#define CONTENDED_STALL_MILLISECONDS 5000
#define MIN_STALL_MILLISECONDS 2000
/* After a connection has been turned away. */
#define CONTENDED_MILLISECONDS 2000
#define EXTRA_SHARE_OF_FREE 8
/* A request, and its copy on the way to a worker; or a response, likewise. */
#define CALL_BYTES (2 * MAX_MESSAGE_BYTES)

static const char busy_hint[] = "Try again soon, or give the daemon more with --host-memory.";

static bool take_room(struct call *call)
{
    struct calls *calls = call->calls;
    if (call->method->is_reserved) {
        call->holds_reserved = !call->connection->receives_reserved;
        call->connection->receives_reserved = true;
        return call->holds_reserved;
    }
    uint64_t bytes = CALL_BYTES + call->method->stream_bytes;
    if (budget_is_short(calls->budget) || !share_take(calls->budget, call_share(call), bytes))
        return false;
    call->charged_bytes = bytes;
    call->admitted_at = uv_now(calls->loop);
    return true;
}

static void leave_queue(struct call *call)
{
    struct call **link = &call->calls->waiting;
    while (*link != call)
        link = &(*link)->next_waiting;
    *link = call->next_waiting;
    call->is_waiting = false;
    call->active_at = call_now(call);
    if (!call->finished)
        call_receive(call);
}

/* A call that has ended while it waited just leaves the queue. */
void admission_admit_waiting(struct calls *calls)
{
    for (struct call *call = calls->waiting, *next; call; call = next) {
        next = call->next_waiting;
        if (call->finished || (call->method->is_reserved && take_room(call)))
            leave_queue(call);
    }
    for (enum share share = SHARE_CALLS; calls->waiting && share <= SHARE_STREAMS; share++)
        for (struct call *call; (call = fair_next_call(calls, share)) && take_room(call);)
            leave_queue(call);
}

static void explain_wait(const struct call *call, struct error *error)
{
    const struct calls *calls = call->calls;
    struct short_text budget = text_bytes(calls->budget->ledger.host_limit);
    if (budget_is_short(calls->budget))
        *error = calls->budget->shortage;
    else if (call->connection->limits.share == SHARE_OVERFLOW || call->connection->is_evicted)
        (void)FAIL_FOR_NOW(error, busy_hint,
                           "The daemon has as many connections as its budget of %s allows",
                           budget.text);
    else
        (void)FAIL_FOR_NOW(error, busy_hint,
                           "The daemon is serving as many %s as its budget of %s allows",
                           call->method->stream_bytes ? "streams" : "calls", budget.text);
}

uint64_t admission_streams_held(const struct calls *calls, const struct user *user)
{
    uint64_t streams = 0;
    for (const struct call *call = calls->first; call; call = call->next)
        streams += call->caller.user == user && call->method->stream_bytes && !call->finished;
    return streams;
}

/* The stream that asks is among those held. */
static bool is_within_stream_quota(const struct calls *calls, const struct user *user,
                                   struct error *error)
{
    uint64_t quota = quota_of(calls->users, user).streams;
    if (quota == 0 || admission_streams_held(calls, user) <= quota)
        return true;
    (void)FAIL_FOR_NOW(error, "Wait for one to end, or ask an admin to raise --user-streams.",
                       "\"%s\" has %" PRIu64 " streams open, which is the quota", user->name,
                       quota);
    error->is_quota = true;
    return false;
}

static bool has_turned_clients_away(const struct calls *calls)
{
    uint64_t turned_away_at = calls->connections->turned_away_at;
    return turned_away_at && uv_now(calls->loop) - turned_away_at < CONTENDED_MILLISECONDS;
}

/* With the call, half of the streams' room, of its connection's calls and of its user's quota would
 * still be free. */
static bool has_room_to_spare(const struct call *call)
{
    const struct calls *calls = call->calls;
    const struct connection *connection = call->connection;
    uint64_t quota = quota_of(calls->users, call->caller.user).streams;
    uint64_t used =
        calls->budget->share_used[SHARE_STREAMS] + CALL_BYTES + call->method->stream_bytes;
    return !calls->waiting && !budget_is_short(calls->budget) && !has_turned_clients_away(calls) &&
           connection->limits.share == SHARE_CONNECTIONS && !connection->is_evicted &&
           2 * connection->calls <= connection->limits.max_calls &&
           2 * used <= calls->budget->share_limit[SHARE_STREAMS] &&
           (quota == 0 || 2 * admission_streams_held(calls, call->caller.user) <= quota);
}

bool admission_wants_room_of(const struct call *call)
{
    const struct calls *calls = call->calls;
    uint64_t quota = quota_of(calls->users, call->caller.user).streams;
    return admission_is_contended(calls) || budget_is_short(calls->budget) ||
           (quota > 0 && admission_streams_held(calls, call->caller.user) >= quota);
}

static void poll_optional_calls(struct calls *calls)
{
    for (struct call *call = calls->first; call; call = call->next)
        if (call->started && call->method->is_optional)
            call_poll(call);
}

void admission_enter(struct call *call)
{
    const struct connection *connection = call->connection;
    if (call->method->is_optional && !has_room_to_spare(call)) {
        call_respond(call, NULL);
        return;
    }
    fair_note_call(call);
    bool in_overflow = (connection->limits.share == SHARE_OVERFLOW || connection->is_evicted) &&
                       !call->method->is_reserved;
    /* gRPC does not count a cancelled call, but a worker may still have it. */
    bool is_one_too_many = in_overflow || connection->calls > 2 * connection->limits.max_calls;
    struct error error;
    if (is_one_too_many)
        explain_wait(call, &error);
    if (is_one_too_many || (call->method->stream_bytes &&
                            !is_within_stream_quota(call->calls, call->caller.user, &error))) {
        call_finish(call, &error);
        return;
    }
    struct call **end = &call->calls->waiting;
    while (*end)
        end = &(*end)->next_waiting;
    *end = call;
    call->is_waiting = true;
    admission_admit_waiting(call->calls);
    if (call->is_waiting && call->method->stream_bytes)
        poll_optional_calls(call->calls);
}

uint32_t admission_take_extra(struct call *call, size_t unit_bytes, uint32_t most)
{
    uint64_t spare = share_free_bytes(call->calls->budget, SHARE_STREAMS) / EXTRA_SHARE_OF_FREE;
    uint32_t units = (uint32_t)LESSER(spare / unit_bytes, most);
    share_take(call->calls->budget, SHARE_STREAMS, units * unit_bytes);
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
    uint64_t age = call_now(call) - connection->admitted_at;
    if (call->stays_open)
        return connection->limits.share == SHARE_OVERFLOW ||
               (contended && age >= (uint64_t)connection->limits.age_milliseconds);
    return !call->is_waiting && !call->is_with_worker && !call->is_working;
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

bool admission_is_contended(const struct calls *calls)
{
    for (const struct call *call = calls->first; call; call = call->next)
        if (call->waits_for_memory)
            return true;
    return calls->waiting || has_turned_clients_away(calls);
}

uint32_t admission_count_waiting(const struct calls *calls)
{
    uint32_t count = 0;
    for (const struct call *call = calls->waiting; call; call = call->next_waiting)
        count += !call->finished && !call->method->is_reserved;
    return count;
}

void admission_watch(struct calls *calls)
{
    bool contended = admission_is_contended(calls);
    uint64_t timeout = GREATER(calls->users->settings->lease_milliseconds, MIN_STALL_MILLISECONDS);
    if (contended)
        timeout = LESSER(timeout, CONTENDED_STALL_MILLISECONDS);
    for (struct call *call = calls->first; call; call = call->next) {
        uint64_t still_for = uv_now(calls->loop) - call->active_at;
        struct error error;
        if (call->is_waiting && still_for >= MAX_WAIT_MILLISECONDS) {
            explain_wait(call, &error);
            call_finish(call, &error);
        } else if (call->has_arrived && still_for >= timeout && waits_for_client(call, contended) &&
                   (contended || !call->is_with_worker)) {
            end_stalled(call);
        }
    }
    admission_admit_waiting(calls);
    fair_preempt_calls(calls);
}
