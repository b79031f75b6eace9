/* CreateToken, ListTokens and RevokeToken. */
#include "server/auth/tokens.h"
#include "base/log.h"
#include "server/rpc/methods.h"

#include <math.h>
#include <string.h>

#define MAX_LABEL_BYTES 128
#define TOKENS_IN_A_PAGE 32

static bool check_user_name(const char *name, struct error *error)
{
    _Static_assert(MAX_TOKEN_USER_BYTES == MAX_USER_NAME_BYTES, "a token names a user");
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

static bool create_token(struct call *call, const void *message, struct error *error)
{
    const Recurd__V1__CreateTokenRequest *request = message;
    struct user *user = check_terms(request, error) ? choose_holder(call, request, error) : NULL;
    if (!user)
        return false;
    Recurd__V1__Token token = RECURD__V1__TOKEN__INIT;
    token.user = user->name;
    token.is_admin = request->is_admin;
    token.label = request->label;
    token.created_at = wall_clock_seconds();
    if (request->lifetime_seconds > 0)
        token.expires_at = token.created_at + request->lifetime_seconds;
    struct new_token made;
    if (!tokens_create(&call->server->users, user, &token, &made, error))
        return false;
    log_event(LOG_INFO, "A token was made.", "id", made.id, "user", user->name, "admin",
              token.is_admin ? "yes" : "no", "by", call->caller.user->name, NULL);
    Recurd__V1__CreateTokenResponse response = RECURD__V1__CREATE_TOKEN_RESPONSE__INIT;
    response.token = &token;
    response.secret = made.text;
    call_respond_when_durable(call, &response);
    return true;
}

/* Points into itself. */
struct token_message {
    Recurd__V1__Token token;
    char id[TOKEN_ID_DIGITS + 1], user[MAX_USER_NAME_BYTES + 1], label[MAX_LABEL_BYTES + 1];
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
    call_respond_when_durable(call, NULL);
    struct error reason;
    fail_as_revoked(&reason);
    for (struct call *other = server->calls.first; other; other = other->next)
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
