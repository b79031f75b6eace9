#include "server/auth/tokens.h"

#include "base/log.h"
#include "base/random.h"
#include "server/config/sha256.h"
#include "server/server.h"

#include <math.h>
#include <openssl/crypto.h>
#include <string.h>

#define PREFIX "recurd_"
#define ID_DIGITS 12
/* 256 random bits, so a fast hash is enough. */
#define SECRET_DIGITS 64
#define ID_AT (sizeof PREFIX - 1)
#define TOKEN_LENGTH (ID_AT + ID_DIGITS + 1 + SECRET_DIGITS)
#define MAX_LABEL_BYTES 128
/* For one user. Those that have ended are forgotten to make room. */
#define MAX_TOKENS 64
#define TOKENS_IN_A_PAGE 32

static const char new_token_hint[] = "Get a new one with \"recurd token create\".";

static bool fail_as_revoked(struct error *error)
{
    return FAIL(error, ERROR_UNAUTHENTICATED, new_token_hint, "The token has been revoked");
}

static bool has_time_left(const struct caller *caller, struct error *error)
{
    return caller->expires_at == 0 || wall_clock_seconds() < caller->expires_at ||
           FAIL(error, ERROR_UNAUTHENTICATED, new_token_hint, "The token has expired");
}

static bool admit_listed(struct server *server, const struct listed_token *listed,
                         struct caller *caller, struct error *error)
{
    int64_t is_revoked;
    if (!database_integer(&server->database, "SELECT 1 FROM revoked_file_tokens WHERE sha256 = ?",
                          SQL_VALUES(SQL_BYTES(listed->sha256, sizeof listed->sha256)), &is_revoked,
                          error))
        return false;
    if (is_revoked)
        return fail_as_revoked(error);
    *caller = (struct caller){users_enter(&server->users, listed->user, error),
                              .token_number = listed->number};
    return caller->user != NULL;
}

bool tokens_check(struct server *server, const char *text, size_t length, struct caller *caller,
                  struct error *error)
{
    char id[ID_DIGITS + 1] = "";
    uint8_t digest[SHA256_DIGEST_LENGTH];
    if (length == TOKEN_LENGTH)
        memcpy(id, text + ID_AT, ID_DIGITS);
    if (!sha256_of(text, length, digest, error))
        return false;
    const struct listed_token *listed = token_list_find(&server->settings.users.tokens, digest);
    if (listed)
        return admit_listed(server, listed, caller, error);
    struct query query = database_query(
        &server->database,
        "SELECT sha256, user, is_admin, number, expires_at, revoked_at FROM tokens WHERE id = ?",
        SQL_VALUES(SQL_TEXT(id)));
    struct caller found = {0};
    bool is_revoked = false;
    size_t bytes;
    const uint8_t *stored = query_next(&query) ? query_bytes(&query, 0, &bytes) : NULL;
    if (stored && bytes == sizeof digest && CRYPTO_memcmp(stored, digest, sizeof digest) == 0) {
        found.user = users_find_number(&server->users, (uint32_t)query_integer(&query, 1));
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

void tokens_end_expired_calls(struct server *server)
{
    struct error error;
    for (struct call *call = server->calls; call; call = call->next)
        if (!has_time_left(&call->caller, &error))
            call_interrupt(call, &error);
}

void tokens_end_unlisted_calls(struct server *server)
{
    struct error reason;
    fail_as_revoked(&reason);
    for (struct call *call = server->calls; call; call = call->next)
        if (call->caller.token_number < 0 &&
            !token_list_has_number(&server->settings.users.tokens, call->caller.token_number))
            call_interrupt(call, &reason);
}

bool tokens_revoke_all_of(struct server *server, const struct user *user, int64_t spared_number,
                          uint32_t *revoked, struct error *error)
{
    struct database *database = &server->database;
    const struct token_list *list = &server->settings.users.tokens;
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

void tokens_end_calls_of(struct server *server, const struct user *user, int64_t spared_number)
{
    struct error reason;
    fail_as_revoked(&reason);
    for (struct call *call = server->calls; call; call = call->next)
        if (call->caller.user == user && call->caller.token_number != 0 &&
            call->caller.token_number != spared_number)
            call_interrupt(call, &reason);
}

static bool check_user_name(const char *name, struct error *error)
{
    _Static_assert(MAX_TOKEN_USER_BYTES == MAX_USER_NAME_BYTES, "the roster holds these names");
    return token_may_belong_to(name) ||
           FAIL(error, ERROR_INVALID, TOKEN_USER_HINT, "\"%.80s\" cannot be a user's name", name);
}

/* A token cannot make another, or revoking it would achieve nothing. */
static struct user *choose_holder(struct call *call, const Recurd__V1__CreateTokenRequest *request,
                                  struct error *error)
{
    const struct caller *caller = &call->caller;
    bool is_own = !*request->user || strcmp(request->user, caller->user->name) == 0;
    const char *what = !is_own             ? "make a token for another user"
                       : request->is_admin ? "make an admin's token"
                                           : "make a token with a token, or over the network";
    if ((!is_own || request->is_admin || !caller->is_local) &&
        !caller_require_admin(caller, what, error))
        return NULL;
    if (is_own)
        return caller->user;
    return check_user_name(request->user, error)
               ? users_enter(&call->server->users, request->user, error)
               : NULL;
}

static bool check_terms(const Recurd__V1__CreateTokenRequest *request, struct error *error)
{
    if (strlen(request->label) > MAX_LABEL_BYTES || !text_is_printable(request->label))
        return FAIL(error, ERROR_INVALID, "Use up to 128 bytes of plain text.",
                    "The token's label is too long, or holds a control character");
    return (isfinite(request->lifetime_seconds) && request->lifetime_seconds >= 0) ||
           FAIL(error, ERROR_INVALID, "Give 0 for a token that does not expire.",
                "A token cannot last for %g s", request->lifetime_seconds);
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

static bool store_token(struct database *database, const struct user *user, const char *text,
                        const Recurd__V1__Token *token, struct error *error)
{
    uint8_t digest[SHA256_DIGEST_LENGTH];
    return sha256_of(text, TOKEN_LENGTH, digest, error) && make_room(database, user, error) &&
           database_run(database,
                        "INSERT INTO tokens (id, sha256, user, is_admin, label, created_at,"
                        " expires_at) VALUES (?, ?, ?, ?, ?, ?, ?)",
                        SQL_VALUES(SQL_TEXT(token->id), SQL_BYTES(digest, sizeof digest),
                                   SQL_INTEGER(user->number), SQL_INTEGER(token->is_admin),
                                   SQL_TEXT(token->label), SQL_REAL(token->created_at),
                                   SQL_REAL(token->expires_at)),
                        error);
}

static bool create_token(struct call *call, const void *message, struct error *error)
{
    const Recurd__V1__CreateTokenRequest *request = message;
    char id[ID_DIGITS + 1], secret[SECRET_DIGITS + 1], text[TOKEN_LENGTH + 1] = "";
    struct user *user = check_terms(request, error) ? choose_holder(call, request, error) : NULL;
    if (!user || !random_digits(id, ID_DIGITS, error) ||
        !random_digits(secret, SECRET_DIGITS, error))
        return false;
    text_append(text, sizeof text, PREFIX "%s_%s", id, secret);
    Recurd__V1__Token token = RECURD__V1__TOKEN__INIT;
    token.id = id;
    token.user = user->name;
    token.is_admin = request->is_admin;
    token.label = request->label;
    token.created_at = wall_clock_seconds();
    if (request->lifetime_seconds > 0)
        token.expires_at = token.created_at + request->lifetime_seconds;
    if (!store_token(&call->server->database, user, text, &token, error))
        return false;
    log_event(LOG_INFO, "A token was made.", "id", id, "user", user->name, "admin",
              token.is_admin ? "yes" : "no", "by", call->caller.user->name, NULL);
    Recurd__V1__CreateTokenResponse response = RECURD__V1__CREATE_TOKEN_RESPONSE__INIT;
    response.token = &token;
    response.secret = text;
    call_respond(call, &response);
    return true;
}

/* Points into itself. */
struct token_message {
    Recurd__V1__Token token;
    char id[ID_DIGITS + 1], user[MAX_USER_NAME_BYTES + 1], label[MAX_LABEL_BYTES + 1];
};

static Recurd__V1__Token *read_token(struct token_message *message, struct query *query)
{
    Recurd__V1__Token *token = &message->token;
    recurd__v1__token__init(token);
    text_copy(token->id = message->id, sizeof message->id, query_text(query, 1));
    text_copy(token->user = message->user, sizeof message->user, query_text(query, 2));
    text_copy(token->label = message->label, sizeof message->label, query_text(query, 3));
    token->is_admin = query_integer(query, 4) != 0;
    token->created_at = query_real(query, 5);
    token->expires_at = query_real(query, 6);
    token->revoked_at = query_real(query, 7);
    return token;
}

static bool list_tokens(struct call *call, const void *message, struct error *error)
{
    const Recurd__V1__ListTokensRequest *request = message;
    struct token_message messages[TOKENS_IN_A_PAGE];
    Recurd__V1__Token *pointers[TOKENS_IN_A_PAGE];
    Recurd__V1__ListTokensResponse response = RECURD__V1__LIST_TOKENS_RESPONSE__INIT;
    response.tokens = pointers;
    struct query query = database_query(
        &call->server->database,
        "SELECT tokens.number, id, name, label, is_admin, created_at, expires_at, revoked_at"
        " FROM tokens JOIN users ON user = users.number"
        " WHERE tokens.number >= ? AND (? OR user = ?) ORDER BY tokens.number",
        SQL_VALUES(SQL_INTEGER(request->page), SQL_INTEGER(call->caller.is_admin),
                   SQL_INTEGER(call->caller.user->number)));
    for (; response.n_tokens < TOKENS_IN_A_PAGE && query_next(&query); response.n_tokens++)
        pointers[response.n_tokens] = read_token(&messages[response.n_tokens], &query);
    if (query_next(&query))
        response.next_page = (uint64_t)query_integer(&query, 0);
    if (!query_end(&query, error))
        return false;
    call_respond(call, &response);
    return true;
}

static bool revoke_token(struct call *call, const void *message, struct error *error)
{
    const char *id = ((const Recurd__V1__RevokeTokenRequest *)message)->id;
    struct server *server = call->server;
    int64_t number;
    if (!database_integer(&server->database,
                          "SELECT number FROM tokens WHERE id = ? AND (? OR user = ?)",
                          SQL_VALUES(SQL_TEXT(id), SQL_INTEGER(call->caller.is_admin),
                                     SQL_INTEGER(call->caller.user->number)),
                          &number, error))
        return false;
    /* The id is not quoted, in case it is a whole token. */
    if (number == 0)
        return FAIL(error, ERROR_NOT_FOUND, "\"recurd token list\" shows the ids.",
                    "There is no token with that id");
    if (!database_run_urgently(
            &server->database,
            "UPDATE tokens SET revoked_at = ? WHERE number = ? AND revoked_at = 0",
            SQL_VALUES(SQL_REAL(wall_clock_seconds()), SQL_INTEGER(number)), error))
        return false;
    log_event(LOG_INFO, "A token was revoked.", "id", id, "by", call->caller.user->name, NULL);
    call_respond(call, NULL);
    struct error reason;
    fail_as_revoked(&reason);
    for (struct call *other = server->calls; other; other = other->next)
        if (other->caller.token_number == number)
            call_interrupt(other, &reason);
    return true;
}

const struct method token_methods[] = {
    {RECURD_METHOD("CreateToken"), REQUEST_TYPE(create_token), create_token, .is_reserved = true},
    {RECURD_METHOD("ListTokens"), REQUEST_TYPE(list_tokens), list_tokens, .is_reserved = true},
    {RECURD_METHOD("RevokeToken"), REQUEST_TYPE(revoke_token), revoke_token, .is_reserved = true},
    {0},
};
