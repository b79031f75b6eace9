/* The listening process. It does no arithmetic and loads no GPU library. Everything here belongs
 * to the loop's thread. */
#ifndef RECURD_SERVER_SERVER_H
#define RECURD_SERVER_SERVER_H

#include "server/call.h"
#include "server/devices.h"
#include "server/leases.h"
#include "server/listener.h"
#include "server/store.h"

/* Each covers a process's code, stacks and libraries, and what one request takes while it is read
 * or compiled. */
#define SERVER_ALLOWANCE_BYTES (32 * MIB)
#define WORKER_ALLOWANCE_BYTES (32 * MIB)

struct server {
    struct settings settings;
    char user[64]; /* the only one who can reach the default socket, so every workspace's owner */
    struct store store;
    struct ledger ledger;
    struct account account;
    uv_loop_t loop;
    struct events events;
    struct listener listener;
    struct supervisor devices[MAX_CARDS];
    size_t device_count;
    uint64_t last_errand;
    int slots_file;
    bool lane_taken[MAX_STREAMS];
    struct diagnosis diagnosis; /* of the host */
    struct call *calls;         /* including the one that is awaited */
    struct lease *leases;
    size_t call_count, lease_count;
    bool needs_accept; /* no call is awaited, for lack of memory */

    uv_timer_t tick;
    uint64_t expired_at; /* when old snapshots were last deleted */
    uv_signal_t signals[2];
    uv_poll_t input;
    bool stopping, grpc_stopped;
    uint64_t cancel_at; /* when calls that outlast the worker are cut off */
    struct event shutdown;

    uint8_t message[MAX_MESSAGE_BYTES]; /* the request being started */
};

/* `recurd serve`, given the arguments that follow. Returns the exit status. */
int server_main(int count, char **arguments);

/* Fails once the daemon is shutting down. */
bool server_is_serving(const struct server *server, struct error *error);

#endif
