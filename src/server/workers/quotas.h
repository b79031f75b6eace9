/* What each user holds of memory and of the disk, against what the settings allow. Nothing is kept
 * but the leases and the files themselves, so there is no second account to drift. */
#ifndef RECURD_SERVER_WORKERS_QUOTAS_H
#define RECURD_SERVER_WORKERS_QUOTAS_H

#include "server/workers/leases.h"

struct account quotas_memory_held(const struct leases *leases, const struct user *user);
/* Whether the user may have `charge` beside `held`. The error is touched only if not. */
bool quotas_admit_memory(const struct users *users, const struct user *user, struct account held,
                         struct charge charge, struct error *error);

/* Sets every user's `disk_bytes`. */
void quotas_count_disk(struct users *users);
/* Whether the user may store so many more bytes. Their data sets that are not in use give way,
 * and then their abandoned workspaces. */
bool quotas_admit_disk(struct leases *leases, struct datasets *datasets, struct user *user,
                       uint64_t bytes, const char *what, struct error *error);
/* The same, for a file that has been written already. Delete it if this fails. */
bool quotas_admit_stored(struct leases *leases, struct datasets *datasets, struct user *user,
                         uint64_t bytes, const char *what, struct error *error);

#endif
