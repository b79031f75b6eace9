#include "base/log.h"
#include "base/random.h"
#include "server/server.h"
#include "server/workers/downtime.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* After a failure to park one that nobody is using. */
#define RETRY_MILLISECONDS 10000
#define PARKED_FOR_ROOM 32

struct lease *lease_find(struct server *server, struct workspace_id id)
{
    struct lease *lease = server->leases;
    while (lease && strcmp(lease->id.text, id.text) != 0)
        lease = lease->next;
    return lease;
}

void lease_renew(struct server *server, struct lease *lease)
{
    lease->renewed_at = uv_now(&server->loop);
}

/* An errand that the worker had not yet seen may change it. */
void lease_note_saved(struct server *server, struct workspace_id id)
{
    struct lease *lease = lease_find(server, id);
    if (lease)
        lease->is_saved = lease->requests == 0;
}

static void park(struct server *server, struct lease *lease);

/* Parks some idle ones of the user who has most, if that is more than `owner` has. */
static bool make_room_for(struct server *server, const struct user *owner)
{
    for (size_t i = 0; i < server->users.count; i++)
        server->users.users[i].workspaces = 0;
    const struct user *heaviest = owner;
    for (struct lease *lease = server->leases; lease; lease = lease->next)
        if (++lease->owner->workspaces > heaviest->workspaces)
            heaviest = lease->owner;
    if (heaviest->workspaces <= owner->workspaces)
        return false;
    uint32_t idle = 0;
    for (const struct lease *lease = server->leases; lease; lease = lease->next)
        idle += lease->owner == heaviest && lease->requests == 0;
    /* The oldest come last. */
    for (struct lease *lease = server->leases, *next; lease; lease = next) {
        next = lease->next;
        if (lease->owner == heaviest && lease->requests == 0 && idle-- <= PARKED_FOR_ROOM)
            park(server, lease);
    }
    return true;
}

struct lease *lease_add(struct server *server, struct user *owner, struct workspace_id id,
                        struct error *error)
{
    if (server->lease_count == MAX_WORKSPACES) {
        bool makes_room = make_room_for(server, owner);
        error_set(error, ERROR_EXHAUSTED,
                  makes_room ? "Try again: another user's are being parked."
                             : "Drop models that you no longer need.",
                  "The daemon has %d workspaces in memory, which is the limit", MAX_WORKSPACES);
        error->fits_later = makes_room;
        return NULL;
    }
    struct lease *lease = malloc(sizeof *lease);
    if (!lease) {
        (void)FAIL_OUT_OF_MEMORY(error);
        return NULL;
    }
    *lease = (struct lease){.id = id,
                            .number = ++server->last_lease,
                            .owner = owner,
                            .supervisor = devices_place(server),
                            .renewed_at = uv_now(&server->loop),
                            .next = server->leases};
    server->leases = lease;
    server->lease_count++;
    return lease;
}

static void remove_lease(struct server *server, struct lease *lease)
{
    struct lease **link = &server->leases;
    while (*link != lease)
        link = &(*link)->next;
    *link = lease->next;
    server->lease_count--;
    state_touch(&server->state, lease->id);
    if (lease->has_lapsed)
        state_backdate(&server->state, lease->id,
                       (double)server->settings.lease_milliseconds / 1000);
    free(lease->run);
    free(lease);
    tmpfs_recount(server);
}

void lease_end_if_over(struct server *server, struct lease *lease)
{
    if (lease->requests == 0 && account_host_bytes(&lease->account) == 0 &&
        account_device_bytes(&lease->account) == 0)
        remove_lease(server, lease);
}

void lease_end_request(struct server *server, struct lease *lease)
{
    lease->requests--;
    lease_end_if_over(server, lease);
}

bool workspace_id_draw(struct workspace_id *id, const struct user *owner, struct error *error)
{
    *id = owner_id(owner->number);
    return random_digits(id->text + OWNER_DIGITS, WORKSPACE_ID_DIGITS - OWNER_DIGITS, error);
}

struct lease *lease_create(struct server *server, struct user *owner, struct error *error)
{
    struct workspace_id id;
    return workspace_id_draw(&id, owner, error) ? lease_add(server, owner, id, error) : NULL;
}

bool lease_look_up(struct server *server, const struct caller *caller, const char *text,
                   struct workspace_id *id, struct lease **lease, struct error *error)
{
    bool may_exist = workspace_id_parse(id, text, "") && caller_may_touch(caller, owner_of(text));
    *lease = may_exist ? lease_find(server, *id) : NULL;
    if (*lease && (*lease)->is_job)
        *lease = NULL;
    if (*lease) {
        lease_renew(server, *lease);
        (*lease)->has_lapsed = false;
    }
    return *lease || (may_exist && state_touch(&server->state, *id)) ||
           FAIL(error, ERROR_NOT_FOUND,
                "It was deleted, outlived --retention, gave way in a full disk quota, or was lost "
                "before any snapshot. Build the model again.",
                "The daemon has no workspace \"%.40s\"", text);
}

struct lease *lease_take(struct server *server, const struct caller *caller, const char *id_text,
                         struct error *error)
{
    struct workspace_id id;
    struct lease *lease;
    if (!lease_look_up(server, caller, id_text, &id, &lease, error) ||
        (!lease && state_take_loss(&server->state, id, error)))
        return NULL;
    return lease ? lease : lease_add(server, caller_find_owner(server, caller, id.text), id, error);
}

/* A workspace that cannot be written stays in memory, and is tried again a lease later. */
static void parking_ended(void *owner, const struct error *error, const uint8_t *response,
                          size_t bytes)
{
    (void)response, (void)bytes;
    if (!error)
        return;
    log_error(LOG_ERROR, error);
    ((struct lease *)owner)->supervisor->parking_failure = *error;
}

/* With PACKET_PARK_WORKSPACE or PACKET_DELETE_WORKSPACE. The lease may be freed. */
static bool ask_to_leave(struct server *server, struct lease *lease, enum packet_kind kind)
{
    struct error ignored;
    if (lease->is_job || lease->parking.lease)
        return false;
    lease->parked_at = uv_now(&server->loop);
    lease->parking = (struct worker_request){lease, .on_end = parking_ended, .is_unheard = true};
    return supervisor_ask(&lease->parking, lease, (struct packet){.kind = kind}, NULL, &ignored);
}

static void park(struct server *server, struct lease *lease)
{
    ask_to_leave(server, lease, PACKET_PARK_WORKSPACE);
}

size_t leases_delete_all_of(struct server *server, const struct user *owner, uint32_t *deleted)
{
    size_t held = 0;
    for (struct lease *lease = server->leases, *next; lease; lease = next) {
        next = lease->next;
        if (lease->owner != owner)
            continue;
        held++;
        *deleted += ask_to_leave(server, lease, PACKET_DELETE_WORKSPACE);
    }
    return held;
}

void leases_park_lapsed(struct server *server)
{
    downtime_discount(server);
    for (struct lease *lease = server->leases, *next; lease; lease = next) {
        next = lease->next;
        uint64_t unused_for = uv_now(&server->loop) - lease->renewed_at;
        if (unused_for < server->settings.lease_milliseconds)
            continue;
        lease->has_lapsed = true;
        park(server, lease);
    }
}

static bool may_try_parking(const struct server *server, const struct lease *lease,
                            uint64_t timeout)
{
    return lease->parked_at == 0 || uv_now(&server->loop) - lease->parked_at >= timeout;
}

void leases_park_unused(struct server *server)
{
    for (struct lease *lease = server->leases, *next; lease; lease = next) {
        next = lease->next;
        if (lease->requests == 0 && may_try_parking(server, lease, RETRY_MILLISECONDS))
            park(server, lease);
    }
}

size_t leases_park_idle(struct supervisor *supervisor, uint64_t timeout)
{
    struct server *server = supervisor->server;
    size_t held = 0;
    for (struct lease *lease = server->leases, *next; lease; lease = next) {
        next = lease->next;
        if (lease->supervisor != supervisor)
            continue;
        held++;
        if (may_try_parking(server, lease, timeout))
            park(server, lease);
    }
    return held;
}

/* A snapshot's age counts from the last time that its workspace was in use, even after a crash. */
void leases_expire_snapshots(struct server *server)
{
    for (const struct lease *lease = server->leases; lease; lease = lease->next)
        state_touch(&server->state, lease->id);
    state_expire(&server->state);
    reserve_refill(&server->database.reserve);
    datasets_expire(&server->datasets);
    tmpfs_recount(server);
}

struct error lease_explain_loss(const struct lease *lease, const struct error *cause)
{
    struct error loss = *cause;
    if (cause->code != ERROR_ABORTED || lease->is_job)
        return loss;
    if (lease->has_snapshot)
        error_set(&loss, ERROR_ABORTED, cause->hint,
                  "%.430s; the workspace is back at its snapshot of training step %" PRIu64,
                  cause->statement, lease->snapshot_step);
    else if (state_touch(&lease->supervisor->server->state, lease->id))
        error_set(&loss, ERROR_ABORTED, cause->hint, "%.430s; the workspace is as it was parked",
                  cause->statement);
    else
        error_set(&loss, ERROR_ABORTED, cause->hint,
                  "%.430s; the workspace had no snapshot yet, and is gone", cause->statement);
    return loss;
}

static bool has_listener(const struct lease *lease)
{
    for (const struct worker_request *worker_request = lease->supervisor->requests; worker_request;
         worker_request = worker_request->next)
        if (worker_request->lease == lease && !worker_request->is_unheard)
            return true;
    return false;
}

void leases_lose_worker(struct supervisor *supervisor, const struct error *cause)
{
    struct server *server = supervisor->server;
    for (struct lease *lease = server->leases, *next; lease; lease = next) {
        next = lease->next;
        if (lease->supervisor != supervisor)
            continue;
        state_remove_partial(snapshot_path(&server->settings.worker, lease->id));
        struct error loss = lease_explain_loss(lease, cause);
        if (account_host_bytes(&lease->account) > 0 && !lease->is_saved && !has_listener(lease))
            state_note_loss(&server->state, lease->id, &loss);
        ledger_release_all(&supervisor->ledger, &lease->account);
        lease_end_if_over(server, lease);
    }
}
