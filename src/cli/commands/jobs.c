/* `recurd jobs`: all of them, or one with its history. */
#include "base/util.h"
#include "cli/commands/commands.h"
#include "cli/commands/job_choice.h"
#include "cli/commands/job_text.h"
#include "cli/invocation.h"
#include "cli/message_merge.h"
#include "cli/output/table.h"

#include <inttypes.h>
#include <math.h>

#define HISTORY_COLUMNS 4 /* beside the scores */
/* Of a long history, without --all. */
#define FIRST_EPOCHS 3
#define LAST_EPOCHS 10

static void value_cell(struct table *table, struct sort_value value)
{
    if (isnan(value.number))
        table_cell(table, "%s", value.text ? value.text : "-");
    else
        table_cell(table, "%.6g", value.number);
}

static bool print_list(const struct arguments *arguments, const void *response)
{
    const char *key = arguments->flags[FLAG_SORT];
    const Recurd__V1__ListJobsResponse *list = response;
    bool any_expires = false;
    for (size_t i = 0; i < list->n_jobs; i++)
        any_expires |= list->jobs[i]->expires_at > 0;
    struct table table = {0};
    table_column(&table, COLUMN_TEXT, "USER");
    table_column(&table, COLUMN_TEXT, "NAME");
    if (key)
        table_column(&table, COLUMN_NUMBER, key);
    table_column(&table, COLUMN_FIXED, "STATE");
    table_column(&table, COLUMN_NUMBER, "EPOCH");
    table_column(&table, COLUMN_NUMBER, "LOSS");
    table_column(&table, COLUMN_NUMBER, "TIME");
    table_column(&table, COLUMN_FIXED, "SUBMITTED");
    if (any_expires)
        table_column(&table, COLUMN_FIXED, "EXPIRES");
    table_column(&table, COLUMN_TEXT, "REASON");
    for (size_t i = 0; i < list->n_jobs; i++) {
        const Recurd__V1__Job *job = list->jobs[i];
        table_cell(&table, "%s", job->owner);
        table_cell(&table, "%s", job->name);
        if (key)
            value_cell(&table, sort_value_of(job, key));
        table_cell(&table, "%s", job_state(job).text);
        table_cell(&table, "%s", job_epoch(job).text);
        table_cell(&table, "%s", show_score(job->loss).text);
        table_cell(&table, "%s", show_duration(job->device_seconds).text);
        table_cell(&table, "%s", show_date(job->submitted_at).text);
        if (any_expires)
            table_cell(&table, "%s", job->expires_at > 0 ? show_date(job->expires_at).text : "-");
        table_cell(&table, "%s", job_note(job));
    }
    return table_print(&table);
}

static bool list_jobs(struct invocation *invocation)
{
    Recurd__V1__ListJobsRequest request = RECURD__V1__LIST_JOBS_REQUEST__INIT;
    char *const *flags = invocation->arguments.flags;
    request.all_users = true;
    request.with_details = flags[FLAG_TAG] || flags[FLAG_SORT];
    Recurd__V1__ListJobsResponse *list =
        call_for_all_pages(invocation, &request.base, &request.page);
    if (list && !choose_jobs(list, &invocation->arguments)) {
        recurd_free(list);
        return false;
    }
    return print_response(invocation, list, print_list);
}

static void print_labels(const Recurd__V1__JobLabels *labels)
{
    for (size_t i = 0; i < labels->n_tags; i++)
        show_line(stdout, "%-10s %s", i == 0 ? "Tags" : "", labels->tags[i]);
    for (size_t i = 0; i < labels->n_params; i++) {
        const char *title = i == 0 ? "Parameters" : "", *name = labels->params[i]->name;
        struct sort_value value = param_value(labels->params[i]);
        if (value.text)
            show_line(stdout, "%-10s %s = %s", title, name, value.text);
        else
            show_line(stdout, "%-10s %s = %.15g", title, name, value.number);
    }
}

static void print_job(const Recurd__V1__Job *job)
{
    show_line(stdout, "Job        %s", job->name);
    show_line(stdout, "User       %s", job->owner);
    printf("State      %s, since %s\n", job_state(job).text, show_date(job->changed_at).text);
    if (*job->reason)
        show_line(stdout, "Reason     %s", job->reason);
    if (*job->warning)
        show_line(stdout, "Warning    %s", job->warning);
    printf("Submitted  %s\n", show_date(job->submitted_at).text);
    if (job->expires_at > 0)
        printf("Expires    %s\n", show_date(job->expires_at).text);
    if (*job->device)
        show_line(stdout, "Device     %s, for %s", job->device,
                  show_duration(job->device_seconds).text);
    printf("Epoch      %s (%s)\n", job_epoch(job).text, job_progress(job).text);
    printf("Steps      %" PRIu64 ", of which %" PRIu64 " are saved\n", job->step,
           job->durable_step);
    printf("Loss       %s\n", show_score(job->loss).text);
    if (job->best_epoch)
        printf("Best epoch %u\n", job->best_epoch);
    if (job->labels)
        print_labels(job->labels);
}

static bool print_history(const struct arguments *arguments, const void *response)
{
    const Recurd__V1__WatchJobResponse *history = response;
    size_t shown = FIRST_EPOCHS + LAST_EPOCHS;
    size_t hidden = arguments->flags[FLAG_ALL] || history->n_epochs <= 2 * shown
                        ? 0
                        : history->n_epochs - shown;
    if (history->job)
        print_job(history->job);
    if (history->n_epochs == 0)
        return true;
    size_t scores = LESSER(history->n_score_names, MAX_COLUMNS - HISTORY_COLUMNS);
    struct table table = {0};
    table_column(&table, COLUMN_NUMBER, "EPOCH");
    table_column(&table, COLUMN_NUMBER, "STEP");
    table_column(&table, COLUMN_NUMBER, "TIME");
    table_column(&table, COLUMN_NUMBER, "RATE");
    for (size_t score = 0; score < scores; score++)
        table_column(&table, COLUMN_NUMBER, history->score_names[score]);
    for (size_t i = 0; i < history->n_epochs; i += i + 1 == FIRST_EPOCHS ? 1 + hidden : 1) {
        const Recurd__V1__Epoch *epoch = history->epochs[i];
        table_cell(&table, "%u", epoch->epoch + 1);
        table_cell(&table, "%" PRIu64, epoch->step);
        table_cell(&table, "%s", show_duration(epoch->device_seconds).text);
        table_cell(&table, "%s", show_score(epoch->learning_rate).text);
        for (size_t score = 0; score < scores; score++)
            table_cell(&table, "%s",
                       score < epoch->n_scores ? show_score(epoch->scores[score]).text : "-");
    }
    puts("");
    return table_print(&table) &&
           (hidden == 0 || printf("\n%zu epochs are left out. --all shows them.\n", hidden) > 0);
}

/* Joining would merge the responses' jobs field by field, so the last is kept apart. Only the
 * first has the labels. */
struct history {
    struct message_merge epochs, job;
};

static bool note_history(const ProtobufCMessage *message, void *context)
{
    struct history *history = context;
    Recurd__V1__WatchJobResponse event = *(const Recurd__V1__WatchJobResponse *)message;
    Recurd__V1__WatchJobResponse latest = RECURD__V1__WATCH_JOB_RESPONSE__INIT;
    latest.job = event.job;
    Recurd__V1__Job labelled = RECURD__V1__JOB__INIT;
    labelled.labels = event.job ? event.job->labels : NULL;
    event.job = labelled.labels ? &labelled : NULL;
    if (latest.job)
        latest.job->labels = NULL;
    history->job.bytes = 0;
    bool ok = message_merge_add(&history->epochs, &event.base) &&
              message_merge_add(&history->job, &latest.base);
    if (latest.job)
        latest.job->labels = labelled.labels;
    return ok;
}

static bool show_one(struct invocation *invocation)
{
    Recurd__V1__JobName name = job_named_by(&invocation->arguments);
    Recurd__V1__WatchJobRequest request = RECURD__V1__WATCH_JOB_REQUEST__INIT;
    request.job = &name;
    struct history history = {0};
    bool ok = recurd_watch(invocation->connection, &request.base, note_history, &history,
                           &invocation->error);
    ProtobufCMessage *latest = message_merge_finish(&history.job, ok);
    ok = latest && message_merge_add(&history.epochs, latest);
    recurd_free(latest);
    return print_response(invocation, message_merge_finish(&history.epochs, ok), print_history);
}

static bool run(struct invocation *invocation)
{
    return invocation->arguments.operand ? show_one(invocation) : list_jobs(invocation);
}

int jobs_main(int count, char **arguments)
{
    static const struct form forms[] = {
        {NULL, "[NAME]",
         TAKES(USER) | TAKES(STATE) | TAKES(TAG) | TAKES(SORT) | TAKES(ALL) | TAKES(JSON),
         USUAL_TIMEOUT_SECONDS, run,
         "Lists your jobs, or for an admin everyone's. With a name, shows that job's history."},
        {0},
    };
    return invoke("jobs", forms, count, arguments);
}
