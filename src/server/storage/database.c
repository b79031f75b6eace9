#include "server/storage/database.h"

#include "server/storage/schema.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <unistd.h>

/* A backup holds the write lock for a moment. */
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
                    " aside to start without its jobs and tokens.",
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

/* Until this succeeds nothing may run: a change would be acknowledged, and might not last. */
static int settle(struct database *database)
{
    int status = SQLITE_OK;
    if (database->is_unsettled && !sqlite3_get_autocommit(database->handle))
        status = sqlite3_exec(database->handle, "ROLLBACK", NULL, NULL, NULL);
    if (database->is_unsettled && status == SQLITE_OK && !database->is_private)
        status = sqlite3_exec(database->handle, "PRAGMA synchronous = FULL", NULL, NULL, NULL);
    database->is_unsettled = status != SQLITE_OK;
    return status;
}

static void settle_now_or_later(struct database *database)
{
    database->is_unsettled = true;
    settle(database);
}

struct query database_query(struct database *database, const char *sql,
                            const struct sql_value *values)
{
    struct query query = {.database = database, .status = settle(database)};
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
    int status = settle(database);
    if (status == SQLITE_OK)
        status = sqlite3_exec(database->handle, sql, NULL, NULL, NULL);
    return status == SQLITE_OK || explain(database, status, error);
}

static bool become_lazy(struct database *database, struct error *error)
{
    return database->is_private || run_script(database, "PRAGMA synchronous = NORMAL", error);
}

bool database_run_lazily(struct database *database, const char *sql, const struct sql_value *values,
                         struct error *error)
{
    bool ok = become_lazy(database, error) && database_run(database, sql, values, error);
    settle_now_or_later(database);
    return ok;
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
    if (!sqlite3_get_autocommit(database->handle))
        settle_now_or_later(database);
    return ok;
}

bool database_begin_lazily(struct database *database, struct error *error)
{
    return become_lazy(database, error) && database_begin(database, error);
}

bool database_end_lazily(struct database *database, bool ok, struct error *error)
{
    ok = database_end(database, ok, error);
    settle_now_or_later(database);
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
    sqlite3_wal_checkpoint_v2(database->handle, NULL, SQLITE_CHECKPOINT_PASSIVE, NULL, NULL);
    /* A success leaves no error behind, since some callers answer with it. */
    *error = (struct error){0};
    bool ok = change(database, subject, error);
    sqlite3_wal_checkpoint_v2(database->handle, NULL, SQLITE_CHECKPOINT_PASSIVE, NULL, NULL);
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
                                   "PRAGMA wal_autocheckpoint = 256; PRAGMA temp_store = MEMORY;"
                                   "PRAGMA journal_size_limit = 1048576";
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
    bool ok =
        (status == SQLITE_OK || explain(database, status, error)) &&
        run_script(database,
                   database->is_private ? "PRAGMA synchronous = OFF" : "PRAGMA synchronous = FULL",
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
