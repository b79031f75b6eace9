#include "server/storage/models.h"

#include "base/directories.h"
#include "base/random.h"
#include "server/storage/stray_files.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define VERSIONS "model_versions JOIN models ON model = models.number"
/* Its three parameters are USER_VALUES. */
#define IS_USABLE                                                                                  \
    "(? OR models.user = ? OR is_public OR EXISTS"                                                 \
    " (SELECT 1 FROM model_shares WHERE model_shares.model = models.number AND guest = ?))"
#define USER_VALUES(user)                                                                          \
    SQL_INTEGER((user).is_admin), SQL_INTEGER((user).number), SQL_TEXT((user).name)
#define USABLE_VERSIONS_WHERE                                                                      \
    "SELECT model_versions.number, model, file, users.name, models.name, version, published_at,"   \
    " bytes, is_public FROM " VERSIONS " JOIN users ON models.user = users.number"                 \
    " WHERE " IS_USABLE " AND "

static void remove_if_stray(void *owner, const char *name, const char *path,
                            const struct stat *status)
{
    (void)status;
    struct models *models = owner;
    uint64_t key = model_key_of_file(name);
    int64_t is_needed;
    if (key != NO_MODEL &&
        database_integer(models->database, "SELECT 1 FROM model_versions WHERE file = ?",
                         SQL_VALUES(SQL_INTEGER(key)), &is_needed, &(struct error){0}) &&
        !is_needed)
        unlink(path);
}

void models_sweep(struct models *models)
{
    sweep_stray_files(models->database, models->settings->model_directory, remove_if_stray, models);
}

static void remove_if_model(void *unused, const char *name, const char *path,
                            const struct stat *status)
{
    (void)unused, (void)status;
    if (model_key_of_file(name) != NO_MODEL)
        unlink(path);
}

void models_clear(struct models *models)
{
    visit_files(models->settings->model_directory, remove_if_model, NULL);
}

bool model_version_next(struct query *query, struct model_version *version)
{
    *version = (struct model_version){0};
    if (!query_next(query))
        return false;
    version->number = query_integer(query, 0);
    version->model = query_integer(query, 1);
    version->key = (uint64_t)query_integer(query, 2);
    text_copy(version->owner, sizeof version->owner, query_text(query, 3));
    text_copy(version->name, sizeof version->name, query_text(query, 4));
    version->version = (uint32_t)query_integer(query, 5);
    version->published_at = query_real(query, 6);
    version->bytes = (uint64_t)query_integer(query, 7);
    version->is_public = query_integer(query, 8) != 0;
    return true;
}

static bool read_first(struct query query, struct model_version *version, struct error *error)
{
    model_version_next(&query, version);
    return query_end(&query, error);
}

bool models_find(struct models *models, struct model_user user, const char *owner, const char *name,
                 uint32_t number, struct model_version *version, struct error *error)
{
    struct query query = database_query(
        models->database,
        USABLE_VERSIONS_WHERE
        "users.name = ? AND models.name = ? AND ? IN (0, version) ORDER BY version DESC LIMIT 1",
        SQL_VALUES(USER_VALUES(user), SQL_TEXT(owner), SQL_TEXT(name), SQL_INTEGER(number)));
    if (!read_first(query, version, error))
        return false;
    if (version->number != 0)
        return true;
    struct short_text which = {""};
    if (number > 0)
        text_append(which.text, sizeof which.text, "version %u of a ", number);
    bool sees_all = user.is_admin || strcmp(owner, user.name) == 0;
    return FAIL(error, ERROR_NOT_FOUND,
                sees_all ? "\"recurd models\" lists them. Write another user's as OWNER/NAME."
                         : "Ask its owner to share it. \"recurd models\" lists those you may use.",
                "\"%.64s\" has no %smodel named \"%.128s\"%s", owner, which.text, name,
                sees_all ? "" : " that is shared with you");
}

bool models_find_published(struct models *models, struct model_user owner, const char *name,
                           const char *request_id, struct model_version *version,
                           struct error *error)
{
    return read_first(
        database_query(models->database,
                       USABLE_VERSIONS_WHERE
                       "models.user = ? AND models.name = ? AND request_id = nullif(?, '')",
                       SQL_VALUES(USER_VALUES(owner), SQL_INTEGER(owner.number), SQL_TEXT(name),
                                  SQL_TEXT(request_id))),
        version, error);
}

bool models_check_use(struct models *models, struct model_user user, uint64_t key,
                      struct error *error)
{
    int64_t may_use;
    return database_integer(models->database,
                            "SELECT 1 FROM " VERSIONS " WHERE " IS_USABLE " AND file = ?",
                            SQL_VALUES(USER_VALUES(user), SQL_INTEGER(key)), &may_use, error) &&
           (may_use ||
            FAIL(error, ERROR_NOT_FOUND, "\"recurd models\" lists those that you may use.",
                 "This version of the published model has been deleted, or is not shared with "
                 "\"%s\" any more",
                 user.name));
}

struct query models_list(struct models *models, struct model_user user, uint64_t first_number)
{
    return database_query(models->database,
                          USABLE_VERSIONS_WHERE
                          "model_versions.number >= ? ORDER BY model_versions.number",
                          SQL_VALUES(USER_VALUES(user), SQL_INTEGER(first_number)));
}

bool models_read_shares(struct models *models, int64_t model, struct model_shares *shares,
                        struct error *error)
{
    struct query query = database_query(
        models->database, "SELECT guest FROM model_shares WHERE model = ? ORDER BY guest",
        SQL_VALUES(SQL_INTEGER(model)));
    for (shares->count = 0; shares->count < MAX_MODEL_SHARES && query_next(&query); shares->count++)
        text_copy(shares->users[shares->count], sizeof *shares->users, query_text(&query, 0));
    return query_end(&query, error);
}

bool models_read_signature(struct models *models, int64_t number, uint8_t *to, size_t *bytes,
                           struct error *error)
{
    struct query query =
        database_query(models->database, "SELECT signature FROM model_versions WHERE number = ?",
                       SQL_VALUES(SQL_INTEGER(number)));
    *bytes = 0;
    if (query_next(&query)) {
        const uint8_t *stored = query_bytes(&query, 0, bytes);
        *bytes = LESSER(*bytes, MAX_MESSAGE_BYTES);
        memcpy(to, stored, *bytes);
    }
    return query_end(&query, error);
}

bool models_have_room(struct models *models, struct model_user owner, struct error *error)
{
    int64_t count;
    return database_integer(models->database, "SELECT count(*) FROM " VERSIONS " WHERE user = ?",
                            SQL_VALUES(SQL_INTEGER(owner.number)), &count, error) &&
           (count < MAX_MODEL_VERSIONS ||
            FAIL(error, ERROR_EXHAUSTED, "Delete some with \"recurd models delete\".",
                 "\"%s\" has %d versions of published models, which is the limit", owner.name,
                 MAX_MODEL_VERSIONS));
}

bool models_draw_key(const struct models *models, uint32_t owner, uint64_t *key,
                     struct error *error)
{
    char digits[MODEL_KEY_DIGITS - OWNER_DIGITS + 1];
    do {
        if (!random_digits(digits, sizeof digits - 1, error))
            return false;
        *key = (uint64_t)owner << 32 | strtoull(digits, NULL, 16);
    } while (access(model_path(models->settings, *key).text, F_OK) == 0);
    return true;
}

bool models_add(struct models *models, const struct new_version *version, struct error *error)
{
    struct database *database = models->database;
    uint32_t owner = model_owner(version->key);
    bool ok = database_begin(database, error) &&
              database_run(database,
                           "INSERT INTO models (user, name) VALUES (?, ?)"
                           " ON CONFLICT DO UPDATE SET last_version = last_version + 1",
                           SQL_VALUES(SQL_INTEGER(owner), SQL_TEXT(version->name)), error) &&
              database_run(database,
                           "INSERT INTO model_versions"
                           " (model, version, file, published_at, bytes, request_id, signature)"
                           " SELECT number, last_version, ?, ?, ?, ?, ? FROM models"
                           " WHERE user = ? AND name = ?",
                           SQL_VALUES(SQL_INTEGER(version->key), SQL_REAL(wall_clock_seconds()),
                                      SQL_INTEGER(version->bytes), SQL_TEXT(version->request_id),
                                      SQL_BYTES(version->signature, version->signature_bytes),
                                      SQL_INTEGER(owner), SQL_TEXT(version->name)),
                           error);
    return database_end(database, ok, error);
}

static bool add_shares(struct database *database, const struct share_change *change,
                       struct error *error)
{
    struct sql_value model = SQL_INTEGER(change->latest->model);
    for (size_t i = 0; i < change->user_count; i++)
        if (!database_run(database, "INSERT OR IGNORE INTO model_shares VALUES (?, ?)",
                          SQL_VALUES(model, SQL_TEXT(change->users[i])), error))
            return false;
    int64_t count;
    return database_integer(database, "SELECT count(*) FROM model_shares WHERE model = ?",
                            SQL_VALUES(model), &count, error) &&
           (count <= MAX_MODEL_SHARES ||
            FAIL(error, ERROR_EXHAUSTED, "Share it with everyone, or take it back from some.",
                 "The model would be shared with %d users, and the limit is %d", (int)count,
                 MAX_MODEL_SHARES));
}

/* A request that would leave someone their access is refused, as when a name is mistyped. */
static bool remove_shares(struct database *database, const struct share_change *change,
                          struct error *error)
{
    struct sql_value model = SQL_INTEGER(change->latest->model);
    if (change->everyone)
        return database_run(database, "DELETE FROM model_shares WHERE model = ?", SQL_VALUES(model),
                            error);
    if (change->latest->is_public)
        return FAIL(error, ERROR_PRECONDITION,
                    "Take it back from everyone, and then share it with those who are to have it.",
                    "The model \"%s\" is shared with everyone, so nobody can be left out",
                    change->latest->name);
    for (size_t i = 0; i < change->user_count; i++) {
        if (!database_run(database, "DELETE FROM model_shares WHERE model = ? AND guest = ?",
                          SQL_VALUES(model, SQL_TEXT(change->users[i])), error))
            return false;
        if (sqlite3_changes(database->handle) == 0)
            return FAIL(error, ERROR_NOT_FOUND,
                        "Nothing was changed. \"recurd models\" shows whom it is shared with.",
                        "The model \"%s\" is not shared with \"%s\"", change->latest->name,
                        change->users[i]);
    }
    return true;
}

static bool write_shares(struct database *database, const void *subject, struct error *error)
{
    const struct share_change *change = subject;
    bool ok =
        database_begin(database, error) &&
        (change->revokes ? remove_shares : add_shares)(database, change, error) &&
        (!change->everyone ||
         database_run(database, "UPDATE models SET is_public = ? WHERE number = ?",
                      SQL_VALUES(SQL_INTEGER(!change->revokes), SQL_INTEGER(change->latest->model)),
                      error));
    return database_end(database, ok, error);
}

bool models_change_shares(struct models *models, const struct share_change *change,
                          struct error *error)
{
    return change->revokes ? database_change_urgently(models->database, write_shares, change, error)
                           : write_shares(models->database, change, error);
}

struct file_removal {
    struct sync_waiter waiter;
    struct models *models;
    uint64_t key;
};

/* A full disk needs the room. After any other failure the file goes at the next start. */
static void remove_file(void *owner, const struct error *error)
{
    struct file_removal *removal = owner;
    struct models *models = removal->models;
    if (!error || error->code == ERROR_EXHAUSTED)
        unlink(model_path(models->settings, removal->key).text);
    free(removal);
    reserve_refill(&models->database->reserve);
    tmpfs_recount(models->tmpfs);
}

static bool delete_version(struct models *models, uint64_t key, struct error *error)
{
    struct file_removal *removal = malloc(sizeof *removal);
    if (!removal)
        return FAIL_OUT_OF_MEMORY(error);
    *removal = (struct file_removal){{removal, .on_end = remove_file}, models, key};
    bool ok = database_run_urgently(models->database, "DELETE FROM model_versions WHERE file = ?",
                                    SQL_VALUES(SQL_INTEGER(key)), error);
    if (ok)
        database_sync_await(&models->database->sync, &removal->waiter);
    else
        free(removal);
    return ok;
}

/* One at a time, since the disk's reserve has room for only so much. */
bool models_delete(struct models *models, uint32_t owner, int64_t model, uint32_t version,
                   uint32_t *deleted, struct error *error)
{
    for (int64_t key;; ++*deleted) {
        if (!database_integer(
                models->database,
                "SELECT file FROM " VERSIONS " WHERE user = ? AND ? IN (0, model)"
                " AND ? IN (0, version) ORDER BY models.name, version LIMIT 1",
                SQL_VALUES(SQL_INTEGER(owner), SQL_INTEGER(model), SQL_INTEGER(version)), &key,
                error))
            return false;
        if (key == NO_MODEL)
            return true;
        if (!delete_version(models, (uint64_t)key, error))
            return false;
    }
}

bool models_forget_user(struct models *models, const char *name, struct error *error)
{
    return database_run_urgently(models->database, "DELETE FROM model_shares WHERE guest = ?",
                                 SQL_VALUES(SQL_TEXT(name)), error);
}
