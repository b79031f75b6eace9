/* The listening process. It does no arithmetic and loads no GPU library. Everything here belongs
 * to the loop's thread.
 *
 * Only server.c and the handlers in rpc/ see this struct. Every other module takes its own part,
 * which points to the parts below it, and tells those above through callbacks that server.c sets.
 */
#ifndef RECURD_SERVER_SERVER_H
#define RECURD_SERVER_SERVER_H

#include "server/metrics/machine.h"
#include "server/reload.h"
#include "server/storage/models.h"
#include "server/system/thread_pool.h"

struct server {
    uv_loop_t loop;
    /* config/ and system/ */
    struct settings settings;
    struct host_budget budget;
    struct diagnosis diagnosis; /* of the host */
    struct counters counters;
    struct systemd systemd;
    struct bulk_queue bulk;
    /* storage/ and auth/ */
    struct state_directory state;
    struct database database;
    struct datasets datasets;
    struct tmpfs tmpfs;
    struct models models;
    struct users users;
    struct logins logins;
    /* transport/ */
    struct events events;
    struct listeners listeners;
    struct connections connections;
    struct calls calls;
    /* workers/ */
    struct leases leases;
    struct devices devices;
    struct stream_slots streams;
    /* jobs/ and metrics/ */
    struct job_records records;
    struct job_queue jobs;
    struct metrics_sources metrics;

    struct reloader reloader;
    uv_timer_t tick, watch;
    uint64_t expired_at; /* when old snapshots were last deleted */
    uint64_t usage_saved_at;
    uint64_t used_at; /* for --exit-when-unused */
    uv_signal_t signals[2];
    uv_poll_t input;
    bool stopping, was_signalled;
    uint64_t cancel_at; /* when calls that outlast the worker are cut off */
};

/* Serves with its `settings` until it is stopped. Returns the exit status. */
int server_run(struct server *server);

#endif
