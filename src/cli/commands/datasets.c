/* `recurd datasets`, and `recurd datasets delete`. */
#include "cli/commands/commands.h"
#include "cli/invocation.h"
#include "cli/output/table.h"

static bool print_datasets(const struct arguments *arguments, const void *response)
{
    (void)arguments;
    const Recurd__V1__ListDatasetsResponse *list = response;
    struct table table = {0};
    table_column(&table, COLUMN_TEXT, "USER");
    table_column(&table, COLUMN_FIXED, "ID");
    table_column(&table, COLUMN_NUMBER, "SIZE");
    table_column(&table, COLUMN_FIXED, "LAST USED");
    table_column(&table, COLUMN_FIXED, "EXPIRES");
    table_column(&table, COLUMN_TEXT, "NOTE");
    for (size_t i = 0; i < list->n_datasets; i++) {
        const Recurd__V1__Dataset *dataset = list->datasets[i];
        table_cell(&table, "%s", dataset->owner);
        table_cell(&table, "%s", dataset->id);
        table_cell(&table, "%s", show_size(dataset->size_bytes).text);
        table_cell(&table, "%s", show_date(dataset->used_at).text);
        table_cell(&table, "%s",
                   dataset->expires_at > 0 ? show_date(dataset->expires_at).text : "-");
        table_cell(&table, "%s",
                   dataset->is_partial        ? "partly uploaded"
                   : dataset->is_kept_for_job ? "kept for a job"
                   : dataset->is_temporary    ? "temporary"
                                              : "");
    }
    return table_print(&table);
}

static bool list(struct invocation *invocation)
{
    Recurd__V1__ListDatasetsRequest request = RECURD__V1__LIST_DATASETS_REQUEST__INIT;
    return print_response(invocation, call_for_all_pages(invocation, &request.base, &request.page),
                          print_datasets);
}

static bool print_deleted(const struct arguments *arguments, const void *response)
{
    (void)response;
    show_line(stdout, "The data set %s is deleted.", arguments->operand);
    return true;
}

static bool delete_one(struct invocation *invocation)
{
    Recurd__V1__DeleteDatasetRequest request = RECURD__V1__DELETE_DATASET_REQUEST__INIT;
    request.dataset_id = invocation->arguments.operand;
    request.owner = invocation->arguments.flags[FLAG_USER];
    return print_response(invocation, call_daemon(invocation, &request.base), print_deleted);
}

int datasets_main(int count, char **arguments)
{
    static const struct form forms[] = {
        {NULL, NULL, TAKES(JSON), USUAL_TIMEOUT_SECONDS, list,
         "Lists your data sets, or for an admin everyone's."},
        {"delete", "ID", TAKES(USER), USUAL_TIMEOUT_SECONDS, delete_one,
         "Deletes a data set that no call or job is using."},
        {0},
    };
    return invoke("datasets", forms, count, arguments);
}
