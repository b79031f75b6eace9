/* Takes the database's changes to the disk on the thread pool, so that the loop goes on serving
 * while a slow disk works.
 *
 * A commit on the loop appends to SQLite's write-ahead log and does not wait. It then outlives the
 * daemon, but not yet a power cut. Whoever promises more awaits the next fdatasync of the log,
 * which serves all the commits before it. Once the log has grown by 1 MiB, the same thread copies
 * it into the database through a connection of its own: a checkpoint, in SQLite's sense. */
#ifndef RECURD_SERVER_STORAGE_DATABASE_SYNC_H
#define RECURD_SERVER_STORAGE_DATABASE_SYNC_H

#include "base/error.h"

#include <sqlite3.h>
#include <uv.h>

/* Each frame of the log is a page of 4 KiB. */
#define CHECKPOINT_FRAMES 256
#define LOG_LIMIT_BYTES "1048576"

/* Its owner keeps it in place until `on_end`, or until it has been cancelled. */
struct sync_waiter {
    void *owner;
    /* `error` is NULL once the changes are on the disk. They are in effect either way. */
    void (*on_end)(void *owner, const struct error *error);
    uint64_t round; /* the first that covers them */
    struct sync_waiter *next;
};

struct database_sync {
    uv_loop_t *loop; /* NULL unless it is running; nothing is waited for then */
    sqlite3 *watched;
    struct sync_waiter *waiters; /* oldest first */
    uint64_t rounds;             /* that have begun */
    bool is_dirty;               /* no round that has begun covers the last commit */
    bool is_wanted;              /* by database_sync_soon */
    bool is_busy;
    int frames, checkpointed_frames; /* in the log now, and at the last checkpoint */

    /* While `is_busy`, a thread of the pool owns these. */
    uv_work_t work;
    sqlite3 *handle;
    int log_file;
    bool checkpoints;
    int failure; /* the last round's errno, or 0 */

    uv_mutex_t checkpoint_lock;
};

/* `watched` is the loop's connection. */
bool database_sync_start(struct database_sync *sync, sqlite3 *watched, uv_loop_t *loop,
                         struct error *error);
/* Runs the loop until every waiter has been told. */
void database_sync_stop(struct database_sync *sync);

/* Calls `on_end`, perhaps at once, when all that has been committed is on the disk. */
void database_sync_await(struct database_sync *sync, struct sync_waiter *waiter);
/* Does nothing unless it is waiting. */
void database_sync_cancel(struct database_sync *sync, struct sync_waiter *waiter);
/* Starts the same, with nobody waiting. */
void database_sync_soon(struct database_sync *sync);

/* Whoever writes often must await the disk when this is true. The log can start again only if
 * nothing is added to it during a checkpoint, and the loop would otherwise have to stop for one. */
bool database_sync_is_behind(const struct database_sync *sync);
/* A checkpoint that holds the loop up, for when the disk is full or the log is too long. */
void database_sync_checkpoint_now(struct database_sync *sync, sqlite3 *handle);

#endif
