/* `recurd purge`: deletes all that a user has stored. */
#include "cli/commands/commands.h"
#include "cli/invocation.h"
#include "cli/output/show.h"

#include <string.h>
#include <unistd.h>

static bool is_confirmed(const struct invocation *invocation)
{
    const char *user = invocation->arguments.operand;
    if (!isatty(STDIN_FILENO)) {
        fputs("There is no terminal to ask at, so nothing was deleted. Add --yes.\n", stderr);
        return false;
    }
    show_line(stderr,
              "This deletes every job, model and data set of %s at %s, for good, and revokes their "
              "tokens.",
              user, recurd_address(invocation->connection));
    fputs("To go on, type the user's name: ", stderr);
    char answer[256] = "";
    if (fgets(answer, sizeof answer, stdin))
        answer[strcspn(answer, "\n")] = '\0';
    if (strcmp(answer, user) == 0)
        return true;
    fputs("Nothing was deleted.\n", stderr);
    return false;
}

static bool print_counts(const struct arguments *arguments, const void *response)
{
    const Recurd__V1__DeleteUserDataResponse *deleted = response;
    show_line(stdout,
              "Deleted what %s had. Jobs: %u. Workspaces: %u. Data sets: %u. Tokens revoked: %u. "
              "Versions of published models: %u.",
              arguments->operand, deleted->jobs, deleted->workspaces, deleted->datasets,
              deleted->tokens, deleted->model_versions);
    return true;
}

static bool run(struct invocation *invocation)
{
    Recurd__V1__DeleteUserDataRequest request = RECURD__V1__DELETE_USER_DATA_REQUEST__INIT;
    request.user = invocation->arguments.operand;
    return (invocation->arguments.flags[FLAG_YES] || is_confirmed(invocation)) &&
           print_response(invocation, call_daemon(invocation, &request.base), print_counts);
}

int purge_main(int count, char **arguments)
{
    static const struct form forms[] = {
        {NULL, "USER", TAKES(YES) | TAKES(JSON), 0, run,
         "Deletes a user's jobs, workspaces, data sets and published models, and revokes their "
         "tokens."},
        {0},
    };
    return invoke("purge", forms, count, arguments);
}
