#include "server/transport/fair_calls.h"

/* How long a user who holds nothing waits before taking a turn, and how long a turn is at least. */
#define TURN_AFTER_MILLISECONDS 1000
#define TURN_MILLISECONDS 2000
/* Then a client that does not read what its preempted call has sent holds up no other preemption.
 */
#define LEAVING_MILLISECONDS 500
/* Longer than a client waits before it tries again. */
#define WANTING_MILLISECONDS 3000

static bool is_admitted(const struct call *call, enum share share)
{
    return call->charged_bytes > 0 && call_share(call) == share;
}

static void count_calls(struct calls *calls, enum share share)
{
    for (struct call *call = calls->first; call; call = call->next)
        if (call->caller.user)
            call->caller.user->calls = 0;
    for (struct call *call = calls->first; call; call = call->next)
        if (call->caller.user)
            call->caller.user->calls += is_admitted(call, share) && !call->preempted_at;
}

/* Calls that need no user come after those of a user who holds none. */
static uint32_t held_by_user_of(const struct call *call)
{
    return call->caller.user ? call->caller.user->calls : 1;
}

struct call *fair_next_call(struct calls *calls, enum share share)
{
    struct call *next = NULL;
    bool is_counted = false;
    for (struct call *call = calls->waiting; call; call = call->next_waiting) {
        if (call->finished || call->method->is_reserved || call_share(call) != share)
            continue;
        if (next && !is_counted)
            count_calls(calls, share);
        is_counted = next != NULL;
        if (!next || held_by_user_of(call) < held_by_user_of(next))
            next = call;
    }
    return next;
}

static void preempt(struct call *call)
{
    struct error reason;
    error_set(&reason, ERROR_ABORTED, "Make the call again.",
              "The call gave way to another user's work");
    reason.fits_later = true;
    call->preempted_at = call_now(call);
    if (call->method->preempt && call->is_with_worker)
        call->method->preempt(call);
    else
        call_interrupt(call, &reason);
}

/* An upload has to start again, and a stream that waits for memory loses no time. */
static int cost_of_preempting(const struct call *call)
{
    return call->restarts_if_preempted ? 2 : call->waits_for_memory ? 0 : 1;
}

static bool gives_way_sooner(const struct call *call, const struct call *other)
{
    if (held_by_user_of(call) != held_by_user_of(other))
        return held_by_user_of(call) > held_by_user_of(other);
    if (cost_of_preempting(call) != cost_of_preempting(other))
        return cost_of_preempting(call) < cost_of_preempting(other);
    return call->restarts_if_preempted ? call->admitted_at > other->admitted_at
                                       : call->admitted_at < other->admitted_at;
}

static void preempt_for(const struct call *waiting, enum share share)
{
    struct calls *calls = waiting->calls;
    uint64_t now = uv_now(calls->loop);
    struct call *chosen = NULL;
    count_calls(calls, share);
    for (struct call *call = calls->first; call; call = call->next) {
        if (!is_admitted(call, share) || call->caller.user == waiting->caller.user)
            continue;
        if (call->preempted_at && now - call->preempted_at < LEAVING_MILLISECONDS)
            return;
        /* Any other call ends soon by itself. */
        bool lasts = share == SHARE_STREAMS || call->stays_open;
        if (lasts && !call->finished && !call->preempted_at &&
            (!chosen || gives_way_sooner(call, chosen)))
            chosen = call;
    }
    if (!chosen)
        return;
    bool takes_turn = held_by_user_of(waiting) == 0 && !chosen->restarts_if_preempted &&
                      now - waiting->active_at >= TURN_AFTER_MILLISECONDS &&
                      now - chosen->admitted_at >= TURN_MILLISECONDS;
    if (takes_turn || held_by_user_of(chosen) >= held_by_user_of(waiting) + 2)
        preempt(chosen);
}

void fair_preempt_calls(struct calls *calls)
{
    for (enum share share = SHARE_CALLS; share <= SHARE_STREAMS; share++) {
        const struct call *waiting = fair_next_call(calls, share);
        if (waiting && !budget_is_short(calls->budget))
            preempt_for(waiting, share);
    }
}

static bool is_regular(const struct connection *connection)
{
    return connection->user && connection->limits.share == SHARE_CONNECTIONS &&
           !connection->is_evicted;
}

static void count_connections(struct calls *calls, struct user *asking)
{
    const struct connections *connections = calls->connections;
    asking->connections = 0;
    if (connections->wanting)
        connections->wanting->connections = 0;
    for (const struct connection *at = connections->first; at; at = at->next)
        if (at->user)
            at->user->connections = 0;
    for (const struct connection *at = connections->first; at; at = at->next)
        if (is_regular(at))
            at->user->connections++;
}

/* Of the user who has most, the one whose calls are fewest. */
static struct connection *connection_to_evict(const struct calls *calls, const struct user *asking)
{
    struct connection *chosen = NULL;
    int fewest = 0;
    for (struct connection *at = calls->connections->first; at; at = at->next) {
        if (!is_regular(at) || at->user->connections < asking->connections + 2)
            continue;
        int admitted = 0;
        for (const struct call *call = calls->first; call; call = call->next)
            admitted +=
                call->connection == at && call->charged_bytes > 0 ? 1 + !call->stays_open : 0;
        if (!chosen || at->user->connections > chosen->user->connections ||
            (at->user->connections == chosen->user->connections && admitted < fewest)) {
            chosen = at;
            fewest = admitted;
        }
    }
    return chosen;
}

static void evict(struct calls *calls, struct connection *connection)
{
    for (struct call *call = calls->first; call; call = call->next) {
        bool lasts = call->is_waiting || call->stays_open ||
                     (call->charged_bytes > 0 && call->method->stream_bytes);
        if (call->connection == connection && lasts && !call->finished)
            preempt(call);
    }
    connection_evict(connection);
}

/* Who is at the other end of a connection is known only from its calls. So none can be kept
 * for a user: instead it is taken away again from those who have too many, while that user wants
 * one. */
void fair_note_call(struct call *call)
{
    struct calls *calls = call->calls;
    struct connections *connections = calls->connections;
    struct connection *connection = call->connection;
    struct user *user = call->caller.user;
    uint64_t now = uv_now(calls->loop);
    if (!user || budget_is_short(calls->budget))
        return;
    bool is_new = connection->user != user;
    connection->user = user;
    if (now - connections->wanted_at >= WANTING_MILLISECONDS)
        connections->wanting = NULL;
    bool is_turned_away = connection->limits.share == SHARE_OVERFLOW && !call->method->is_reserved;
    if (!is_turned_away && !(is_new && connections->wanting))
        return;
    count_connections(calls, user);
    if (!is_turned_away) {
        if (is_regular(connection) && user->connections >= connections->wanting->connections + 2 &&
            share_free_bytes(calls->budget, SHARE_CONNECTIONS) <
                connection_bytes(connection->limits))
            connection_evict(connection);
        return;
    }
    if (!connections->wanting || user->connections <= connections->wanting->connections) {
        connections->wanting = user;
        connections->wanted_at = now;
    }
    struct connection *chosen = connection_to_evict(calls, user);
    if (chosen &&
        share_free_bytes(calls->budget, SHARE_CONNECTIONS) < connection_bytes(chosen->limits))
        evict(calls, chosen);
}
