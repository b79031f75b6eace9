#include "server/storage/state_directory.h"

#include "base/directories.h"
#include "base/io.h"
#include "base/log.h"
#include "memory/limits.h"
#include "server/storage/disk_reserve.h"
#include "wire/jobs.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define LOSS_SUFFIX ".lost"
/* A minute in all. */
#define ORPHAN_TRIES 3000
#define ORPHAN_PAUSE_MICROSECONDS 20000

bool state_locate(struct state_directory *state, struct error *error)
{
    const char *xdg_state = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
    const char *base = state->settings->state_directory, *below = "";
    if (!base && xdg_state && *xdg_state) {
        base = xdg_state;
        below = "/recurd";
    } else if (!base && home && *home) {
        base = home;
        below = "/.local/state/recurd";
    }
    return (base && text_append(state->directory, sizeof state->directory, "%s%s", base, below)) ||
           FAIL(error, ERROR_PRECONDITION, "Name one with --state-dir.", "%s",
                base ? "The state directory's path is too long"
                     : "There is no state directory, because HOME is not set");
}

static void lock_path(const struct state_directory *state, char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s/lock", state->directory);
}

/* A server also locks the directory itself, for as long as its process lasts, and does not share
 * that with its workers. With no server there, the holders are orphans that are about to exit. */
static bool wait_for_lock(const struct state_directory *state, int lock)
{
    int directory = open(state->directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool has_no_server = directory >= 0 && flock(directory, LOCK_EX | LOCK_NB) == 0;
    for (int tries = has_no_server ? ORPHAN_TRIES : 0; flock(lock, LOCK_EX | LOCK_NB) != 0;
         tries--) {
        if (errno != EWOULDBLOCK || tries == 0)
            return false;
        usleep(ORPHAN_PAUSE_MICROSECONDS);
    }
    return true;
}

bool state_lock(struct state_directory *state, struct error *error)
{
    char path[PATH_MAX];
    lock_path(state, path);
    int lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (lock >= 0 && wait_for_lock(state, lock)) {
        state->lock = lock;
        return true;
    }
    error_set(error, ERROR_PRECONDITION, "Give this daemon another with --state-dir.",
              "Cannot lock the state directory %s: %s", state->directory,
              errno == EWOULDBLOCK ? "another recurd is using it" : strerror(errno));
    if (lock >= 0)
        close(lock);
    return false;
}

struct removal {
    const char *suffix;
    double least_age_seconds;
};

/* Only files that are named as ours are ever deleted. */
static void remove_if_due(void *owner, const char *name, const char *path,
                          const struct stat *status)
{
    const struct removal *removal = owner;
    struct workspace_id id;
    if (workspace_id_parse(&id, name, removal->suffix) &&
        (removal->least_age_seconds == 0 || file_age_seconds(status) >= removal->least_age_seconds))
        unlink(path);
}

static void remove_files(const struct state_directory *state, const char *suffix,
                         double least_age_seconds)
{
    visit_files(state->settings->worker.snapshot_directory, remove_if_due,
                &(struct removal){suffix, least_age_seconds});
}

bool state_open(struct state_directory *state, struct settings *settings, struct error *error)
{
    *state = (struct state_directory){.settings = settings, .lock = -1};
    char *snapshots = settings->worker.snapshot_directory;
    if (!state_locate(state, error))
        return false;
    snprintf(snapshots, sizeof settings->worker.snapshot_directory, "%s/workspaces",
             state->directory);
    if (settings->worker.is_private && !settings->is_restarted && access(snapshots, F_OK) == 0)
        return FAIL(error, ERROR_PRECONDITION, "Give it a new, empty directory.",
                    "%s already holds a daemon's state, which --private would remove",
                    state->directory);
    char *datasets = settings->worker.dataset_directory;
    snprintf(datasets, sizeof settings->worker.dataset_directory, "%s/datasets", state->directory);
    char *checkpoints = settings->worker.checkpoint_directory;
    snprintf(checkpoints, sizeof settings->worker.checkpoint_directory, "%s/jobs",
             state->directory);
    char *models = settings->worker.model_directory;
    snprintf(models, sizeof settings->worker.model_directory, "%s/" MODELS_NAME, state->directory);
    if (!make_directories(snapshots, error) || !make_directories(datasets, error) ||
        !make_directories(checkpoints, error) || !make_directories(models, error) ||
        !state_lock(state, error))
        return false;
    /* The lock's time tells the next daemon when this one last ran. */
    struct stat lock = {0};
    fstat(state->lock, &lock);
    state->running_at = wall_clock_seconds() - file_age_seconds(&lock);
    remove_files(state, SNAPSHOT_SUFFIX PARTIAL_SUFFIX, 0);
    state->is_in_memory = limits_path_is_in_memory(state->directory);
    if (state->is_in_memory)
        log_line(LOG_WARNING,
                 "The state directory %s is in memory, so snapshots and data sets count against "
                 "the budget. Put --state-dir on a disk to avoid that.",
                 state->directory);
    return true;
}

void state_close(struct state_directory *state)
{
    if (state->lock < 0)
        return;
    if (state->settings->worker.is_private) {
        char path[PATH_MAX];
        lock_path(state, path);
        remove_files(state, SNAPSHOT_SUFFIX, 0);
        remove_files(state, LOSS_SUFFIX, 0);
        remove_files(state, SNAPSHOT_SUFFIX PARTIAL_SUFFIX, 0);
        rmdir(state->settings->worker.snapshot_directory);
        rmdir(state->settings->worker.dataset_directory);
        rmdir(state->settings->worker.checkpoint_directory);
        rmdir(state->settings->worker.model_directory);
        unlink(path);
        rmdir(state->directory);
    }
    close(state->lock);
}

bool state_is_usable(const struct state_directory *state)
{
    const struct worker_settings *places = &state->settings->worker;
    char lock[PATH_MAX], database[PATH_MAX] = "";
    lock_path(state, lock);
    text_append(database, sizeof database, "%s/" DATABASE_NAME, state->directory);
    const char *parts[] = {database, places->snapshot_directory, places->dataset_directory,
                           places->checkpoint_directory, places->model_directory};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (access(parts[i], W_OK) != 0)
            return false;
    struct stat held, named;
    return fstat(state->lock, &held) == 0 && stat(lock, &named) == 0 &&
           held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

static struct snapshot_path loss_path(const struct state_directory *state, struct workspace_id id)
{
    struct snapshot_path path = {""};
    text_append(path.text, sizeof path.text, "%s/%s" LOSS_SUFFIX,
                state->settings->worker.snapshot_directory, id.text);
    return path;
}

bool state_touch(const struct state_directory *state, struct workspace_id id)
{
    bool is_lost = utimensat(AT_FDCWD, loss_path(state, id).text, NULL, 0) == 0;
    return utimensat(AT_FDCWD, snapshot_path(&state->settings->worker, id).text, NULL, 0) == 0 ||
           is_lost;
}

static void set_age(const char *path, double seconds)
{
    double whole, fraction = modf(wall_clock_seconds() - seconds, &whole);
    struct timespec time = {(time_t)whole, (long)(fraction * 1e9)};
    utimensat(AT_FDCWD, path, (struct timespec[]){time, time}, 0);
}

void state_backdate(const struct state_directory *state, struct workspace_id id, double seconds)
{
    set_age(snapshot_path(&state->settings->worker, id).text, seconds);
}

static void make_younger(void *seconds, const char *name, const char *path,
                         const struct stat *status)
{
    struct workspace_id id;
    if (workspace_id_parse(&id, name, SNAPSHOT_SUFFIX) ||
        workspace_id_parse(&id, name, LOSS_SUFFIX))
        set_age(path, fmax(file_age_seconds(status) - *(double *)seconds, 0));
}

void state_postpone_expiry(const struct state_directory *state, double seconds)
{
    visit_files(state->settings->worker.snapshot_directory, make_younger, &seconds);
    futimens(state->lock, NULL);
}

void state_expire(const struct state_directory *state)
{
    futimens(state->lock, NULL);
    double seconds = (double)state->settings->retention_milliseconds / 1000;
    remove_files(state, SNAPSHOT_SUFFIX, seconds);
    remove_files(state, LOSS_SUFFIX, seconds);
}

bool state_delete(const struct state_directory *state, struct workspace_id id, struct error *error)
{
    unlink(loss_path(state, id).text);
    struct snapshot_path path = snapshot_path(&state->settings->worker, id);
    return unlink(path.text) == 0 || errno == ENOENT ||
           FAIL(error, ERROR_INTERNAL, "Check the daemon's --state-dir.",
                "Cannot delete the snapshot %s: %s", path.text, strerror(errno));
}

void state_remove_partial(struct snapshot_path path)
{
    if (text_append(path.text, sizeof path.text, PARTIAL_SUFFIX))
        unlink(path.text);
}

struct clearing {
    uint32_t owner, workspaces;
};

static void remove_if_owned(void *owner, const char *name, const char *path,
                            const struct stat *status)
{
    (void)status;
    struct clearing *clearing = owner;
    struct workspace_id id;
    bool is_snapshot = workspace_id_parse(&id, name, SNAPSHOT_SUFFIX);
    if (owner_of(name) == clearing->owner &&
        (is_snapshot || workspace_id_parse(&id, name, LOSS_SUFFIX)))
        clearing->workspaces += unlink(path) == 0 && is_snapshot;
}

uint32_t state_delete_all_of(const struct state_directory *state, uint32_t owner)
{
    struct clearing clearing = {owner, 0};
    visit_files(state->settings->worker.snapshot_directory, remove_if_owned, &clearing);
    return clearing.workspaces;
}

struct counter {
    bool (*skips)(void *owner, struct workspace_id id);
    void *owner;
    uint64_t bytes;
};

static void add_snapshot(void *owner, const char *name, const char *path, const struct stat *status)
{
    (void)path;
    struct counter *counter = owner;
    struct workspace_id id;
    uint64_t number;
    if (checkpoint_name_parse(name, &id, &number) || model_key_of_file(name) != NO_MODEL ||
        (workspace_id_parse(&id, name, SNAPSHOT_SUFFIX) && !counter->skips(counter->owner, id)))
        counter->bytes += ROUND_UP((uint64_t)status->st_size, 4 * KIB);
}

uint64_t state_snapshot_bytes(const struct state_directory *state,
                              bool (*skips)(void *owner, struct workspace_id id), void *owner)
{
    char path[PATH_MAX];
    struct stat reserve = {0};
    snprintf(path, sizeof path, "%s/" RESERVE_NAME, state->directory);
    stat(path, &reserve);
    struct counter counter = {skips, owner, (uint64_t)reserve.st_size};
    visit_files(state->settings->worker.snapshot_directory, add_snapshot, &counter);
    visit_files(state->settings->worker.checkpoint_directory, add_snapshot, &counter);
    visit_files(state->settings->worker.model_directory, add_snapshot, &counter);
    return counter.bytes;
}

void state_note_loss(const struct state_directory *state, struct workspace_id id,
                     const struct error *loss)
{
    int file = open(loss_path(state, id).text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (file < 0 || !write_all(file, loss->statement, strlen(loss->statement)))
        log_line(LOG_ERROR, "Cannot record the loss of a workspace: %s.", strerror(errno));
    if (file >= 0)
        close(file);
}

bool state_take_loss(const struct state_directory *state, struct workspace_id id,
                     struct error *loss)
{
    struct snapshot_path path = loss_path(state, id);
    char statement[sizeof loss->statement] = "";
    int file = open(path.text, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    bool has_text = read(file, statement, sizeof statement - 1) > 0;
    close(file);
    unlink(path.text);
    error_set(loss, ERROR_ABORTED, "The daemon's log may say more.", "%s",
              has_text ? statement
                       : "The workspace's worker died, and it is back at its last snapshot");
    return true;
}
