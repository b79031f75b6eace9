#include "server/storage/database.h"

#include "server/storage/schema.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <unistd.h>

/* A backup holds the write lock for a moment, and so does the end of a checkpoint. */
#define BUSY_MILLISECONDS 5000

static bool explain(struct database *database, int status, struct error *error)
{
    sqlite3 *handle = database->handle;
    int kind = status & 0xff, cause = handle ? sqlite3_system_errno(handle) : 0;
    if (kind == SQLITE_FULL ||
        (kind == SQLITE_IOERR && (cause == ENOSPC || cause == EDQUOT || cause == EFBIG)))
        return FAIL(error, ERROR_EXHAUSTED,
                    "Free space in the daemon's --state-dir, or delete data sets or jobs.",
                    "The daemon's disk is full, so its database cannot be written");
    if (kind == SQLITE_NOMEM)
        return FAIL_OUT_OF_MEMORY(error);
    if (kind == SQLITE_CORRUPT || kind == SQLITE_NOTADB)
        return FAIL(error, ERROR_DATA_LOSS,
                    "Restore a backup with \"recurd restore\", or move " DATABASE_NAME
                    " aside to start without its jobs, tokens and published models.",
                    "The daemon's database is damaged: %s", sqlite3_errstr(status));
    return FAIL(error, ERROR_INTERNAL, "Check the disk and permissions of its --state-dir.",
                "The daemon's database failed: %s", sqlite3_errstr(status));
}

static int bind_value(sqlite3_stmt *statement, int place, struct sql_value value)
{
    switch (value.type) {
    case SQLITE_INTEGER:
        return sqlite3_bind_int64(statement, place, value.integer);
    case SQLITE_FLOAT:
        return sqlite3_bind_double(statement, place, value.real);
    case SQLITE_TEXT:
        return sqlite3_bind_text(statement, place, value.bytes, -1, SQLITE_STATIC);
    default:
        return sqlite3_bind_blob(statement, place, value.bytes ? value.bytes : "",
                                 (int)value.integer, SQLITE_STATIC);
    }
}

/* Until this succeeds nothing may run: a change would be acknowledged, and never committed. */
static int roll_back_if_needed(struct database *database)
{
    int status = SQLITE_OK;
    if (database->needs_rollback && !sqlite3_get_autocommit(database->handle))
        status = sqlite3_exec(database->handle, "ROLLBACK", NULL, NULL, NULL);
    database->needs_rollback = status != SQLITE_OK;
    return status;
}

struct query database_query(struct database *database, const char *sql,
                            const struct sql_value *values)
{
    struct query query = {.database = database, .status = roll_back_if_needed(database)};
    if (query.status == SQLITE_OK)
        query.status = sqlite3_prepare_v2(database->handle, sql, -1, &query.row, NULL);
    for (int i = 0; query.status == SQLITE_OK && values && values[i].type; i++)
        query.status = bind_value(query.row, i + 1, values[i]);
    return query;
}

bool query_next(struct query *query)
{
    if (query->status == SQLITE_OK || query->status == SQLITE_ROW)
        query->status = sqlite3_step(query->row);
    return query->status == SQLITE_ROW;
}

bool query_end(struct query *query, struct error *error)
{
    bool ok = query->status == SQLITE_OK || query->status == SQLITE_ROW ||
              query->status == SQLITE_DONE || explain(query->database, query->status, error);
    sqlite3_finalize(query->row);
    return ok;
}

int64_t query_integer(const struct query *query, int column)
{
    return sqlite3_column_int64(query->row, column);
}

double query_real(const struct query *query, int column)
{
    bool is_null = sqlite3_column_type(query->row, column) == SQLITE_NULL;
    return is_null ? NAN : sqlite3_column_double(query->row, column);
}

/* NULL stands both for nothing and for a lack of memory. */
static const void *or_empty(struct query *query, const void *contents)
{
    if (!contents && sqlite3_errcode(query->database->handle) == SQLITE_NOMEM)
        query->status = SQLITE_NOMEM;
    return contents ? contents : "";
}

const char *query_text(struct query *query, int column)
{
    return or_empty(query, sqlite3_column_text(query->row, column));
}

const uint8_t *query_bytes(struct query *query, int column, size_t *bytes)
{
    const void *data = sqlite3_column_blob(query->row, column);
    const uint8_t *contents = or_empty(query, data);
    *bytes = data ? (size_t)sqlite3_column_bytes(query->row, column) : 0;
    return contents;
}

bool database_run(struct database *database, const char *sql, const struct sql_value *values,
                  struct error *error)
{
    struct query query = database_query(database, sql, values);
    while (query_next(&query))
        continue;
    return query_end(&query, error);
}

static bool run_script(struct database *database, const char *sql, struct error *error)
{
    int status = roll_back_if_needed(database);
    if (status == SQLITE_OK)
        status = sqlite3_exec(database->handle, sql, NULL, NULL, NULL);
    return status == SQLITE_OK || explain(database, status, error);
}

bool database_integer(struct database *database, const char *sql, const struct sql_value *values,
                      int64_t *integer, struct error *error)
{
    struct query query = database_query(database, sql, values);
    *integer = query_next(&query) ? query_integer(&query, 0) : 0;
    return query_end(&query, error);
}

bool database_begin(struct database *database, struct error *error)
{
    return run_script(database, "BEGIN IMMEDIATE", error);
}

bool database_end(struct database *database, bool ok, struct error *error)
{
    ok = ok && run_script(database, "COMMIT", error);
    database->needs_rollback = true;
    roll_back_if_needed(database);
    return ok;
}

bool database_change_urgently(struct database *database,
                              bool (*change)(struct database *database, const void *subject,
                                             struct error *error),
                              const void *subject, struct error *error)
{
    if (change(database, subject, error))
        return true;
    if (error->code != ERROR_EXHAUSTED)
        return false;
    reserve_release(&database->reserve);
    /* After a checkpoint the log starts again in the room that it already has. */
    database_sync_checkpoint_now(&database->sync, database->handle);
    /* A success leaves no error behind, since some callers answer with it. */
    *error = (struct error){0};
    bool ok = change(database, subject, error);
    database_sync_checkpoint_now(&database->sync, database->handle);
    reserve_refill(&database->reserve);
    return ok;
}

struct statement {
    const char *sql;
    const struct sql_value *values;
};

static bool run_statement(struct database *database, const void *subject, struct error *error)
{
    const struct statement *statement = subject;
    return database_run(database, statement->sql, statement->values, error);
}

bool database_run_urgently(struct database *database, const char *sql,
                           const struct sql_value *values, struct error *error)
{
    return database_change_urgently(database, run_statement, &(struct statement){sql, values},
                                    error);
}

static bool migrate(struct database *database, struct error *error)
{
    int64_t version;
    if (!database_integer(database, "PRAGMA user_version", NULL, &version, error))
        return false;
    if (version < 0 || version > (int64_t)schema_version)
        return FAIL(error, ERROR_PRECONDITION, "Use the release of recurd that wrote it.",
                    "The database has schema version %d, and this release knows up to %zu",
                    (int)version, schema_version);
    database->is_new = version == 0;
    for (; version < (int64_t)schema_version; version++) {
        char stamp[48] = "";
        text_append(stamp, sizeof stamp, "PRAGMA user_version = %d", (int)version + 1);
        bool ok = database_begin(database, error) &&
                  run_script(database, schema_steps[version], error) &&
                  run_script(database, stamp, error);
        if (!database_end(database, ok, error))
            return false;
    }
    return true;
}

bool database_open(struct database *database, const struct state_directory *state,
                   struct error *error)
{
    /* Deleted rows are overwritten: they hold users' names for things, and their models' layouts.
     */
    static const char settings[] = "PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON;"
                                   "PRAGMA cache_size = -512; PRAGMA secure_delete = ON;"
                                   "PRAGMA temp_store = MEMORY;"
                                   "PRAGMA journal_size_limit = " LOG_LIMIT_BYTES;
    char path[PATH_MAX] = "";
    text_append(path, sizeof path, "%s/" DATABASE_NAME, state->directory);
    *database = (struct database){.reserve.descriptor = -1,
                                  .is_private = state->settings->worker.is_private};
    if (!database->is_private)
        reserve_open(&database->reserve, state->directory);
    /* Opening writes too. */
    reserve_release(&database->reserve);
    /* SQLite would let everyone read it, and gives its other files the same mode. */
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (file >= 0)
        close(file);
    int status =
        sqlite3_open_v2(path, &database->handle, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL);
    if (status == SQLITE_OK)
        status = sqlite3_busy_timeout(database->handle, BUSY_MILLISECONDS);
    if (status == SQLITE_OK)
        status = sqlite3_wal_autocheckpoint(database->handle, CHECKPOINT_FRAMES);
    bool ok = (status == SQLITE_OK || explain(database, status, error)) &&
              run_script(database,
                         database->is_private ? "PRAGMA synchronous = OFF"
                                              : "PRAGMA synchronous = NORMAL",
                         error) &&
              run_script(database, settings, error) && migrate(database, error);
    reserve_refill(&database->reserve);
    if (!ok)
        error_prefix(error, "%s", path);
    return ok;
}

void database_close(struct database *database)
{
    char path[PATH_MAX] = "";
    const char *name = database->handle ? sqlite3_db_filename(database->handle, "main") : NULL;
    text_copy(path, sizeof path, name ? name : "");
    if (database->handle)
        reserve_close(&database->reserve);
    sqlite3_close(database->handle);
    database->handle = NULL;
    if (database->is_private)
        unlink(path);
}
