/* The server's side of one device: starts its worker on demand, carries packets to and from it,
 * answers its reservations, and cleans up when it ends. */
#ifndef RECURD_SERVER_WORKERS_SUPERVISOR_H
#define RECURD_SERVER_WORKERS_SUPERVISOR_H

#include "server/workers/leases.h"
#include "server/workers/process.h"
#include "wire/jobs.h"

/* What the layers above are told. */
struct supervisor_events {
    /* A worker process has been started. */
    void (*on_start)(void *owner);
    void (*on_ready)(void *owner, struct supervisor *supervisor);
    /* A job or a workspace has left its device, or a worker has ended. Calls may be awaiting that.
     */
    void (*on_departure)(void *owner);
    /* A device can take more memory than before. */
    void (*on_room)(void *owner);
    /* The worker waits for the answer to these two, which is touched only by a failure. */
    void (*on_job_event)(void *owner, struct workspace_id id, const struct job_event *event,
                         struct error *answer);
    void (*on_job_points)(void *owner, struct workspace_id id, const struct step_point *points,
                          size_t count, struct error *answer);
};

/* What all supervisors share. */
struct supervisor_context {
    uv_loop_t *loop;
    const struct settings *settings;
    struct host_budget *budget;
    struct leases *leases;
    struct database_sync *sync;
    int slots_file;
    const struct supervisor_events *events;
    void *owner;

    struct supervisor *first; /* it takes the work of any other whose worker cannot start */
    uint64_t last_request;
    bool is_stopping;
};

enum worker_state {
    WORKER_ABSENT,
    WORKER_STARTING,
    WORKER_READY,
    WORKER_RETIRING, /* it holds nothing, and has been told to exit */
};

/* Times are the loop's milliseconds. */
struct supervisor {
    struct supervisor_context *context;
    struct device_request request;
    struct device_report report;
    struct ledger ledger;   /* its host side is the server's */
    struct account account; /* the worker's own allowance */
    enum worker_state state;
    struct process *process;
    struct error failure; /* why the worker is ending, if that is known */
    struct worker_request *requests;
    struct sync_waiter sync_waiter; /* for the answer to a job's packet */
    struct outgoing *held_back;     /* packets that wait for a worker to be ready */
    uint64_t used_at;               /* when a client's request last ended */
    uint64_t silent_since;          /* its last packet, or the ping that it has not answered */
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

void supervisor_init(struct supervisor *supervisor, struct supervisor_context *context,
                     struct device_request request, const char *name);
bool supervisor_start(struct supervisor *supervisor, struct error *error);

/* Sends a packet about the lease's workspace, starting its worker if need be. If this fails,
 * `on_end` is not called. */
bool supervisor_ask(struct worker_request *request, struct lease *lease, struct packet packet,
                    const void *payload, struct error *error);
/* Sends a further packet about a request that has not ended. */
void supervisor_tell(const struct worker_request *request, struct packet packet);

/* On every tick: tells the worker of weights that a reload has changed. */
void supervisor_update_weights(struct supervisor *supervisor);
/* On every tick: kills a worker that has not answered for --hang-timeout. */
void supervisor_check_for_hang(struct supervisor *supervisor);
/* Asks a worker that is ready for a sign of life, unless it already owes one. */
void supervisor_ping(struct supervisor *supervisor);
/* Tells the worker to park its workspaces and exit. */
void supervisor_stop(struct supervisor *supervisor);

#endif
