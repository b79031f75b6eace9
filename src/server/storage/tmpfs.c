#include "server/server.h"
#include "wire/checksums.h"

static bool is_in_a_worker(void *server, struct workspace_id id)
{
    const struct lease *lease = lease_find(server, id);
    return lease && account_host_bytes(&lease->account) > 0;
}

void tmpfs_recount(struct server *server)
{
    if (server->state.is_in_memory)
        ledger_set(&server->ledger, &server->account, USE_FILES,
                   server->datasets.bytes + checksums_bytes(server->datasets.bytes) +
                       state_snapshot_bytes(&server->state, is_in_a_worker, server));
}

struct charge tmpfs_add_snapshots(const struct server *server, struct charge charge)
{
    if (server->state.is_in_memory && charge.use == USE_VARIABLES)
        charge.host_bytes += 2 * charge.device_bytes;
    else if (server->state.is_in_memory && charge.use == USE_GRAPHS)
        charge.host_bytes *= 2; /* a packed graph is under half of what is held for it */
    return charge;
}
