/* Temporary data sets: those that a client stored on its own account, and not because its user
 * asked. Each has an empty file of the same name in datasets.leases, whose date is its last
 * renewal. It is deleted once --lease has passed since then, unless a call or a job is using it. */
#ifndef RECURD_SERVER_STORAGE_DATASET_LEASES_H
#define RECURD_SERVER_STORAGE_DATASET_LEASES_H

#include "server/storage/datasets.h"

/* Before the data set has a file, so that no crash can leave it without its lease. */
bool dataset_lease_add(const struct datasets *datasets, struct dataset_name name,
                       struct error *error);
/* Does nothing unless it is temporary. */
void dataset_lease_renew(const struct datasets *datasets, struct dataset_name name);
/* Makes it one that is kept. */
bool dataset_lease_remove(const struct datasets *datasets, struct dataset_name name,
                          struct error *error);
/* Takes removals to the disk. Any thread may call it. */
bool dataset_leases_sync(const struct datasets *datasets, struct error *error);
bool dataset_is_temporary(const struct datasets *datasets, struct dataset_name name);

/* Deletes the data sets whose leases have lapsed. False if there were none. */
bool dataset_leases_expire(struct datasets *datasets);

#endif
