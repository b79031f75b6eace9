/* `recurd usage`: device time by user, and holdings against quotas. */
#include "cli/commands/usage.h"

#include "cli/commands/commands.h"
#include "cli/invocation.h"

#include <inttypes.h>

static struct short_text as_count(uint64_t count)
{
    struct short_text result;
    snprintf(result.text, sizeof result.text, "%" PRIu64, count);
    return result;
}

static void add_holding(struct table *table, const Recurd__V1__Holding *holding,
                        struct short_text (*spell)(uint64_t amount))
{
    if (holding && holding->quota > 0)
        table_cell(table, "%s/%s", spell(holding->used).text, spell(holding->quota).text);
    else
        table_cell(table, "%s", spell(holding ? holding->used : 0).text);
}

void usage_add_columns(struct table *table)
{
    table_column(table, COLUMN_NUMBER, "JOBS");
    table_column(table, COLUMN_NUMBER, "STREAMS");
    table_column(table, COLUMN_NUMBER, "HOST MEM");
    table_column(table, COLUMN_NUMBER, "DEVICE MEM");
    table_column(table, COLUMN_NUMBER, "DISK");
}

void usage_add_cells(struct table *table, const Recurd__V1__Usage *usage)
{
    add_holding(table, usage->jobs, as_count);
    add_holding(table, usage->streams, as_count);
    add_holding(table, usage->host_memory, show_size);
    add_holding(table, usage->device_memory, show_size);
    add_holding(table, usage->disk, show_size);
}

static bool print_usage(const struct arguments *arguments, const void *response)
{
    (void)arguments;
    const Recurd__V1__GetUsageResponse *usage = response;
    struct table table = {0};
    table_column(&table, COLUMN_TEXT, "USER");
    table_column(&table, COLUMN_NUMBER, "DEVICE-HOURS");
    usage_add_columns(&table);
    table_column(&table, COLUMN_NUMBER, "WEIGHT");
    for (size_t i = 0; i < usage->n_users; i++) {
        table_cell(&table, "%s", usage->users[i]->user);
        table_cell(&table, "%.3f", usage->users[i]->device_seconds / 3600);
        usage_add_cells(&table, usage->users[i]);
        table_cell(&table, "%u", usage->users[i]->weight);
    }
    return table_print(&table);
}

static bool run(struct invocation *invocation)
{
    Recurd__V1__GetUsageRequest request = RECURD__V1__GET_USAGE_REQUEST__INIT;
    request.days = (uint32_t)invocation->arguments.numbers[FLAG_DAYS];
    return print_response(invocation, call_for_all_pages(invocation, &request.base, &request.page),
                          print_usage);
}

int usage_main(int count, char **arguments)
{
    static const struct form forms[] = {
        {NULL, NULL, TAKES(DAYS) | TAKES(JSON), USUAL_TIMEOUT_SECONDS, run,
         "Shows device-hours, and what is held now as USED/QUOTA. An admin sees every user."},
        {0},
    };
    return invoke("usage", forms, count, arguments);
}
