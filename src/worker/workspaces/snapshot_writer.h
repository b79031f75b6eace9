/* The thread that writes snapshots, so that the worker's loop never waits for the disk. It takes
 * one request at a time, and touches nothing else. */
#ifndef RECURD_WORKER_WORKSPACES_SNAPSHOT_WRITER_H
#define RECURD_WORKER_WORKSPACES_SNAPSHOT_WRITER_H

#include "engine/runtime/snapshots/snapshot_file.h"

#include <pthread.h>

/* In this order, each part being optional. After a failure the file is abandoned. */
struct write_request {
    struct snapshot_file *earlier; /* another, to be flushed */
    struct snapshot_file *file;
    const void *data;
    size_t bytes;
    bool commits, abandons;
    struct error error, earlier_error; /* set by the writer; ERROR_NONE on success */
};

struct writer {
    bool has_thread, is_busy;
    pthread_t thread;
    int work, done; /* eventfds; the latter can be polled while it is busy */
    pthread_mutex_t lock;
    struct write_request request; /* the thread's own while it is busy */
};

/* Starts the thread, unless that has been done. */
bool writer_open(struct writer *writer, struct error *error);
/* It must not be busy for these. */
void writer_close(struct writer *writer);
void writer_begin(struct writer *writer, struct write_request request);
/* False if it is still busy after so long; -1 is for ever. */
bool writer_wait(struct writer *writer, int milliseconds);

#endif
