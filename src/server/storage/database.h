/* The state directory's SQLite database: users, tokens, jobs and their history. Statements run on
 * the loop's thread, and do not wait for the disk: whoever needs a change to be there awaits
 * `sync`. */
#ifndef RECURD_SERVER_STORAGE_DATABASE_H
#define RECURD_SERVER_STORAGE_DATABASE_H

#include "server/storage/database_sync.h"
#include "server/storage/disk_reserve.h"
#include "server/storage/state_directory.h"

struct database {
    sqlite3 *handle;
    struct database_sync sync;
    struct reserve reserve;
    bool is_new;
    bool needs_rollback; /* a transaction could not be rolled back */
    bool is_private;     /* it is removed when the daemon stops, so nothing is synchronised */
};

/* Creates the tables, or brings those of an earlier release up to date. */
bool database_open(struct database *database, const struct state_directory *state,
                   struct error *error);
void database_close(struct database *database);

/* A statement's parameter. Text and bytes must outlast the statement. */
struct sql_value {
    int type;
    int64_t integer;
    double real;
    const void *bytes;
};

#define SQL_INTEGER(value) ((struct sql_value){SQLITE_INTEGER, .integer = (int64_t)(value)})
#define SQL_REAL(value) ((struct sql_value){SQLITE_FLOAT, .real = (value)})
#define SQL_TEXT(value) ((struct sql_value){SQLITE_TEXT, .bytes = (value)})
#define SQL_BYTES(data, size) ((struct sql_value){SQLITE_BLOB, (int64_t)(size), .bytes = (data)})
#define SQL_VALUES(...) ((const struct sql_value[]){__VA_ARGS__, {0}})

/* A statement that is under way. A failure shows as no more rows, and query_end reports it. */
struct query {
    struct database *database;
    sqlite3_stmt *row;
    int status;
};

/* `values` is NULL, or from SQL_VALUES. */
struct query database_query(struct database *database, const char *sql,
                            const struct sql_value *values);
bool query_next(struct query *query);
bool query_end(struct query *query, struct error *error);

int64_t query_integer(const struct query *query, int column);
/* NaN is stored as NULL, and comes back as NaN. */
double query_real(const struct query *query, int column);
/* Never NULL. It lasts until the next row. */
const char *query_text(struct query *query, int column);
const uint8_t *query_bytes(struct query *query, int column, size_t *bytes);

bool database_run(struct database *database, const char *sql, const struct sql_value *values,
                  struct error *error);
/* The first column of the first row, or 0 if there is none. */
bool database_integer(struct database *database, const char *sql, const struct sql_value *values,
                      int64_t *integer, struct error *error);

bool database_begin(struct database *database, struct error *error);
/* Commits if `ok`, and otherwise rolls back. */
bool database_end(struct database *database, bool ok, struct error *error);

/* For what must work on a full disk. `change` is a statement or a whole transaction, and is made
 * again with the room of the reserve if there is no other. */
bool database_change_urgently(struct database *database,
                              bool (*change)(struct database *database, const void *subject,
                                             struct error *error),
                              const void *subject, struct error *error);
bool database_run_urgently(struct database *database, const char *sql,
                           const struct sql_value *values, struct error *error);

#endif
