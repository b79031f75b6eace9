#include "server/workers/parking.h"

#include "base/log.h"

/* After a failure to park one that nobody is using. */
#define RETRY_MILLISECONDS 10000
#define PARKED_FOR_ROOM 32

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
static bool ask_to_leave(struct leases *leases, struct lease *lease, enum packet_kind kind)
{
    struct error ignored;
    if (lease->is_job || lease->parking.lease)
        return false;
    lease->parked_at = uv_now(leases->loop);
    lease->parking = (struct worker_request){lease, .on_end = parking_ended, .is_unheard = true};
    return supervisor_ask(&lease->parking, lease, (struct packet){.kind = kind}, NULL, &ignored);
}

void lease_park(struct leases *leases, struct lease *lease)
{
    ask_to_leave(leases, lease, PACKET_PARK_WORKSPACE);
}

size_t leases_delete_all_of(struct leases *leases, const struct user *owner, uint32_t *deleted)
{
    size_t held = 0;
    for (struct lease *lease = leases->first, *next; lease; lease = next) {
        next = lease->next;
        if (lease->owner != owner)
            continue;
        held++;
        bool counts = !is_instance(lease->id.text);
        *deleted += ask_to_leave(leases, lease, PACKET_DELETE_WORKSPACE) && counts;
    }
    return held;
}

void leases_park_lapsed(struct leases *leases)
{
    leases_discount_downtime(leases);
    for (struct lease *lease = leases->first, *next; lease; lease = next) {
        next = lease->next;
        uint64_t unused_for = uv_now(leases->loop) - lease->renewed_at;
        if (unused_for < leases->settings->lease_milliseconds)
            continue;
        lease->has_lapsed = true;
        lease_park(leases, lease);
    }
}

static bool may_try_parking(const struct leases *leases, const struct lease *lease,
                            uint64_t retry_milliseconds)
{
    return lease->parked_at == 0 || uv_now(leases->loop) - lease->parked_at >= retry_milliseconds;
}

void leases_park_unused(struct leases *leases)
{
    for (struct lease *lease = leases->first, *next; lease; lease = next) {
        next = lease->next;
        if (lease->requests == 0 && may_try_parking(leases, lease, RETRY_MILLISECONDS))
            lease_park(leases, lease);
    }
}

size_t leases_park_idle(struct supervisor *supervisor, uint64_t retry_milliseconds)
{
    struct leases *leases = supervisor->context->leases;
    size_t held = 0;
    for (struct lease *lease = leases->first, *next; lease; lease = next) {
        next = lease->next;
        if (lease->supervisor != supervisor)
            continue;
        held++;
        if (may_try_parking(leases, lease, retry_milliseconds))
            lease_park(leases, lease);
    }
    return held;
}

bool leases_make_room_for(struct leases *leases, const struct user *owner)
{
    for (size_t i = 0; i < leases->users->count; i++)
        leases->users->users[i].workspaces = 0;
    const struct user *heaviest = owner;
    for (struct lease *lease = leases->first; lease; lease = lease->next)
        if (++lease->owner->workspaces > heaviest->workspaces)
            heaviest = lease->owner;
    if (heaviest->workspaces <= owner->workspaces)
        return false;
    uint32_t idle = 0;
    for (const struct lease *lease = leases->first; lease; lease = lease->next)
        idle += lease->owner == heaviest && lease->requests == 0;
    /* The oldest come last. */
    for (struct lease *lease = leases->first, *next; lease; lease = next) {
        next = lease->next;
        if (lease->owner == heaviest && lease->requests == 0 && idle-- <= PARKED_FOR_ROOM)
            lease_park(leases, lease);
    }
    return true;
}
