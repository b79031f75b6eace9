#include "worker/streams/commands.h"

#include <math.h>

#define REPORT_MICROSECONDS 250000
/* A client ends its stream while it is slow to make a batch, so a pause between two streams is a
 * wait for data. One that is longer than this is not part of the training. */
#define LONGEST_PAUSE_MICROSECONDS 60000000

static void count(struct meter *meter, struct training_counters counters)
{
    training_counters_add(&meter->total, 1, &counters);
    training_counters_add(&meter->unreported.counters, 1, &counters);
}

void meter_collect(struct runner *runner)
{
    struct meter *meter = &runner->resident->meter;
    uint64_t spent[ACTIVITY_COUNT], now = task_take_times(runner->task, spent);
    uint64_t reading = LESSER(runner->reading_microseconds, spent[COMPUTING]);
    uint64_t pause = now - meter->collected_at;
    for (int i = 0; i < ACTIVITY_COUNT; i++)
        pause -= LESSER(pause, spent[i]);
    spent[COMPUTING] -= reading;
    spent[WAITING_FOR_DATA] += reading + (pause <= LONGEST_PAUSE_MICROSECONDS ? pause : 0);
    struct training_counters counters = {0};
    for (int i = 0; i < ACTIVITY_COUNT; i++)
        counters.seconds[i] = (double)spent[i] / 1e6;
    if (meter->has_begun)
        count(meter, counters);
    runner->reading_microseconds = 0;
    meter->collected_at = now;
}

void meter_report(struct runner *runner)
{
    struct meter *meter = &runner->resident->meter;
    if (!meter->has_begun)
        return;
    meter_collect(runner);
    send_packet((struct packet){PACKET_TRAINING_STATS, sizeof meter->unreported,
                                .workspace = runner->resident->budget.id},
                &meter->unreported);
    meter->unreported.counters = (struct training_counters){0};
    meter->reported_at = meter->collected_at;
}

void meter_report_if_due(struct runner *runner)
{
    if (monotonic_microseconds() - runner->resident->meter.reported_at >= REPORT_MICROSECONDS)
        meter_report(runner);
}

static void write_notice(struct meter *meter, const struct program *program)
{
    char *notice = meter->unreported.notice;
    meter->program = program->serial;
    notice[0] = '\0';
    if (program->fallback_reason)
        text_append(notice, NOTICE_BYTES, "\"%s\" %s", program->fallback_node,
                    program->fallback_reason);
    else
        text_copy(notice, NOTICE_BYTES, meter->fallback);
}

void meter_note_fallback(struct runner *runner)
{
    struct meter *meter = &runner->resident->meter;
    text_copy(meter->fallback, NOTICE_BYTES, runner->worker->backend->last_fallback);
    text_copy(meter->unreported.notice, NOTICE_BYTES, meter->fallback);
    meter->has_fallback_to_tell = true;
}

bool meter_begin_step(struct runner *runner)
{
    struct meter *meter = &runner->resident->meter;
    if (!meter->has_begun) {
        meter_collect(runner);
        meter->has_begun = true;
        meter->unreported.reading = reading_of_nothing();
    }
    if (meter->program != runner->plan->program->serial)
        write_notice(meter, runner->plan->program);
    uint64_t now = monotonic_microseconds();
    bool is_due = meter->gauged_at == 0 || now - meter->gauged_at >= REPORT_MICROSECONDS;
    if (is_due)
        meter->gauged_at = now;
    return is_due;
}

struct reading frame_reading(const struct step_buffers *frame, uint64_t step)
{
    return (struct reading){step, frame->gradient_stats[STAT_LOSS],
                            frame->gradient_stats[STAT_RATE],
                            sqrt((double)frame->gradient_stats[STAT_SQUARED_NORM])};
}

void meter_end_step(struct runner *runner, const struct step_buffers *frame, uint64_t samples)
{
    struct meter *meter = &runner->resident->meter;
    count(meter, (struct training_counters){.steps = 1, .samples = (double)samples});
    if (frame->is_gauged)
        meter->unreported.reading = frame_reading(frame, runner->resident->workspace->applied.step);
    meter_report_if_due(runner);
}
