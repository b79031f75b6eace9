/* The workspaces that a worker holds, or is about to. Each has a lease, which every call that names
 * the workspace renews. A parked workspace has no lease: only its file. */
#ifndef RECURD_SERVER_WORKERS_LEASES_H
#define RECURD_SERVER_WORKERS_LEASES_H

#include "server/auth/caller.h"
#include "server/storage/tmpfs.h"
#include "server/workers/run_stats.h"

#include <uv.h>

/* The server's allowance covers this many. */
#define MAX_WORKSPACES 4096

struct outgoing;
struct supervisor;

/* Something asked of the worker. Its owner keeps it in place until `on_end`, which comes once. */
struct worker_request {
    void *owner;
    /* False if the stream has no such slot. */
    bool (*on_slot_filled)(void *owner, const struct packet *packet);
    /* `error` is NULL for success. Neither it nor the response outlives the call. */
    void (*on_end)(void *owner, const struct error *error, const uint8_t *response, size_t bytes);
    /* For a link: its client's socket, which the caller closes. -1 after the first time. */
    int (*give_socket)(void *owner);
    bool is_unheard; /* no client will learn how it ends */
    uint32_t weight; /* its user's, as the worker last heard it */
    uint64_t call;
    struct lease *lease;
    struct worker_request *next;
};

/* It ends when it has no request, and the worker holds nothing for it. */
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
    /* A cancelled stream lasts until its step has ended. Later requests are kept here meanwhile,
     * since the whole worker would wait with them. */
    const struct worker_request *cancelled;
    struct outgoing *held_back;
    struct run *run; /* its own; NULL until it trains */

    struct lease *next;
};

struct leases {
    uv_loop_t *loop;
    const struct settings *settings;
    struct state_directory *state;
    struct users *users;
    struct tmpfs *tmpfs;
    /* The daemon did not run for that long. See leases_discount_downtime. */
    void (*on_downtime)(void *owner, double seconds);
    void *owner;

    struct lease *first; /* the newest */
    size_t count;
    uint64_t last_number;
};

bool workspace_id_draw(struct workspace_id *id, const struct user *owner, struct error *error);

/* There must be fewer than MAX_WORKSPACES. placement.h is how others get a lease. */
struct lease *lease_add(struct leases *leases, struct user *owner, struct workspace_id id,
                        struct supervisor *supervisor, struct error *error);
/* Renews a lease, or the retention of a parked workspace, for which `*lease` is NULL. Another
 * user's is not found. */
bool lease_look_up(struct leases *leases, const struct caller *caller, const char *id_text,
                   struct workspace_id *id, struct lease **lease, struct error *error);

/* The one lease of the caller's, or for an admin anyone's, whose id ends with these digits.
 * `owner` is its user's name, or "" for any. */
struct lease *lease_find_by_ending(const struct leases *leases, const struct caller *caller,
                                   const char *owner, const char *digits, struct error *error);
struct lease *lease_find(const struct leases *leases, struct workspace_id id);
bool lease_is_loaded(const struct leases *leases, struct workspace_id id);
void lease_renew(const struct leases *leases, struct lease *lease);
void lease_note_saved(struct leases *leases, struct workspace_id id);
/* Both may free it. */
void lease_end_request(struct leases *leases, struct lease *lease);
void lease_end_if_over(struct leases *leases, struct lease *lease);

/* Adds what has become of the workspace to the cause of its worker's end. */
struct error lease_explain_loss(const struct leases *leases, const struct lease *lease,
                                const struct error *cause);

/* Deletes the snapshots whose retention is over. */
void leases_expire_snapshots(struct leases *leases);
/* While the daemon was stopped or suspended, or its machine slept, no client could renew or fetch
 * anything, so that time counts towards no expiry. Call this on every tick, and before anything is
 * judged by its age. */
void leases_discount_downtime(struct leases *leases);

#endif
