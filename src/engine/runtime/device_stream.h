/* The stream of its device that a workspace's work is queued on.
 *
 * Workspaces take turns on the device's shared stream, which costs nothing. One that finds
 * another's steps still running there opens a stream of its own, so that the two run side by side.
 * That takes memory, so like a captured graph it is on the ledger, is taken only if it is free, and
 * is given up when memory is short. Without it the workspace goes on sharing.
 *
 * With an executor, a step that would keep the caller from other work is handed to a thread: see
 * step_cost.h. That needs a stream of its own and a call queue, which are taken in the same way. */
#ifndef RECURD_ENGINE_RUNTIME_DEVICE_STREAM_H
#define RECURD_ENGINE_RUNTIME_DEVICE_STREAM_H

#include "engine/compiler/program.h"
#include "memory/ledger.h"

/* Beside the shared one. As many as jobs can run at once. */
#define MAX_OWN_STREAMS 64

struct device_stream {
    struct backend *backend;
    struct budget *budget;
    void *own; /* NULL while it shares */
    struct span scratch;
    struct call_queue *calls; /* NULL until a step is handed to a thread */
    bool has_wide_steps;      /* the last could use several cores */
    uint64_t serial;          /* of `own`, which no other stream of this process has; or 0 */
    uint64_t shared_run;      /* the shared stream's `run` when it last queued work there */
    uint32_t tries_to_skip;
    struct device_stream *next; /* of the back end's */
};

/* It must stay where it is until it is closed, which comes after its owner's memory has gone. */
void device_stream_init(struct device_stream *stream, struct backend *backend,
                        struct budget *budget);
void device_stream_close(struct device_stream *stream);

/* Has the back end queue what follows on this workspace's stream. Taking memory may park another
 * workspace, which selects that one's, so nothing may be allocated in between. */
void device_stream_select(struct device_stream *stream);
/* Likewise, before a step. */
void device_stream_select_for_step(struct device_stream *stream, const struct program *program,
                                   enum extent extent);
/* Waits for all its work. If that has failed, its fences say so. */
void device_stream_settle(struct device_stream *stream);

/* Opens one of its own now, if it has none. */
bool device_stream_open(struct device_stream *stream, struct error *error);
/* Waits for a stream of its own, and closes it. False if it had none. */
bool device_stream_release(struct device_stream *stream);
/* Likewise, but none is opened for a while. */
bool device_stream_evict(struct device_stream *stream);

#endif
