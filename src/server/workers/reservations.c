#include "server/workers/reservations.h"

#include "server/workers/quotas.h"

/* The lease and the user are NULL for the worker's own memory. */
struct asker {
    const struct reserving_worker *worker;
    struct lease *lease;
    const struct user *user;
};

/* Whether the charge would fit if no other workspace were on the device. The error is touched only
 * if not, and then has the numbers of whichever limit leaves less. */
static bool fits_alone(struct asker asker, struct charge charge, struct error *error)
{
    const struct leases *leases = asker.worker->leases;
    struct ledger host = asker.worker->budget->ledger, alone = *asker.worker->ledger;
    alone.host = &host;
    for (const struct lease *other = leases->first; other; other = other->next) {
        struct account share = other->account;
        if (other != asker.lease && other->supervisor == asker.worker->supervisor)
            ledger_release_all(&alone, &share);
    }
    bool fits = ledger_reserve(&alone, &(struct account){0}, charge, error);
    struct account held = asker.lease ? asker.lease->account : (struct account){0};
    struct error by_quota;
    if (!asker.user || quotas_admit_memory(leases->users, asker.user, held, charge, &by_quota))
        return fits;
    if (fits || (by_quota.needed_bytes == error->needed_bytes &&
                 by_quota.available_bytes < error->available_bytes))
        *error = by_quota;
    return false;
}

static bool is_within_quota(struct asker asker, struct charge charge, struct error *error)
{
    const struct leases *leases = asker.worker->leases;
    return !asker.user ||
           quotas_admit_memory(leases->users, asker.user, quotas_memory_held(leases, asker.user),
                               charge, error);
}

static void reserve(struct asker asker, struct account *account, struct charge charge,
                    struct error *answer)
{
    const struct host_budget *budget = asker.worker->budget;
    struct ledger *ledger = asker.worker->ledger;
    if (!is_within_quota(asker, charge, answer) || !ledger_reserve(ledger, account, charge, answer))
        answer->fits_later = fits_alone(asker, charge, answer);
    else if (!budget_check_room(budget, charge.host_bytes, answer))
        ledger_release(ledger, account, charge);
    if (answer->code != ERROR_NONE && budget->files_are_in_memory)
        text_append(answer->statement, sizeof answer->statement,
                    " (the state directory is in memory, so snapshots count too, and its files "
                    "hold %s)",
                    text_bytes(budget->ledger.total.host_bytes[USE_FILES]).text);
}

bool reservations_answer(const struct reserving_worker *worker, const struct packet *packet,
                         const uint8_t *payload, struct error *answer)
{
    struct leases *leases = worker->leases;
    struct lease *lease = lease_find(leases, packet->workspace);
    struct asker asker = {
        worker, lease,
        lease ? lease->owner : users_find_number(leases->users, owner_of(packet->workspace.text))};
    struct account *account = lease ? &lease->account : worker->account;
    struct charge charge = {0};
    if (packet->kind != PACKET_DURABLE)
        charge = tmpfs_add_snapshots(leases->tmpfs, *(const struct charge *)payload);
    if (packet->kind == PACKET_RELEASE && (charge.host_bytes > account->host_bytes[charge.use] ||
                                           charge.device_bytes > account->device_bytes[charge.use]))
        return false;
    bool was_parked = account_host_bytes(account) == 0;
    if (packet->kind == PACKET_RELEASE)
        ledger_release(worker->ledger, account, charge);
    else if (packet->kind == PACKET_PROBE)
        fits_alone(asker, charge, answer);
    else if (packet->kind == PACKET_RESERVE)
        reserve(asker, account, charge, answer);
    if (!lease)
        return true;
    if (was_parked != (account_host_bytes(account) == 0))
        tmpfs_recount(leases->tmpfs);
    if (packet->kind == PACKET_DURABLE) {
        lease->has_snapshot = true;
        lease->snapshot_step = packet->step;
    }
    /* The worker may have parked it to make room. */
    lease_end_if_over(leases, lease);
    return true;
}
