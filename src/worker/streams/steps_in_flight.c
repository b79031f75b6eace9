#include "worker/streams/steps_in_flight.h"

#include "engine/runtime/halt_codes.h"
#include "worker/streams/replies.h"
#include "worker/streams/runner.h"
#include "worker/streams/training_stats.h"
#include "worker/streams/transfers.h"

struct step_in_flight *step_launch(struct runner *runner, size_t output_bytes)
{
    struct command *command = &runner->command;
    struct step_buffers *buffers = next_step_buffers(runner);
    struct step_in_flight *pending = step_in_flight_at(runner, runner->submitted++);
    if (command->result_sequence == 0)
        command->result_sequence = command->sequence;
    *pending = (struct step_in_flight){.buffers = buffers,
                                       .steps = 1,
                                       .sequence = command->sequence,
                                       .result_sequence = command->result_sequence,
                                       .output_bytes = output_bytes};
    return pending;
}

struct step_in_flight *step_launch_graph(struct runner *runner, struct step_buffers *buffers,
                                         uint32_t steps, enum extent extent)
{
    const struct program *program = runner->plan->program;
    size_t bytes = program_output_bytes(program, extent);
    struct step_in_flight *pending =
        step_launch(runner, buffers->summing.totals ? bytes : steps * bytes);
    pending->buffers = buffers;
    pending->steps = steps;
    pending->extent = extent;
    pending->trains = program->trains && extent != EXTENT_FORWARD;
    pending->samples = program_rows(program);
    return pending;
}

/* Leaves a group with the steps before the one that halted. Their totals are then read anew. */
static void cut_short(struct step_in_flight *pending, uint32_t steps)
{
    if (pending->summed_steps > 0)
        pending->summed_steps -= pending->steps - steps;
    pending->output_bytes = pending->output_bytes / pending->steps * steps;
    pending->steps = steps;
    pending->buffers->summing.reports = pending->buffers->wants_gradient_stats = false;
}

static void count_as_applied(struct runner *runner, const struct step_in_flight *pending)
{
    struct workspace *workspace = runner->loaded->workspace;
    workspace->applied.sequence = pending->sequence + pending->steps - 1;
    runner->completed++;
    if (!pending->trains)
        return;
    workspace->applied.step += pending->steps;
    stats_end_steps(runner, pending->buffers, pending->steps, pending->samples);
}

/* A halted step has suppressed its own updates and those of the steps queued behind it. Being the
 * earlier, its failure replaces any other. */
static void complete_oldest(struct runner *runner)
{
    struct workspace *workspace = runner->loaded->workspace;
    struct step_in_flight *pending = step_in_flight_at(runner, runner->completed);
    struct error error;
    bool waited = step_buffers_wait(pending->buffers, &error);
    runner->awaited_since = 0;
    uint32_t applied = 0;
    while (waited && applied < pending->steps && !pending->buffers->halted[applied])
        applied++;
    bool has_failed = applied < pending->steps;
    if (has_failed)
        cut_short(pending, applied);
    if (applied > 0)
        count_as_applied(runner, pending);
    if (!has_failed)
        return;
    if (waited)
        halts_explain(workspace, runner->plan->program, pending->buffers->halted[applied], &error);
    if (pending->extent == EXTENT_FORWARD)
        halts_drop_hold(workspace, pending->sequence);
    runner->failure = error;
    runner->submitted = runner->completed;
}

void runner_wait_for_steps(struct runner *runner)
{
    while (runner->completed < runner->submitted)
        complete_oldest(runner);
}

/* Steps end in order, so one question about the newest may answer for all. */
struct step_progress runner_poll(struct runner *runner)
{
    if (runner->completed == runner->submitted ||
        !uses_speedup(runner->worker->backend, FEATURE_STREAMS))
        return (struct step_progress){.can_go_on = true};
    struct step_buffers *oldest = step_in_flight_at(runner, runner->completed)->buffers;
    struct step_buffers *newest = step_in_flight_at(runner, runner->submitted - 1)->buffers;
    if (!step_buffers_poll(newest))
        return (struct step_progress){
            (runner->emitted < runner->completed && !runner->is_draining) ||
                (oldest != newest && step_buffers_poll(oldest)),
            .is_running = true};
    for (uint64_t step = runner->completed; step < runner->submitted; step++)
        step_in_flight_at(runner, step)->buffers->has_ended |= newest->has_ended;
    return (struct step_progress){.can_go_on = true};
}

/* Whether the oldest step is left to run while the worker does other things. A runner that has
 * failed is being emptied. The server notices a hung device only by the worker's silence, so after
 * half of --hang-timeout the worker waits. */
static bool leaves_step_running(struct runner *runner)
{
    struct worker *worker = runner->worker;
    if (!scheduler_can_suspend(&worker->scheduler, runner->task) ||
        runner->failure.code != ERROR_NONE ||
        step_buffers_poll(step_in_flight_at(runner, runner->completed)->buffers))
        return false;
    uint64_t now = monotonic_microseconds();
    if (runner->awaited_since == 0)
        runner->awaited_since = now;
    runner->task->awaits_device =
        (now - runner->awaited_since) / 1000 < worker->settings.hang_milliseconds / 2;
    return runner->task->awaits_device;
}

bool runner_drain(struct runner *runner)
{
    while (runner->completed < runner->submitted && !leaves_step_running(runner))
        complete_oldest(runner);
    runner->is_draining = runner->completed < runner->submitted;
    return !runner->is_draining;
}

/* A command's first Result has its types. Each set of totals starts another. */
static bool begin_result(struct runner *runner, const struct step_in_flight *pending,
                         struct replies *replies)
{
    const struct program *program = runner->plan ? runner->plan->program : NULL;
    bool is_first = runner->announced_sequence != pending->result_sequence;
    size_t count = !is_first ? 0 : program ? program->output_count : runner->transfer.count;
    if (!is_first && pending->summed_steps == 0)
        return true;
    Recurd__V1__Result *result = replies_begin(replies, pending->result_sequence, count);
    if (!result)
        return false;
    runner->announced_sequence = pending->result_sequence;
    result->summed_steps = pending->summed_steps;
    result->parts = is_first && program ? program->microbatches : 0;
    result->recomputes = is_first && program && program->recomputes;
    for (size_t i = 0; i < count; i++) {
        if (!program)
            replies_add_type(replies, runner->transfer.variables[i]->shape);
        else if (extent_has_output(pending->extent, program->outputs[i]))
            replies_add_type(replies, program->outputs[i]->shape);
    }
    return true;
}

/* The taker sees each step of a group as if it had been launched alone. */
static void give_outputs(struct runner *runner, const struct step_in_flight *pending)
{
    struct step_buffers one = *pending->buffers;
    for (uint32_t left = pending->steps; left > 0; left--) {
        one.wants_gradient_stats = pending->buffers->wants_gradient_stats && left == 1;
        runner->take_outputs(runner->taker, &one);
        one.outputs += pending->output_bytes / pending->steps;
    }
}

enum progress step_retire(struct runner *runner, struct replies *replies)
{
    if (runner->emitted == runner->completed) {
        if (leaves_step_running(runner))
            return PROGRESS_NEEDS_DEVICE;
        complete_oldest(runner);
        return PROGRESS_MADE;
    }
    struct step_in_flight *pending = step_in_flight_at(runner, runner->emitted);
    if (runner->take_outputs) {
        runner->emitted++;
        give_outputs(runner, pending);
        return PROGRESS_MADE;
    }
    if (pending->summed_steps > 0 && !pending->buffers->summing.reports) {
        runner->unreported = (struct unreported){pending->result_sequence, pending->summed_steps};
        runner->emitted++;
        return PROGRESS_MADE;
    }
    if (!pending->begun && !begin_result(runner, pending, replies))
        return PROGRESS_NEEDS_ROOM;
    pending->begun = true;
    if (runner->plan)
        pending->emitted_bytes += replies_append(replies, pending->result_sequence,
                                                 pending->buffers->outputs + pending->emitted_bytes,
                                                 pending->output_bytes - pending->emitted_bytes);
    else if (!transfer_emit(runner, replies, pending->result_sequence, &pending->emitted_bytes))
        pending->output_bytes = pending->emitted_bytes;
    if (pending->emitted_bytes < pending->output_bytes)
        return PROGRESS_NEEDS_ROOM;
    runner->unreported.summed_steps = 0;
    runner->emitted++;
    return PROGRESS_MADE;
}

bool step_report_totals(struct runner *runner)
{
    struct backend *backend = runner->worker->backend;
    struct step_in_flight *pending = step_in_flight_at(runner, runner->submitted);
    struct step_buffers *buffers = next_step_buffers(runner);
    struct unreported owed = runner->unreported;
    runner->unreported.summed_steps = 0;
    /* After a fault of the device, they might hold a part of the step that failed. */
    struct error ignored;
    if (owed.summed_steps == 0 || runner->failure.code == ERROR_INTERNAL)
        return false;
    device_stream_select(&runner->loaded->workspace->stream);
    bool queued = totals_read(&runner->loaded->totals, buffers->outputs, &ignored);
    if (!backend->wait(backend, NULL, &ignored) || !queued)
        return false;
    *pending = (struct step_in_flight){
        .buffers = buffers,
        .steps = 1,
        .result_sequence = owed.result_sequence,
        .summed_steps = owed.summed_steps,
        .output_bytes = program_output_bytes(runner->plan->program, EXTENT_WHOLE)};
    buffers->summing.reports = true;
    runner->completed = ++runner->submitted;
    return true;
}
