/* The listening process. It does no arithmetic and loads no GPU library. Everything here belongs
 * to the loop's thread. */
#ifndef RECURD_SERVER_SERVER_H
#define RECURD_SERVER_SERVER_H

#include "server/auth/quotas.h"
#include "server/jobs/queue.h"
#include "server/metrics/counters.h"
#include "server/storage/datasets.h"
#include "server/storage/tmpfs.h"
#include "server/system/restart.h"
#include "server/system/systemd.h"
#include "server/transport/call_admission.h"
#include "server/transport/connections.h"
#include "server/transport/listener.h"
#include "server/workers/devices.h"
#include "server/workers/leases.h"

struct server {
    struct settings settings;
    struct state_directory state;
    struct database database;
    struct users users;
    struct datasets datasets;
    struct host_budget budget;
    struct ledger ledger;
    struct account account;
    uv_loop_t loop;
    struct events events;
    struct systemd systemd;
    struct listeners listeners;
    struct connections connections;
    struct supervisor devices[MAX_GPUS];
    size_t device_count;
    uint32_t drained_devices; /* a bit for each place, even those of cards not yet found */
    struct job_queue jobs;
    struct counters counters;
    uint64_t last_request, last_lease;
    int slots_file;
    bool region_taken[MAX_STREAMS];
    struct diagnosis diagnosis; /* of the host */
    struct call *calls;         /* including those that are awaited */
    struct call *waiting;       /* at the gate, oldest first */
    struct lease *leases;
    size_t lease_count;
    bool has_freed; /* much, since memory was last returned to the system */

    uv_timer_t tick, watch;
    uint64_t expired_at; /* when old snapshots were last deleted */
    uint64_t usage_saved_at;
    uint64_t used_at; /* for --exit-when-unused */
    uv_signal_t signals[2], hangup;
    uv_poll_t input;
    bool stopping, was_signalled;
    uint64_t cancel_at;                 /* when calls that outlast the worker are cut off */
    uint8_t message[MAX_MESSAGE_BYTES]; /* the request being started */
    size_t message_bytes;
};

/* `recurd serve`, given the arguments that follow. Returns the exit status. */
int server_main(int count, char **arguments);

/* Fails once the daemon is shutting down. */
bool server_is_serving(const struct server *server, struct error *error);
/* Whether clients are waiting for what others hold. */
bool server_is_crowded(const struct server *server);
/* Looks after memory, connections and calls several times a second, until there are none. */
void server_start_watching(struct server *server);

#endif
