#include "server/storage/tmpfs.h"

#include "wire/checksums.h"

void tmpfs_recount(const struct tmpfs *tmpfs)
{
    if (tmpfs->budget->files_are_in_memory)
        ledger_set(
            &tmpfs->budget->ledger, &tmpfs->budget->account, USE_FILES,
            tmpfs->datasets->bytes + checksums_bytes(tmpfs->datasets->bytes) +
                state_snapshot_bytes(tmpfs->datasets->state, tmpfs->is_loaded, tmpfs->owner));
}

struct charge tmpfs_add_snapshots(const struct tmpfs *tmpfs, struct charge charge)
{
    if (tmpfs->budget->files_are_in_memory && charge.use == USE_VARIABLES)
        charge.host_bytes += 2 * charge.device_bytes;
    else if (tmpfs->budget->files_are_in_memory && charge.use == USE_GRAPHS)
        charge.host_bytes *= 2; /* a packed graph is under half of what is held for it */
    return charge;
}
