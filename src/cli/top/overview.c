#include "cli/top/overview.h"

#include "base/util.h"
#include "cli/commands/job_text.h"
#include "cli/commands/usage.h"
#include "cli/output/report.h"
#include "cli/top/training_table.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define BAR_COLUMNS 10
#define TABLE_COUNT 4
#define LINES_ABOVE_ROWS 2 /* a blank one, and the titles */

static struct short_text memory_text(const Recurd__V1__Memory *memory)
{
    struct short_text result = {""};
    if (memory)
        text_append(result.text, sizeof result.text, "%s/%s", show_size(memory->used_bytes).text,
                    show_size(memory->limit_bytes).text);
    return result;
}

/* Returns how many lines it took. */
static size_t print_heading(FILE *stream, const Recurd__V1__GetStatusResponse *status,
                            struct overview_terms terms)
{
    if (terms.problem)
        show_line(stream, "Trying again; these numbers are old. %s.", terms.problem);
    else
        show_line(stream, "recurd %s at %s, as %s", status->version, terms.address, status->user);
    fprintf(stream,
            "Host memory %s. Jobs: %u running, %u queued. Streams: %u. Calls waiting: %u.\n",
            memory_text(status->host_memory).text, status->running_jobs, status->queued_jobs,
            status->streams, status->waiting_calls);
    if (*status->shortage)
        show_line(stream, "Warning: %s.", status->shortage);
    return 2 + (*status->shortage != '\0');
}

static const Recurd__V1__CardLoad *gpu_load_of(const struct sample *sample, size_t device)
{
    return device < sample->metrics->n_devices ? sample->metrics->devices[device]->card : NULL;
}

static void add_gpu_load(struct table *table, const Recurd__V1__CardLoad *gpu)
{
    if (gpu)
        table_cell(table, "%.0f%% %s/%s", 100 * gpu->utilization, show_size(gpu->used_bytes).text,
                   show_size(gpu->total_bytes).text);
    else
        table_cell(table, "-");
}

static void fill_devices(struct table *table, const struct samples *samples)
{
    bool has_gpus = false;
    for (size_t i = 0; i < samples->latest.status->n_devices; i++)
        has_gpus |= gpu_load_of(&samples->latest, i) != NULL;
    table_column(table, COLUMN_FIXED, "DEVICE");
    table_column(table, COLUMN_NUMBER, "BUSY");
    table_column(table, COLUMN_FIXED, "");
    table_column(table, COLUMN_NUMBER, "MEMORY");
    if (has_gpus)
        table_column(table, COLUMN_NUMBER, "WHOLE GPU");
    table_column(table, COLUMN_TEXT, "STATE");
    for (size_t i = 0; i < samples->latest.status->n_devices; i++) {
        const Recurd__V1__Device *device = samples->latest.status->devices[i];
        double busy = samples_utilisation(samples, i);
        char bar[BAR_COLUMNS + 1] = "";
        memset(bar, '|', isnan(busy) ? 0 : lround(busy * BAR_COLUMNS));
        table_cell(table, "%s", device->name);
        table_percent(table, busy);
        table_cell(table, "[%-*s]", BAR_COLUMNS, bar);
        table_cell(table, "%s", memory_text(device->memory).text);
        if (has_gpus)
            add_gpu_load(table, gpu_load_of(&samples->latest, i));
        table_cell(table, "%s",
                   device->is_drained   ? "drained"
                   : device->worker_pid ? device->description
                                        : "idle, with no worker");
    }
}

static bool holds_anything(const Recurd__V1__Usage *user)
{
    const Recurd__V1__Holding *holdings[] = {user->jobs, user->streams, user->host_memory,
                                             user->device_memory};
    for (size_t i = 0; i < COUNT_OF(holdings); i++)
        if (holdings[i] && holdings[i]->used > 0)
            return true;
    return false;
}

/* Those who hold nothing come last, so they are the first to be left out. */
static void fill_users(struct table *table, const struct samples *samples)
{
    table_column(table, COLUMN_TEXT, "USER");
    table_column(table, COLUMN_NUMBER, "SHARE");
    table_column(table, COLUMN_NUMBER, "TODAY");
    usage_add_columns(table);
    for (int is_active = 1; is_active >= 0; is_active--) {
        for (size_t i = 0; i < samples->latest.usage->n_users; i++) {
            const Recurd__V1__Usage *user = samples->latest.usage->users[i];
            if (holds_anything(user) != is_active)
                continue;
            table_cell(table, "%s", user->user);
            table_percent(table, samples_share(samples, user));
            table_cell(table, "%s", show_duration(user->device_seconds).text);
            usage_add_cells(table, user);
        }
    }
}

/* Running, then queued in their order, then paused. */
static uint64_t rank_of(const Recurd__V1__Job *job)
{
    return job->state == JOB_STATE(RUNNING)  ? 0
           : job->state == JOB_STATE(QUEUED) ? UINT64_C(1) + job->queue_place
                                             : UINT64_MAX;
}

static int compare_ranks(const void *left, const void *right)
{
    const Recurd__V1__Job *a = *(Recurd__V1__Job *const *)left,
                          *b = *(Recurd__V1__Job *const *)right;
    if (rank_of(a) != rank_of(b))
        return rank_of(a) < rank_of(b) ? -1 : 1;
    return (a->submitted_at > b->submitted_at) - (a->submitted_at < b->submitted_at);
}

static void add_job(struct table *table, const struct samples *samples, const Recurd__V1__Job *job)
{
    double rate = job->state == JOB_STATE(RUNNING) ? samples_steps_per_second(samples, job) : NAN;
    table_cell(table, "%s", job->name);
    table_cell(table, "%s", job->owner);
    table_cell(table, "%s", job_state(job).text);
    table_cell(table, "%s", job_epoch(job).text);
    table_cell(table, "%s", job_progress(job).text);
    table_cell(table, isnan(rate) ? "-" : rate < 100 ? "%.1f" : "%.0f", rate);
    table_cell(table, "%s", show_score(job->loss).text);
    table_cell(table, "%s",
               job->state == JOB_STATE(RUNNING) && !*job_note(job) ? job->device : job_note(job));
}

static void fill_jobs(struct table *table, const struct samples *samples)
{
    table_column(table, COLUMN_TEXT, "JOB");
    table_column(table, COLUMN_TEXT, "USER");
    table_column(table, COLUMN_FIXED, "STATE");
    table_column(table, COLUMN_NUMBER, "EPOCH");
    table_column(table, COLUMN_NUMBER, "DONE");
    table_column(table, COLUMN_NUMBER, "STEPS/S");
    table_column(table, COLUMN_NUMBER, "LOSS");
    table_column(table, COLUMN_TEXT, "NOTE");
    const Recurd__V1__ListJobsResponse *list = samples->latest.jobs;
    Recurd__V1__Job **jobs = (Recurd__V1__Job **)calloc(list->n_jobs + 1, sizeof(void *));
    table->lacks_memory |= !jobs;
    if (!jobs)
        return;
    for (size_t i = 0; i < list->n_jobs; i++)
        jobs[i] = list->jobs[i];
    qsort((void *)jobs, list->n_jobs, sizeof(void *), compare_ranks);
    for (size_t i = 0; i < list->n_jobs; i++)
        add_job(table, samples, jobs[i]);
    free((void *)jobs);
}

/* The tables take a line each in turn, so a short one is whole before a long one grows. */
static void share_out(size_t lines, const size_t wanted[TABLE_COUNT], size_t given[TABLE_COUNT])
{
    for (size_t before = 0; lines > 0 && lines != before;) {
        before = lines;
        for (size_t i = 0; i < TABLE_COUNT && lines > 0; i++) {
            bool wants = given[i] < wanted[i];
            given[i] += wants;
            lines -= wants;
        }
    }
}

bool overview_print(FILE *stream, const struct samples *samples, struct overview_terms terms)
{
    static void (*const fills[TABLE_COUNT])(struct table *, const struct samples *) = {
        fill_devices, fill_users, training_table_fill, fill_jobs};
    const struct sample *latest = &samples->latest;
    size_t runs = latest->metrics->n_runs;
    const size_t wanted[] = {
        LINES_ABOVE_ROWS + latest->status->n_devices, LINES_ABOVE_ROWS + latest->usage->n_users,
        runs > 0 ? LINES_ABOVE_ROWS + runs : 0, LINES_ABOVE_ROWS + latest->jobs->n_jobs};
    size_t heading = print_heading(stream, latest->status, terms), lines[TABLE_COUNT] = {0};
    share_out(terms.height - LESSER(heading, terms.height), wanted, lines);
    bool ok = true;
    for (size_t i = 0; ok && i < TABLE_COUNT; i++) {
        if (lines[i] == 0)
            continue;
        struct table table = {0};
        fills[i](&table, samples);
        fputc('\n', stream);
        ok = table_print_within(&table, stream, terms.width, lines[i] - 1);
    }
    return ok;
}

static bool add_rate(json_t *list, size_t index, const char *name, double rate)
{
    return json_object_set_new(json_array_get(list, index), name,
                               isfinite(rate) ? json_real(rate) : json_null()) == 0;
}

json_t *overview_report(const struct samples *samples)
{
    const struct sample *latest = &samples->latest;
    json_t *status = report_of(&latest->status->base), *usage = report_of(&latest->usage->base);
    json_t *list = report_of(&latest->jobs->base), *metrics = report_of(&latest->metrics->base);
    json_t *users = json_object_get(usage, "users"), *jobs = json_object_get(list, "jobs");
    bool ok = true;
    for (size_t i = 0; i < latest->status->n_devices; i++)
        ok &= add_rate(json_object_get(status, "devices"), i, "utilisation",
                       samples_utilisation(samples, i));
    for (size_t i = 0; i < latest->usage->n_users; i++)
        ok &= add_rate(users, i, "share", samples_share(samples, latest->usage->users[i]));
    for (size_t i = 0; i < latest->jobs->n_jobs; i++)
        ok &= add_rate(jobs, i, "steps_per_second",
                       samples_steps_per_second(samples, latest->jobs->jobs[i]));
    json_t *report = ok ? json_pack("{s:O,s:O,s:O,s:O}", "status", status, "users", users, "jobs",
                                    jobs, "metrics", metrics)
                        : NULL;
    json_decref(status);
    json_decref(usage);
    json_decref(list);
    json_decref(metrics);
    return report;
}
