/* The workspaces that a worker holds, or is about to. A parked one has no lease: only its file. */
#ifndef RECURD_SERVER_WORKERS_LEASES_H
#define RECURD_SERVER_WORKERS_LEASES_H

#include "server/auth/identity.h"
#include "server/workers/supervisor.h"

/* The server's allowance covers this many. */
#define MAX_WORKSPACES 4096

/* It ends when it has no errand, and the worker holds nothing for it. */
struct lease {
    struct workspace_id id;
    uint64_t number; /* later ones have higher */
    struct user *owner;
    bool is_job; /* no call can name it, and it is never parked */
    struct supervisor *supervisor;
    struct account account;
    bool has_snapshot;
    bool is_saved;   /* its snapshot holds all of it, so it would lose nothing with its worker */
    bool has_lapsed; /* and no call has named it since */
    uint64_t snapshot_step;
    uint64_t renewed_at, parked_at; /* the loop's milliseconds; parking may have failed */
    int requests;
    struct worker_request parking;
    struct run *run; /* its own; NULL until it trains */

    struct lease *next;
};

bool workspace_id_draw(struct workspace_id *id, const struct user *owner, struct error *error);

/* Pass the lease from any of these to supervisor_ask at once. */
struct lease *lease_add(struct server *server, struct user *owner, struct workspace_id id,
                        struct error *error);
struct lease *lease_create(struct server *server, struct user *owner, struct error *error);
/* This is where a loss is reported. */
struct lease *lease_take(struct server *server, const struct caller *caller, const char *id_text,
                         struct error *error);

/* Renews a lease, or the retention of a parked workspace, for which `*lease` is NULL. Another
 * user's is not found. */
bool lease_look_up(struct server *server, const struct caller *caller, const char *id_text,
                   struct workspace_id *id, struct lease **lease, struct error *error);

struct lease *lease_find(struct server *server, struct workspace_id id);
void lease_renew(struct server *server, struct lease *lease);
void lease_note_saved(struct server *server, struct workspace_id id);
void lease_end_request(struct server *server, struct lease *lease);
void lease_end_if_over(struct server *server, struct lease *lease);

void leases_park_lapsed(struct server *server);
/* Parks each that no call is using. */
void leases_park_unused(struct server *server);
/* Parks each that has not been tried for `patience`. Returns how many the worker still holds. */
size_t leases_park_idle(struct supervisor *supervisor, uint64_t timeout);
/* Asks for each to be deleted, and counts it. Returns how many the workers still hold. */
size_t leases_delete_all_of(struct server *server, const struct user *owner, uint32_t *deleted);
void leases_expire_snapshots(struct server *server);
void leases_lose_worker(struct supervisor *supervisor, const struct error *cause);
/* Adds what has become of the workspace to the cause of its worker's end. */
struct error lease_explain_loss(const struct lease *lease, const struct error *cause);

#endif
