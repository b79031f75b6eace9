#include "server/workers/leases.h"

#include "base/random.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* Ticks are at most a quarter of a lease apart, and at most this. */
#define LONGEST_TICK_SECONDS 5.0

struct lease *lease_find(const struct leases *leases, struct workspace_id id)
{
    struct lease *lease = leases->first;
    while (lease && strcmp(lease->id.text, id.text) != 0)
        lease = lease->next;
    return lease;
}

struct lease *lease_find_by_ending(const struct leases *leases, const struct caller *caller,
                                   const char *owner, const char *digits, struct error *error)
{
    size_t length = strlen(digits), count = 0;
    bool is_possible = length >= SHORT_ID_DIGITS && length <= WORKSPACE_ID_DIGITS;
    struct lease *found = NULL;
    for (struct lease *lease = leases->first; lease && is_possible; lease = lease->next) {
        if (lease->is_job || !caller_may_touch(caller, lease->owner->number) ||
            (*owner && strcmp(lease->owner->name, owner) != 0) ||
            strcasecmp(lease->id.text + WORKSPACE_ID_DIGITS - length, digits) != 0)
            continue;
        found = lease;
        count++;
    }
    if (count == 0)
        error_set(error, ERROR_NOT_FOUND, "Give the digits that \"recurd top\" shows for the fit.",
                  "No workspace in memory has an id that ends with \"%.40s\"", digits);
    if (count > 1)
        error_set(error, ERROR_INVALID, "Give the whole id, from \"recurd workspaces\".",
                  "The ids of %zu workspaces end with \"%s\"", count, digits);
    return count == 1 ? found : NULL;
}

bool lease_is_loaded(const struct leases *leases, struct workspace_id id)
{
    const struct lease *lease = lease_find(leases, id);
    return lease && account_host_bytes(&lease->account) > 0;
}

void lease_renew(const struct leases *leases, struct lease *lease)
{
    lease->renewed_at = uv_now(leases->loop);
}

/* A request that the worker had not yet seen may change it. */
void lease_note_saved(struct leases *leases, struct workspace_id id)
{
    struct lease *lease = lease_find(leases, id);
    if (lease)
        lease->is_saved = lease->requests == 0;
}

struct lease *lease_add(struct leases *leases, struct user *owner, struct workspace_id id,
                        struct supervisor *supervisor, struct error *error)
{
    struct lease *lease = malloc(sizeof *lease);
    if (!lease) {
        (void)FAIL_OUT_OF_MEMORY(error);
        return NULL;
    }
    *lease = (struct lease){.id = id,
                            .number = ++leases->last_number,
                            .owner = owner,
                            .supervisor = supervisor,
                            .renewed_at = uv_now(leases->loop),
                            .next = leases->first};
    leases->first = lease;
    leases->count++;
    return lease;
}

static void remove_lease(struct leases *leases, struct lease *lease)
{
    struct lease **link = &leases->first;
    while (*link != lease)
        link = &(*link)->next;
    *link = lease->next;
    leases->count--;
    state_touch(leases->state, lease->id);
    if (lease->has_lapsed)
        state_backdate(leases->state, lease->id,
                       (double)leases->settings->lease_milliseconds / 1000);
    free(lease->run);
    free(lease);
    tmpfs_recount(leases->tmpfs);
}

void lease_end_if_over(struct leases *leases, struct lease *lease)
{
    if (lease->requests == 0 && account_host_bytes(&lease->account) == 0 &&
        account_device_bytes(&lease->account) == 0)
        remove_lease(leases, lease);
}

void lease_end_request(struct leases *leases, struct lease *lease)
{
    lease->requests--;
    lease_end_if_over(leases, lease);
}

bool workspace_id_draw(struct workspace_id *id, const struct user *owner, struct error *error)
{
    *id = owner_id(owner->number);
    return random_digits(id->text + OWNER_DIGITS, WORKSPACE_ID_DIGITS - OWNER_DIGITS, error);
}

bool lease_look_up(struct leases *leases, const struct caller *caller, const char *text,
                   struct workspace_id *id, struct lease **lease, struct error *error)
{
    if (is_instance(text) && owner_of(text) == caller->user->number)
        return FAIL(error, ERROR_PERMISSION,
                    "Use it with Predict, or with \"evaluate\" on a stream.",
                    "The workspace is an instance of a published model, and can only predict");
    bool may_exist = workspace_id_parse(id, text, "") && caller_may_touch(caller, owner_of(text));
    *lease = may_exist ? lease_find(leases, *id) : NULL;
    if (*lease && (*lease)->is_job)
        *lease = NULL;
    if (*lease) {
        lease_renew(leases, *lease);
        (*lease)->has_lapsed = false;
    }
    return *lease || (may_exist && state_touch(leases->state, *id)) ||
           FAIL(error, ERROR_NOT_FOUND,
                "It was deleted, outlived --retention, gave way in a full disk quota, or was lost "
                "before any snapshot. Build the model again.",
                "The daemon has no workspace \"%.40s\"", text);
}

/* A snapshot's age counts from the last time that its workspace was in use, even after a crash. */
void leases_expire_snapshots(struct leases *leases)
{
    for (const struct lease *lease = leases->first; lease; lease = lease->next)
        state_touch(leases->state, lease->id);
    state_expire(leases->state);
}

struct error lease_explain_loss(const struct leases *leases, const struct lease *lease,
                                const struct error *cause)
{
    struct error loss = *cause;
    if (cause->code != ERROR_ABORTED || lease->is_job || is_instance(lease->id.text))
        return loss;
    if (lease->has_snapshot)
        error_set(&loss, ERROR_ABORTED, cause->hint,
                  "%.430s; the workspace is back at its snapshot of training step %" PRIu64,
                  cause->statement, lease->snapshot_step);
    else if (state_touch(leases->state, lease->id))
        error_set(&loss, ERROR_ABORTED, cause->hint, "%.430s; the workspace is as it was parked",
                  cause->statement);
    else
        error_set(&loss, ERROR_ABORTED, cause->hint,
                  "%.430s; the workspace had no snapshot yet, and is gone", cause->statement);
    return loss;
}

void leases_discount_downtime(struct leases *leases)
{
    double now = wall_clock_seconds(), gap = now - leases->state->running_at;
    double tick = LESSER((double)leases->settings->lease_milliseconds / 4000, LONGEST_TICK_SECONDS);
    leases->state->running_at = now;
    if (gap < 2 * tick)
        return;
    state_postpone_expiry(leases->state, gap);
    leases->on_downtime(leases->owner, gap);
    for (struct lease *lease = leases->first; lease; lease = lease->next)
        lease_renew(leases, lease);
}
