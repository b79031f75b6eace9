/* The server's side of one device: starts its worker on demand, carries packets to and from it,
 * answers its reservations, and cleans up when it ends. */
#ifndef RECURD_SERVER_WORKERS_SUPERVISOR_H
#define RECURD_SERVER_WORKERS_SUPERVISOR_H

#include "server/workers/process.h"
#include "wire/training_stats.h"

struct server;

/* Something asked of the worker. Its owner keeps it in place until `on_end`, which comes once. */
struct worker_request {
    void *owner;
    /* False if the stream has no such slot. */
    bool (*on_slot_filled)(void *owner, const struct packet *packet);
    /* `error` is NULL for success. Neither it nor the response outlives the call. */
    void (*on_end)(void *owner, const struct error *error, const uint8_t *response, size_t bytes);
    bool is_unheard; /* no client will learn how it ends */
    uint64_t call;
    struct lease *lease;
    struct worker_request *next;
};

enum worker_state {
    WORKER_ABSENT,
    WORKER_STARTING,
    WORKER_READY,
    WORKER_RETIRING, /* it holds nothing, and has been told to exit */
};

/* Times are the loop's milliseconds. */
struct supervisor {
    struct server *server;
    struct device_request request;
    struct device_report report;
    struct ledger ledger;   /* its host side is the server's */
    struct account account; /* the worker's own allowance */
    enum worker_state state;
    struct process *process;
    struct error failure; /* why the worker is ending, if that is known */
    struct worker_request *requests;
    struct outgoing *held_back; /* packets that wait for a worker to be ready */
    uint64_t used_at;           /* when a client's errand last ended */
    uint64_t silent_since;      /* its last packet, or the ping that it has not answered */
    uint64_t ticked_at;
    bool owes_ping;
    uint64_t avoid_until; /* it failed to start, so new work goes elsewhere */
    double busy_seconds;
    struct training_counters counters; /* of all its runs */
    struct gpu_load load;
    struct device_counts counts;
    /* Each is allocated or NULL: what this worker was told, and what it wants the next to be told
     * if it does not become ready. */
    struct earlier_attempts *earlier, *next_attempt;
    int attempts; /* to start, since a worker was last ready */
    uint64_t faults;
    bool is_drained;
    struct error parking_failure; /* the last, since it was drained */
    bool was_killed;              /* its last worker, from outside */
    bool stopped_badly;           /* it was told to stop, and could not park everything */
};

void supervisor_init(struct supervisor *supervisor, struct server *server,
                     struct device_request request, const char *name);
bool supervisor_start(struct supervisor *supervisor, struct error *error);

/* Sends a packet about the lease's workspace, starting its worker if need be. If this fails,
 * `on_end` is not called. */
bool supervisor_ask(struct worker_request *worker_request, struct lease *lease,
                    struct packet packet, const void *payload, struct error *error);
/* Sends a further packet about an errand that has not ended. */
void supervisor_tell(const struct worker_request *worker_request, struct packet packet);

/* Kills a worker that has hung. After --idle-release without a call, or once it is drained, parks
 * every workspace and then lets the worker exit. */
void supervisor_tick(struct supervisor *supervisor);
void supervisor_stop(struct supervisor *supervisor);

#endif
