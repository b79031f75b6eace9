/* `recurd token create`, `list` and `revoke`. */
#include "base/util.h"
#include "cli/commands/commands.h"
#include "cli/invocation.h"
#include "cli/output/table.h"

#include <time.h>

static bool print_secret(const struct arguments *arguments, const void *response)
{
    (void)arguments;
    const Recurd__V1__CreateTokenResponse *made = response;
    if (made->token)
        show_line(stderr, "This is the token %s, for %s%s. It cannot be shown again.",
                  made->token->id, made->token->user, made->token->is_admin ? " as an admin" : "");
    show_line(stdout, "%s", made->secret);
    return true;
}

static bool create(struct invocation *invocation)
{
    const struct arguments *arguments = &invocation->arguments;
    Recurd__V1__CreateTokenRequest request = RECURD__V1__CREATE_TOKEN_REQUEST__INIT;
    request.user = arguments->operand;
    request.is_admin = arguments->flags[FLAG_ADMIN] != NULL;
    request.label = arguments->flags[FLAG_LABEL];
    request.lifetime_seconds = (double)arguments->numbers[FLAG_EXPIRES] / 1e3;
    return print_response(invocation, call_daemon(invocation, &request.base), print_secret);
}

static const char *state_of(const Recurd__V1__Token *token)
{
    if (token->revoked_at > 0)
        return "revoked";
    return token->expires_at > 0 && token->expires_at < (double)time(NULL) + 1 ? "expired" : "good";
}

static bool print_tokens(const struct arguments *arguments, const void *response)
{
    (void)arguments;
    const Recurd__V1__ListTokensResponse *list = response;
    static const char *const titles[] = {"ID",      "USER",    "ROLE", "STATE",
                                         "CREATED", "EXPIRES", "LABEL"};
    struct table table = {0};
    for (size_t i = 0; i < COUNT_OF(titles); i++)
        table_column(&table, COLUMN_FIXED, titles[i]);
    for (size_t i = 0; i < list->n_tokens; i++) {
        const Recurd__V1__Token *token = list->tokens[i];
        table_cell(&table, "%s", token->id);
        table_cell(&table, "%s", token->user);
        table_cell(&table, "%s", token->is_admin ? "admin" : "user");
        table_cell(&table, "%s", state_of(token));
        table_cell(&table, "%s", show_date(token->created_at).text);
        table_cell(&table, "%s",
                   token->expires_at > 0 ? show_date(token->expires_at).text : "never");
        table_cell(&table, "%s", token->label);
    }
    return table_print(&table);
}

static bool list(struct invocation *invocation)
{
    Recurd__V1__ListTokensRequest request = RECURD__V1__LIST_TOKENS_REQUEST__INIT;
    return print_response(invocation, call_for_all_pages(invocation, &request.base, &request.page),
                          print_tokens);
}

static bool print_revoked(const struct arguments *arguments, const void *response)
{
    (void)response;
    show_line(stdout, "The token %s is revoked.", arguments->operand);
    return true;
}

static bool revoke_one(struct invocation *invocation)
{
    Recurd__V1__RevokeTokenRequest request = RECURD__V1__REVOKE_TOKEN_REQUEST__INIT;
    request.id = invocation->arguments.operand;
    return print_response(invocation, call_daemon(invocation, &request.base), print_revoked);
}

int token_main(int count, char **arguments)
{
    static const struct form forms[] = {
        {"create", "[USER]", TAKES(ADMIN) | TAKES(LABEL) | TAKES(EXPIRES) | TAKES(JSON),
         USUAL_TIMEOUT_SECONDS, create,
         "Makes a token, by default your own. Standard output gets only its secret."},
        {"list", NULL, TAKES(JSON), USUAL_TIMEOUT_SECONDS, list,
         "Lists your tokens, or for an admin everyone's."},
        {"revoke", "ID", 0, USUAL_TIMEOUT_SECONDS, revoke_one,
         "Ends a token, and the calls that were made with it. Its user's jobs go on."},
        {0},
    };
    return invoke("token", forms, count, arguments);
}
