/* `recurd workspaces`, and `recurd workspaces delete`. */
#include "cli/commands/commands.h"
#include "cli/invocation.h"
#include "cli/output/table.h"

static bool print_workspaces(const struct arguments *arguments, const void *response)
{
    (void)arguments;
    const Recurd__V1__ListWorkspacesResponse *list = response;
    struct table table = {0};
    table_column(&table, COLUMN_TEXT, "USER");
    table_column(&table, COLUMN_FIXED, "ID");
    table_column(&table, COLUMN_FIXED, "STATE");
    table_column(&table, COLUMN_NUMBER, "DISK");
    table_column(&table, COLUMN_FIXED, "EXPIRES");
    for (size_t i = 0; i < list->n_workspaces; i++) {
        const Recurd__V1__ListedWorkspace *workspace = list->workspaces[i];
        table_cell(&table, "%s", workspace->owner);
        table_cell(&table, "%s", workspace->id);
        table_cell(&table, "%s",
                   workspace->is_abandoned ? "abandoned"
                   : workspace->is_parked  ? "parked"
                                           : "in memory");
        table_cell(&table, "%s", show_size(workspace->size_bytes).text);
        table_cell(&table, "%s",
                   workspace->expires_at > 0 ? show_date(workspace->expires_at).text : "never");
    }
    return table_print(&table);
}

static bool list(struct invocation *invocation)
{
    Recurd__V1__ListWorkspacesRequest request = RECURD__V1__LIST_WORKSPACES_REQUEST__INIT;
    return print_response(invocation, call_for_all_pages(invocation, &request.base, &request.page),
                          print_workspaces);
}

static bool print_deleted(const struct arguments *arguments, const void *response)
{
    (void)response;
    show_line(stdout, "The workspace %s is deleted.", arguments->operand);
    return true;
}

static bool delete_one(struct invocation *invocation)
{
    Recurd__V1__DeleteWorkspaceRequest request = RECURD__V1__DELETE_WORKSPACE_REQUEST__INIT;
    request.workspace_id = invocation->arguments.operand;
    return print_response(invocation, call_daemon(invocation, &request.base), print_deleted);
}

int workspaces_main(int count, char **arguments)
{
    static const struct form forms[] = {
        {NULL, NULL, TAKES(JSON), USUAL_TIMEOUT_SECONDS, list,
         "Lists the models that your programs have on the daemon, or for an admin everyone's."},
        {"delete", "ID", 0, USUAL_TIMEOUT_SECONDS, delete_one,
         "Deletes one. A program that still uses it loses its weights."},
        {0},
    };
    return invoke("workspaces", forms, count, arguments);
}
