#include "worker/streams/training_stats.h"

#include "engine/backend/selftest/cpu_timing.h"
#include "worker/scheduling/scheduler.h"
#include "worker/server_channel.h"
#include "worker/streams/runner.h"

#include <math.h>

#define REPORT_MICROSECONDS 250000
/* A client ends its stream while it is slow to make a batch, so a pause between two streams is a
 * wait for data. One that is longer than this is not part of the training. */
#define LONGEST_PAUSE_MICROSECONDS 60000000
/* A GPU's steps are compared with the CPU's once they have taken so long, if each was so short. */
#define SECONDS_BEFORE_COMPARING 2
#define LONGEST_COMPARED_MICROSECONDS 1000
/* The worker's own time for a step is in the one figure and not in the other. */
#define CLEAR_LEAD 1.5

static void count(struct stats_collector *stats, struct training_counters counters)
{
    training_counters_add(&stats->total, 1, &counters);
    training_counters_add(&stats->unreported.counters, 1, &counters);
}

void stats_collect(struct runner *runner)
{
    struct stats_collector *stats = &runner->loaded->stats;
    uint64_t spent[ACTIVITY_COUNT], now = task_take_times(runner->task, spent);
    uint64_t input = LESSER(runner->input_microseconds, spent[COMPUTING]);
    uint64_t pause = now - stats->collected_at;
    for (int i = 0; i < ACTIVITY_COUNT; i++)
        pause -= LESSER(pause, spent[i]);
    spent[COMPUTING] -= input;
    spent[WAITING_FOR_DATA] += input + (pause <= LONGEST_PAUSE_MICROSECONDS ? pause : 0);
    struct training_counters counters = {0};
    for (int i = 0; i < ACTIVITY_COUNT; i++)
        counters.seconds[i] = (double)spent[i] / 1e6;
    if (stats->has_begun)
        count(stats, counters);
    runner->input_microseconds = 0;
    stats->collected_at = now;
}

void stats_report(struct runner *runner)
{
    struct stats_collector *stats = &runner->loaded->stats;
    if (!stats->has_begun)
        return;
    stats_collect(runner);
    send_packet((struct packet){PACKET_TRAINING_STATS, sizeof stats->unreported,
                                .workspace = runner->loaded->budget.id},
                &stats->unreported);
    stats->unreported.counters = (struct training_counters){0};
    stats->reported_at = stats->collected_at;
}

void stats_report_if_due(struct runner *runner)
{
    if (monotonic_microseconds() - runner->loaded->stats.reported_at >= REPORT_MICROSECONDS)
        stats_report(runner);
}

static void write_notice(struct stats_collector *stats, const struct program *program)
{
    char *notice = stats->unreported.notice;
    stats->program = program->serial;
    notice[0] = '\0';
    if (program->fallback_reason)
        text_append(notice, NOTICE_BYTES, "\"%s\" %s", program->fallback_node,
                    program->fallback_reason);
    else
        text_copy(notice, NOTICE_BYTES, stats->fallback);
}

bool stats_begin_inference(struct stats_collector *stats, const struct program *program)
{
    bool is_new = program->fallback_reason && stats->program != program->serial;
    if (is_new)
        write_notice(stats, program);
    return is_new;
}

static void announce(struct stats_collector *stats, const char *text)
{
    text_copy(stats->fallback, NOTICE_BYTES, text);
    text_copy(stats->unreported.notice, NOTICE_BYTES, stats->fallback);
    stats->has_unsent_fallback = true;
}

void stats_note_fallback(struct runner *runner)
{
    announce(&runner->loaded->stats, runner->worker->backend->last_fallback);
}

/* Once for a workspace, and not on an epoch's short last batch. */
static void compare_with_cpu(struct runner *runner)
{
    struct stats_collector *stats = &runner->loaded->stats;
    struct training_counters total = stats->total;
    if (stats->was_compared || runner->worker->backend->is_cpu ||
        total.seconds[COMPUTING] < SECONDS_BEFORE_COMPARING ||
        (double)program_rows(runner->plan->program) * total.steps < total.samples)
        return;
    stats->was_compared = true;
    double here = 1e6 * total.seconds[COMPUTING] / total.steps;
    if (here > LONGEST_COMPARED_MICROSECONDS || stats->unreported.notice[0])
        return;
    double on_cpu = microseconds_on_cpu(runner->loaded->workspace, runner->plan, here);
    char text[NOTICE_BYTES] = "";
    text_append(
        text, sizeof text,
        "This model is too small for a GPU: a step takes %.0f microseconds on %s, and %.0f on one "
        "core of the CPU. Use a larger batch, or a daemon with --device cpu.",
        here, runner->worker->backend->name, on_cpu);
    if (on_cpu * CLEAR_LEAD < here)
        announce(stats, text);
}

bool stats_begin_step(struct runner *runner)
{
    struct stats_collector *stats = &runner->loaded->stats;
    if (!stats->has_begun) {
        stats_collect(runner);
        stats->has_begun = true;
        stats->unreported.reading = reading_of_nothing();
    }
    if (stats->program != runner->plan->program->serial)
        write_notice(stats, runner->plan->program);
    compare_with_cpu(runner);
    uint64_t now = monotonic_microseconds();
    bool is_due =
        stats->gradient_stats_at == 0 || now - stats->gradient_stats_at >= REPORT_MICROSECONDS;
    if (is_due)
        stats->gradient_stats_at = now;
    return is_due;
}

struct reading reading_from_buffers(const struct step_buffers *buffers, uint64_t step)
{
    return (struct reading){step, buffers->gradient_stats[STAT_LOSS],
                            buffers->gradient_stats[STAT_RATE],
                            sqrt((double)buffers->gradient_stats[STAT_SQUARED_NORM])};
}

void stats_end_steps(struct runner *runner, const struct step_buffers *buffers, uint32_t steps,
                     uint64_t samples)
{
    struct stats_collector *stats = &runner->loaded->stats;
    count(stats, (struct training_counters){.steps = steps, .samples = (double)(steps * samples)});
    if (buffers->wants_gradient_stats)
        stats->unreported.reading =
            reading_from_buffers(buffers, runner->loaded->workspace->applied.step);
    stats_report_if_due(runner);
}
