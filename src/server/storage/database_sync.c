#include "server/storage/database_sync.h"

#include "server/storage/schema.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* The log starts again only if nothing was committed during the checkpoint. */
#define CHECKPOINT_TRIES 3
/* If commits keep coming, the loop stops for a checkpoint at this length. */
#define MAX_LOG_FRAMES (3 * CHECKPOINT_FRAMES)

static bool is_checkpoint_due(const struct database_sync *sync)
{
    return sync->frames - sync->checkpointed_frames >= CHECKPOINT_FRAMES;
}

static int note_frames(void *to, sqlite3 *handle, const char *name, int frames)
{
    (void)handle, (void)name;
    *(int *)to = frames;
    return SQLITE_OK;
}

/* True if the log has started again, so that all it held is in the database, on the disk. */
static bool try_checkpoint(sqlite3 *handle)
{
    int before, copied, after = INT_MAX;
    if (sqlite3_wal_checkpoint_v2(handle, NULL, SQLITE_CHECKPOINT_PASSIVE, &before, &copied) !=
            SQLITE_OK ||
        copied < before)
        return false;
    /* The first write after a checkpoint starts the log again, and syncs its header. This one
     * changes nothing, and spares the loop that wait. */
    char rewrite[48];
    snprintf(rewrite, sizeof rewrite, "PRAGMA user_version = %zu", schema_version);
    sqlite3_wal_hook(handle, note_frames, &after);
    sqlite3_exec(handle, rewrite, NULL, NULL, NULL);
    sqlite3_wal_hook(handle, NULL, NULL);
    return after == 1 || after <= before;
}

static bool checkpoint(struct database_sync *sync)
{
    bool has_restarted = false;
    for (int i = 0; i < CHECKPOINT_TRIES && !has_restarted; i++) {
        uv_mutex_lock(&sync->checkpoint_lock);
        has_restarted = try_checkpoint(sync->handle);
        uv_mutex_unlock(&sync->checkpoint_lock);
    }
    return has_restarted;
}

/* Linux reports a failed write once, and does not try it again. So after a failure the log has a
 * gap on the disk, and only a checkpoint makes later commits safe. */
static void run_round(uv_work_t *work)
{
    struct database_sync *sync = work->data;
    int earlier_failure = sync->failure;
    sync->failure = fdatasync(sync->log_file) == 0 ? 0 : errno;
    if (sync->failure == 0 && (sync->checkpoints || earlier_failure) && !checkpoint(sync))
        sync->failure = earlier_failure;
}

static void round_ended(uv_work_t *work, int status);

static void begin_round_if_needed(struct database_sync *sync)
{
    if (sync->is_busy || !(sync->is_wanted || sync->waiters || is_checkpoint_due(sync)))
        return;
    sync->checkpoints = is_checkpoint_due(sync);
    if (sync->checkpoints)
        sync->checkpointed_frames = sync->frames;
    sync->rounds++;
    sync->is_busy = true;
    sync->is_dirty = sync->is_wanted = false;
    uv_queue_work(sync->loop, &sync->work, run_round, round_ended);
}

static void round_ended(uv_work_t *work, int status)
{
    (void)status;
    struct database_sync *sync = work->data;
    struct error error;
    bool has_failed = sync->failure != 0;
    bool is_full = sync->failure == ENOSPC || sync->failure == EDQUOT;
    if (has_failed)
        error_set(&error, is_full ? ERROR_EXHAUSTED : ERROR_INTERNAL,
                  "Check the disk of the daemon's --state-dir, and try again.",
                  "The change was made, but a power cut would undo it, because the daemon's disk "
                  "failed: %s",
                  strerror(sync->failure));
    sync->is_dirty |= has_failed;
    while (sync->waiters && sync->waiters->round <= sync->rounds) {
        struct sync_waiter *waiter = sync->waiters;
        sync->waiters = waiter->next;
        waiter->on_end(waiter->owner, has_failed ? &error : NULL);
    }
    sync->is_busy = false;
    begin_round_if_needed(sync);
}

static int committed(void *owner, sqlite3 *handle, const char *name, int frames)
{
    (void)name;
    struct database_sync *sync = owner;
    if (frames >= MAX_LOG_FRAMES)
        database_sync_checkpoint_now(sync, handle);
    if (frames < sync->frames)
        sync->checkpointed_frames = 0;
    sync->frames = frames;
    sync->is_dirty = true;
    begin_round_if_needed(sync);
    return SQLITE_OK;
}

bool database_sync_start(struct database_sync *sync, sqlite3 *watched, uv_loop_t *loop,
                         struct error *error)
{
    static const char settings[] =
        "PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 0;"
        "PRAGMA cache_size = -64; PRAGMA journal_size_limit = " LOG_LIMIT_BYTES ";"
        "PRAGMA user_version";
    const char *path = sqlite3_db_filename(watched, "main");
    /* What the start has written, or an earlier daemon, may not be on the disk yet. */
    *sync = (struct database_sync){.watched = watched, .is_dirty = true, .work.data = sync};
    int status =
        sqlite3_open_v2(path, &sync->handle, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL);
    if (status == SQLITE_OK)
        status = sqlite3_exec(sync->handle, settings, NULL, NULL, NULL);
    sync->log_file =
        status == SQLITE_OK ? open(sqlite3_filename_wal(path), O_RDWR | O_CLOEXEC) : -1;
    if (sync->log_file < 0) {
        error_set(error, ERROR_INTERNAL, "Check the disk and permissions of its --state-dir.",
                  "Cannot open the log of %s: %s", path,
                  status == SQLITE_OK ? strerror(errno) : sqlite3_errstr(status));
        sqlite3_close(sync->handle);
        return false;
    }
    uv_mutex_init(&sync->checkpoint_lock);
    sqlite3_wal_hook(watched, committed, sync);
    sync->loop = loop;
    return true;
}

void database_sync_stop(struct database_sync *sync)
{
    if (!sync->loop)
        return;
    while (sync->is_busy)
        uv_run(sync->loop, UV_RUN_ONCE);
    sync->loop = NULL;
    sqlite3_wal_autocheckpoint(sync->watched, CHECKPOINT_FRAMES);
    uv_mutex_destroy(&sync->checkpoint_lock);
    sqlite3_close(sync->handle);
    close(sync->log_file);
}

void database_sync_await(struct database_sync *sync, struct sync_waiter *waiter)
{
    if (!sync->loop || (!sync->is_dirty && !sync->is_busy)) {
        waiter->on_end(waiter->owner, NULL);
        return;
    }
    struct sync_waiter **end = &sync->waiters;
    while (*end)
        end = &(*end)->next;
    *end = waiter;
    waiter->next = NULL;
    waiter->round = sync->rounds + sync->is_dirty;
    begin_round_if_needed(sync);
}

void database_sync_cancel(struct database_sync *sync, struct sync_waiter *waiter)
{
    struct sync_waiter **link = &sync->waiters;
    while (*link && *link != waiter)
        link = &(*link)->next;
    if (*link)
        *link = waiter->next;
}

void database_sync_soon(struct database_sync *sync)
{
    if (!sync->loop)
        return;
    sync->is_wanted = true;
    begin_round_if_needed(sync);
}

bool database_sync_is_behind(const struct database_sync *sync)
{
    return is_checkpoint_due(sync) || (sync->is_busy && sync->checkpoints);
}

void database_sync_checkpoint_now(struct database_sync *sync, sqlite3 *handle)
{
    if (sync->loop)
        uv_mutex_lock(&sync->checkpoint_lock);
    sqlite3_wal_checkpoint_v2(handle, NULL, SQLITE_CHECKPOINT_PASSIVE, NULL, NULL);
    if (sync->loop)
        uv_mutex_unlock(&sync->checkpoint_lock);
}
