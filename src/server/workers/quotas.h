/* What each user holds, against what the settings allow. Nothing is kept but the leases and calls
 * themselves, so there is no second account to drift. */
#ifndef RECURD_SERVER_WORKERS_QUOTAS_H
#define RECURD_SERVER_WORKERS_QUOTAS_H

#include "memory/ledger.h"
#include "server/auth/users.h"

struct server;

struct quota quota_of(const struct server *server, const struct user *user);

struct account quotas_memory_held(const struct server *server, const struct user *user);
/* Whether the user may have `charge` beside `held`. The error is touched only if not. */
bool quotas_admit_memory(const struct server *server, const struct user *user, struct account held,
                         struct charge charge, struct error *error);

uint64_t quotas_streams_held(const struct server *server, const struct user *user);
bool quotas_admit_stream(const struct server *server, const struct user *user, struct error *error);

/* Sets every user's `disk_bytes`. */
void quotas_count_disk(struct server *server);
/* Whether the user may store so many more bytes. Their data sets that are not in use give way,
 * and then their abandoned workspaces. */
bool quotas_admit_disk(struct server *server, struct user *user, uint64_t bytes, const char *what,
                       struct error *error);

#endif
