/* The daemon replaces a file only by renaming, and deletes one only after committing that it no
 * longer needs it. So the files that are open under the write lock are all that the database then
 * names, and they stay as they are however long the copying takes. */
#include "cli/backup/steps.h"

#include "base/directories.h"
#include "server/storage/database.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define BUSY_MILLISECONDS 30000

static bool explain(sqlite3 *handle, const char *path, struct error *error)
{
    return FAIL(error, ERROR_PRECONDITION, "Run this as the daemon's user, and check the disks.",
                "Cannot back up the database, at %s: %s", path, sqlite3_errmsg(handle));
}

static bool open_and_run(const char *path, const char *sql, sqlite3 **handle, struct error *error)
{
    return (sqlite3_open_v2(path, handle, SQLITE_OPEN_READWRITE, NULL) == SQLITE_OK &&
            sqlite3_busy_timeout(*handle, BUSY_MILLISECONDS) == SQLITE_OK &&
            sqlite3_exec(*handle, sql, NULL, NULL, NULL) == SQLITE_OK) ||
           explain(*handle, path, error);
}

static bool hold_file(struct archive *archive, const char *state, const char *name,
                      struct error *error)
{
    /* A name that is replaced while the directory is read may be listed twice. */
    if (!archive_is_name(name) ||
        (archive->count > 0 && strcmp(archive->entries[archive->count - 1].name, name) == 0))
        return true;
    struct file_path path = path_join(state, name);
    int descriptor = open(path.text, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (descriptor < 0)
        return errno == ENOENT || FAIL_ON_FILE("read", path.text, error);
    return archive_add(archive, name, descriptor, error);
}

/* A temporary data set is left out, and its lease with it, unless a job needs it. */
static bool is_left_out(const char *state, const char *part, const char *name, sqlite3 *reader)
{
    if ((strcmp(part, DATASETS_PART) != 0 && strcmp(part, DATASET_LEASES_PART) != 0) ||
        access(path_join(path_join(state, DATASET_LEASES_PART).text, name).text, F_OK) != 0)
        return false;
    sqlite3_stmt *query = NULL;
    bool is_unneeded = sqlite3_prepare_v2(reader, "SELECT 1 FROM job_datasets WHERE file = ?", -1,
                                          &query, NULL) == SQLITE_OK &&
                       sqlite3_bind_text(query, 1, name, -1, SQLITE_STATIC) == SQLITE_OK &&
                       sqlite3_step(query) == SQLITE_DONE;
    sqlite3_finalize(query);
    return is_unneeded;
}

static bool hold_part(struct archive *archive, const char *state, const char *part, sqlite3 *reader,
                      struct error *error)
{
    struct dirent **names;
    struct file_path directory = path_join(state, part);
    int count = scandir(directory.text, &names, NULL, alphasort);
    /* The daemon makes these directories when it starts, which an earlier release did not. */
    if (count < 0 && errno == ENOENT &&
        (strcmp(part, DATASET_LEASES_PART) == 0 || strcmp(part, MODELS_NAME) == 0))
        return true;
    if (count < 0)
        return FAIL_ON_FILE("read", directory.text, error);
    bool ok = true;
    for (int i = 0; i < count; i++) {
        const char *name = names[i]->d_name;
        ok = ok && (is_left_out(state, part, name, reader) ||
                    hold_file(archive, state, path_join(part, name).text, error));
        free(names[i]);
    }
    free((void *)names);
    return ok;
}

/* Leaves `reader` in a transaction that sees the database as it was when the files were opened. */
static bool hold_state(struct archive *archive, const char *state, sqlite3 **reader,
                       struct error *error)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
    struct file_path path = path_join(state, DATABASE_NAME);
    sqlite3 *writer = NULL;
    bool ok = open_and_run(path.text, "BEGIN IMMEDIATE", &writer, error) &&
              open_and_run(path.text, "BEGIN; SELECT count(*) FROM sqlite_master", reader, error);
    for (size_t i = 0; ok && i < PART_COUNT; i++)
        ok = hold_part(archive, state, archive_parts[i], *reader, error);
    sqlite3_close(writer);
    return ok;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): SQLite's signature */
static int note_verdict(void *is_intact, int count, char **values, char **names)
{
    (void)names;
    *(bool *)is_intact = count == 1 && values[0] && strcmp(values[0], "ok") == 0;
    return 0;
}

static bool copy_database(sqlite3 *reader, const char *backup, struct error *error)
{
    struct file_path path = path_join(backup, DATABASE_NAME);
    sqlite3 *copy = NULL;
    sqlite3_backup *copying = sqlite3_open(path.text, &copy) == SQLITE_OK
                                  ? sqlite3_backup_init(copy, "main", reader, "main")
                                  : NULL;
    bool is_done = copying && sqlite3_backup_step(copying, -1) == SQLITE_DONE, is_intact = false;
    bool ok =
        (sqlite3_backup_finish(copying) == SQLITE_OK && is_done &&
         sqlite3_exec(copy, "PRAGMA journal_mode = DELETE", NULL, NULL, NULL) == SQLITE_OK &&
         sqlite3_exec(copy, "PRAGMA quick_check", note_verdict, &is_intact, NULL) == SQLITE_OK) ||
        explain(copy, path.text, error);
    sqlite3_close(copy);
    return ok && (is_intact || FAIL(error, ERROR_DATA_LOSS, "Restore an earlier backup.",
                                    "The daemon's database is damaged"));
}

static bool copy_state(struct archive *archive, const char *state, const char *backup,
                       struct error *error)
{
    sqlite3 *reader = NULL;
    bool ok = hold_state(archive, state, &reader, error) && copy_database(reader, backup, error);
    sqlite3_close(reader);
    for (size_t i = 0; ok && i < archive->count; i++)
        ok = archive_read(archive, &archive->entries[i], backup, error);
    if (!ok || !archive_add(archive, DATABASE_NAME, -1, error))
        return false;
    struct archive_entry *database = &archive->entries[archive->count - 1];
    return archive_open(database, backup, error) && archive_read(archive, database, NULL, error) &&
           archive_sync_parts(backup, error) && archive_write_manifest(archive, backup, error);
}

bool backup_take(struct state_directory *state, const char *backup, struct archive *archive,
                 struct error *error)
{
    if (access(path_join(state->directory, DATABASE_NAME).text, F_OK) != 0)
        return FAIL(error, ERROR_NOT_FOUND,
                    "Give the daemon's --state-dir or --config, and run this as its user.",
                    "Cannot find " DATABASE_NAME " in %s: %s", state->directory, strerror(errno));
    if (!make_directories(backup, error) || !directory_check_empty(backup, NULL, error))
        return false;
    /* Of two backups to one place, only the one that makes this goes on, and may clear up. */
    struct file_path claim = path_join(backup, archive_parts[0]);
    if (mkdir(claim.text, 0700) != 0)
        return FAIL_ON_FILE("create", claim.text, error);
    if (archive_make_parts(backup, error) && copy_state(archive, state->directory, backup, error))
        return true;
    archive_remove(backup);
    return false;
}
