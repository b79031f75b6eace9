#include "cli/top/training_table.h"

#include "base/util.h"
#include "wire/names.h"

#include <math.h>
#include <string.h>

/* A rate is not shown once it has had no step for this long, and for several steps' time. */
#define STALE_SECONDS 5
#define STALE_STEPS 3

static void add_name(struct table *table, const Recurd__V1__RunMetrics *run)
{
    size_t length = strlen(run->workspace_id);
    if (run->job)
        table_cell(table, "%s", run->job->name);
    else
        table_cell(table, "(fit %s)", run->workspace_id + length - LESSER(length, SHORT_ID_DIGITS));
}

static void add_shares(struct table *table, const Recurd__V1__TimeSpent *spent)
{
    double parts[] = {spent->computing_seconds, spent->waiting_for_data_seconds,
                      spent->waiting_for_device_seconds};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        table_percent(table, parts[i] / (parts[0] + parts[1] + parts[2]));
}

static void add_run(struct table *table, const Recurd__V1__RunMetrics *run)
{
    static const Recurd__V1__TimeSpent unknown = RECURD__V1__TIME_SPENT__INIT;
    double rate = run->samples_per_second, norm = run->reading ? run->reading->gradient_norm : NAN;
    bool is_stale = run->seconds_since_step > STALE_SECONDS &&
                    run->seconds_since_step * run->steps_per_second > STALE_STEPS;
    add_name(table, run);
    table_cell(table, "%s", run->owner);
    table_cell(table, is_stale ? "idle" : !run->recent ? "-" : rate < 100 ? "%.1f" : "%.0f", rate);
    table_cell(table, "%s",
               isfinite(run->seconds_left) ? show_duration(run->seconds_left).text : "-");
    add_shares(table, run->recent && !is_stale ? run->recent : &unknown);
    table_cell(table, isnan(norm) ? "-" : "%.3g", norm);
    table_cell(table, "%s", run->notice);
}

void training_table_fill(struct table *table, const struct samples *samples)
{
    static const char *const titles[] = {"SAMPLES/S", "LEFT", "COMPUTE", "DATA", "DEVICE", "GRAD"};
    const Recurd__V1__GetMetricsResponse *metrics = samples->latest.metrics;
    table_column(table, COLUMN_TEXT, "TRAINING");
    table_column(table, COLUMN_TEXT, "USER");
    for (size_t i = 0; i < COUNT_OF(titles); i++)
        table_column(table, COLUMN_NUMBER, titles[i]);
    table_column(table, COLUMN_TEXT, "NOTE");
    for (size_t i = metrics->n_runs; i-- > 0;)
        add_run(table, metrics->runs[i]);
}
