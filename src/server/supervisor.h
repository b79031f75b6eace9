/* The server's side of one device: starts its worker on demand, carries packets to and from it,
 * answers its reservations, and cleans up when it ends. */
#ifndef RECURD_SERVER_SUPERVISOR_H
#define RECURD_SERVER_SUPERVISOR_H

#include "wire/channel.h"

#include <uv.h>

struct server;

/* Something asked of the worker. Its owner keeps it in place until `on_end`, which comes once. */
struct errand {
    void *owner;
    void (*on_slot_filled)(void *owner, const struct packet *packet);
    /* `error` is NULL for success. Neither it nor the response outlives the call. */
    void (*on_end)(void *owner, const struct error *error, const uint8_t *response, size_t bytes);
    uint64_t call;
    struct lease *lease;
    struct errand *next;
};

struct reader {
    uv_pipe_t pipe;
    size_t filled;
    struct packet packet;
    _Alignas(uint64_t) uint8_t payload[MAX_MESSAGE_BYTES];
};

/* Lives from the start of a process until libuv has closed its three handles. */
struct process {
    struct supervisor *supervisor;
    uv_process_t handle;
    struct reader control, ledger;
    int open_handles;
    bool exited, control_closed, ready;
    bool retiring; /* it holds nothing, and has been told to exit */
    int64_t exit_status;
    int signal;
    struct error failure; /* why it could not start */
};

struct supervisor {
    struct server *server;
    struct process *process; /* NULL while there is no worker */
    struct device_report report;
    struct account account; /* the worker's own allowance */
    struct errand *errands;
    uint64_t last_call;
    uint64_t used_at;           /* when a client's errand last ended, in the loop's milliseconds */
    struct outgoing *held_back; /* packets for the worker that will follow a retiring one */
    int slots_file;
    bool lane_taken[MAX_STREAMS];
    bool stopped_badly; /* the worker was told to stop, and could not park everything */
};

bool supervisor_start(struct supervisor *supervisor, struct error *error);

/* Sends a packet about the lease's workspace, starting the worker if need be. If this fails,
 * `on_end` is not called. */
bool supervisor_ask(struct supervisor *supervisor, struct errand *errand, struct lease *lease,
                    struct packet packet, const void *payload, struct error *error);
/* Sends a further packet about an errand that has not ended. */
void supervisor_tell(struct supervisor *supervisor, const struct errand *errand,
                     struct packet packet);

/* After --idle-release without a call, parks every workspace and then lets the worker exit. */
void supervisor_release_if_idle(struct supervisor *supervisor);
void supervisor_stop(struct supervisor *supervisor, bool discard);
void supervisor_kill(struct supervisor *supervisor);

#endif
