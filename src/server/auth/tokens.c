#include "server/auth/tokens.h"

#include "base/random.h"
#include "server/config/sha256.h"

#include <openssl/crypto.h>
#include <string.h>

#define ID_AT (sizeof TOKEN_PREFIX - 1)
/* For one user. Those that have ended are forgotten to make room. */
#define MAX_TOKENS 64

static const char new_token_hint[] = "Get a new one with \"recurd token create\".";

bool fail_as_revoked(struct error *error)
{
    return FAIL(error, ERROR_UNAUTHENTICATED, new_token_hint, "The token has been revoked");
}

static bool has_time_left(const struct caller *caller, struct error *error)
{
    return caller->expires_at == 0 || wall_clock_seconds() < caller->expires_at ||
           FAIL(error, ERROR_UNAUTHENTICATED, new_token_hint, "The token has expired");
}

static bool admit_listed(struct users *users, const struct listed_token *listed,
                         struct caller *caller, struct error *error)
{
    int64_t is_revoked;
    if (!database_integer(users->database, "SELECT 1 FROM revoked_file_tokens WHERE sha256 = ?",
                          SQL_VALUES(SQL_BYTES(listed->sha256, sizeof listed->sha256)), &is_revoked,
                          error))
        return false;
    if (is_revoked)
        return fail_as_revoked(error);
    *caller =
        (struct caller){users_enter(users, listed->user, error), .token_number = listed->number};
    return caller->user != NULL;
}

bool tokens_check(struct users *users, const char *text, size_t length, struct caller *caller,
                  struct error *error)
{
    char id[TOKEN_ID_DIGITS + 1] = "";
    uint8_t digest[SHA256_DIGEST_LENGTH];
    if (length == TOKEN_LENGTH)
        memcpy(id, text + ID_AT, TOKEN_ID_DIGITS);
    if (!sha256_of(text, length, digest, error))
        return false;
    const struct listed_token *listed = token_list_find(&users->settings->users.tokens, digest);
    if (listed)
        return admit_listed(users, listed, caller, error);
    struct query query = database_query(
        users->database,
        "SELECT sha256, user, is_admin, number, expires_at, revoked_at FROM tokens WHERE id = ?",
        SQL_VALUES(SQL_TEXT(id)));
    struct caller found = {0};
    bool is_revoked = false;
    size_t bytes;
    const uint8_t *stored = query_next(&query) ? query_bytes(&query, 0, &bytes) : NULL;
    if (stored && bytes == sizeof digest && CRYPTO_memcmp(stored, digest, sizeof digest) == 0) {
        found.user = users_find_number(users, (uint32_t)query_integer(&query, 1));
        found.is_admin = query_integer(&query, 2);
        found.token_number = query_integer(&query, 3);
        found.expires_at = query_real(&query, 4);
        is_revoked = query_real(&query, 5) != 0;
    }
    if (!query_end(&query, error))
        return false;
    if (!found.user)
        return FAIL(error, ERROR_UNAUTHENTICATED,
                    "Check that it was copied whole, and that this daemon made it.",
                    "The daemon does not know the token");
    if (is_revoked)
        return fail_as_revoked(error);
    if (!has_time_left(&found, error))
        return false;
    *caller = found;
    return true;
}

bool tokens_still_hold(const struct users *users, const struct caller *caller, struct error *error)
{
    bool is_unlisted = caller->token_number < 0 &&
                       !token_list_has_number(&users->settings->users.tokens, caller->token_number);
    return is_unlisted ? fail_as_revoked(error) : has_time_left(caller, error);
}

bool tokens_revoke_all_of(struct users *users, const struct user *user, int64_t spared_number,
                          uint32_t *revoked, struct error *error)
{
    struct database *database = users->database;
    const struct token_list *list = &users->settings->users.tokens;
    if (!database_run_urgently(
            database,
            "UPDATE tokens SET revoked_at = ? WHERE user = ? AND number != ? AND revoked_at = 0",
            SQL_VALUES(SQL_REAL(wall_clock_seconds()), SQL_INTEGER(user->number),
                       SQL_INTEGER(spared_number)),
            error))
        return false;
    *revoked = (uint32_t)sqlite3_changes(database->handle);
    for (const struct listed_token *at = list->items; at < list->items + list->count; at++) {
        if (strcmp(at->user, user->name) != 0 || at->number == spared_number)
            continue;
        if (!database_run_urgently(database, "INSERT OR IGNORE INTO revoked_file_tokens VALUES (?)",
                                   SQL_VALUES(SQL_BYTES(at->sha256, sizeof at->sha256)), error))
            return false;
        *revoked += (uint32_t)sqlite3_changes(database->handle);
    }
    return true;
}

static bool make_room(struct database *database, const struct user *user, struct error *error)
{
    static const char count_sql[] = "SELECT count(*) FROM tokens WHERE user = ?";
    const struct sql_value *holder = SQL_VALUES(SQL_INTEGER(user->number));
    int64_t count;
    if (!database_integer(database, count_sql, holder, &count, error))
        return false;
    if (count >= MAX_TOKENS &&
        (!database_run(database,
                       "DELETE FROM tokens WHERE user = ? AND"
                       " (revoked_at > 0 OR expires_at BETWEEN 1 AND strftime('%s') + 0)",
                       holder, error) ||
         !database_integer(database, count_sql, holder, &count, error)))
        return false;
    return count < MAX_TOKENS ||
           FAIL(error, ERROR_EXHAUSTED, "Revoke one.", "\"%s\" has %d tokens, which is the limit",
                user->name, MAX_TOKENS);
}

bool tokens_create(struct users *users, const struct user *user, Recurd__V1__Token *token,
                   struct new_token *made, struct error *error)
{
    char secret[TOKEN_SECRET_DIGITS + 1];
    uint8_t digest[SHA256_DIGEST_LENGTH];
    if (!random_digits(made->id, TOKEN_ID_DIGITS, error) ||
        !random_digits(secret, TOKEN_SECRET_DIGITS, error))
        return false;
    snprintf(made->text, sizeof made->text, TOKEN_PREFIX "%s_%s", made->id, secret);
    token->id = made->id;
    return sha256_of(made->text, TOKEN_LENGTH, digest, error) &&
           make_room(users->database, user, error) &&
           database_run(users->database,
                        "INSERT INTO tokens (id, sha256, user, is_admin, label, created_at,"
                        " expires_at) VALUES (?, ?, ?, ?, ?, ?, ?)",
                        SQL_VALUES(SQL_TEXT(token->id), SQL_BYTES(digest, sizeof digest),
                                   SQL_INTEGER(user->number), SQL_INTEGER(token->is_admin),
                                   SQL_TEXT(token->label), SQL_REAL(token->created_at),
                                   SQL_REAL(token->expires_at)),
                        error);
}
