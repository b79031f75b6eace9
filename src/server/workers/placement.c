#include "server/workers/placement.h"

#include "server/workers/parking.h"

static size_t count_streams(const struct supervisor *supervisor)
{
    size_t streams = 0;
    for (const struct worker_request *request = supervisor->requests; request;
         request = request->next)
        streams += request->on_slot_filled || request->lease->is_job;
    return streams;
}

static uint64_t free_bytes(const struct supervisor *supervisor)
{
    uint64_t used = account_device_bytes(&supervisor->ledger.total);
    return supervisor->ledger.device_limit - LESSER(used, supervisor->ledger.device_limit);
}

static struct supervisor *choose_device(struct devices *devices)
{
    struct supervisor *best = devices->items;
    /* An idle worker that is running already is worth more than another GPU's memory. */
    if (!best->is_drained && best->state == WORKER_READY &&
        account_device_bytes(&best->ledger.total) == 0)
        return best;
    for (struct supervisor *at = best + 1; at < devices->items + devices->count; at++) {
        size_t streams = count_streams(at), fewest = count_streams(best);
        if (!at->is_drained && uv_now(devices->context.loop) >= at->avoid_until &&
            (best->is_drained || streams < fewest ||
             (streams == fewest && free_bytes(at) > free_bytes(best))))
            best = at;
    }
    return best;
}

struct lease *place_workspace(struct devices *devices, struct user *owner, struct workspace_id id,
                              struct error *error)
{
    struct leases *leases = devices->context.leases;
    if (leases->count == MAX_WORKSPACES) {
        bool makes_room = leases_make_room_for(leases, owner);
        error_set(error, ERROR_EXHAUSTED,
                  makes_room ? "Try again: another user's are being parked."
                             : "Drop models that you no longer need.",
                  "The daemon has %d workspaces in memory, which is the limit", MAX_WORKSPACES);
        error->fits_later = makes_room;
        return NULL;
    }
    return lease_add(leases, owner, id, choose_device(devices), error);
}

struct lease *place_new_workspace(struct devices *devices, struct user *owner, struct error *error)
{
    struct workspace_id id;
    return workspace_id_draw(&id, owner, error) ? place_workspace(devices, owner, id, error) : NULL;
}

struct lease *place_named_workspace(struct devices *devices, const struct caller *caller,
                                    const char *id_text, struct error *error)
{
    struct leases *leases = devices->context.leases;
    struct workspace_id id;
    struct lease *lease;
    if (!lease_look_up(leases, caller, id_text, &id, &lease, error) ||
        (!lease && state_take_loss(leases->state, id, error)))
        return NULL;
    return lease ? lease
                 : place_workspace(devices, caller_find_owner(caller, leases->users, id.text), id,
                                   error);
}
