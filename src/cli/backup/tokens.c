/* A backup cannot know which of its tokens were revoked after it was taken. So each is revoked as
 * it is restored, unless a later state vouches for it. */
#include "cli/backup/steps.h"

#include "server/storage/database.h"

static bool run(sqlite3 *handle, const char *sql, const char *text)
{
    sqlite3_stmt *statement = NULL;
    bool ok = sqlite3_prepare_v2(handle, sql, -1, &statement, NULL) == SQLITE_OK &&
              (!text || sqlite3_bind_text(statement, 1, text, -1, SQLITE_STATIC) == SQLITE_OK) &&
              sqlite3_step(statement) == SQLITE_DONE;
    sqlite3_finalize(statement);
    return ok;
}

#define REVOKE "UPDATE main.tokens SET revoked_at = strftime('%s') + 0 WHERE revoked_at = 0"
#define UNLESS_GOOD " AND sha256 NOT IN (SELECT sha256 FROM later.tokens WHERE revoked_at = 0)"

bool backup_revoke_tokens(const char *restored, struct restored_tokens *tokens, struct error *error)
{
    const char *later_state = tokens->later_state;
    struct file_path path = path_join(restored, DATABASE_NAME);
    struct file_path later = path_join(later_state ? later_state : "", DATABASE_NAME);
    sqlite3 *handle = NULL;
    bool ok = sqlite3_open_v2(path.text, &handle, SQLITE_OPEN_READWRITE, NULL) == SQLITE_OK &&
              (later_state ? run(handle, "ATTACH ? AS later", later.text) &&
                                 run(handle, REVOKE UNLESS_GOOD, NULL)
                           : run(handle, REVOKE, NULL));
    if (ok)
        tokens->revoked_count = sqlite3_changes(handle);
    else if (later_state)
        error_set(error, ERROR_PRECONDITION,
                  "Give --keep-tokens a state directory that you can read, or leave it out.",
                  "Cannot compare the tokens with those in %s: %s", later.text,
                  sqlite3_errmsg(handle));
    else
        error_set(error, ERROR_PRECONDITION, "Check the free space.",
                  "Cannot revoke the tokens in %s: %s", path.text, sqlite3_errmsg(handle));
    sqlite3_close(handle);
    return ok;
}
