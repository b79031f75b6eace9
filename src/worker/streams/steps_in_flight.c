/* Steps between their start and their place in a reply. */
#include "engine/compiler/halts.h"
#include "worker/streams/runner.h"

struct flight *flight_launch(struct runner *runner, size_t output_bytes)
{
    struct command *command = &runner->command;
    struct flight *flight = flight_number(runner, runner->submitted++);
    if (command->result_sequence == 0)
        command->result_sequence = command->sequence;
    *flight = (struct flight){.frame = flight->frame,
                              .sequence = command->sequence,
                              .result_sequence = command->result_sequence,
                              .output_bytes = output_bytes};
    return flight;
}

/* A halted step has suppressed its own updates and those of the steps queued behind it. Being the
 * earlier, its failure replaces any other. */
static void settle_oldest(struct runner *runner)
{
    struct workspace *workspace = runner->resident->workspace;
    struct flight *flight = flight_number(runner, runner->settled);
    struct error error;
    bool waited = step_buffers_wait(flight->frame, &error);
    if (waited && !*flight->frame->halted) {
        workspace->applied.sequence = flight->sequence;
        workspace->applied.step += flight->trains;
        runner->settled++;
        if (flight->trains)
            meter_end_step(runner, flight->frame, flight->samples);
        return;
    }
    if (waited)
        halts_explain(workspace, runner->plan->program, *flight->frame->halted, &error);
    if (flight->extent == EXTENT_FORWARD)
        halts_drop_hold(workspace, flight->sequence);
    runner->failure = error;
    runner->submitted = runner->settled;
}

void runner_settle(struct runner *runner)
{
    while (runner->settled < runner->submitted)
        settle_oldest(runner);
}

/* A command's first Result has its types. Each set of totals starts another. */
static bool begin_result(struct runner *runner, const struct flight *flight,
                         struct replies *replies)
{
    const struct program *program = runner->plan ? runner->plan->program : NULL;
    bool is_first = runner->announced_sequence != flight->result_sequence;
    size_t count = !is_first ? 0 : program ? program->output_count : runner->transfer.count;
    if (!is_first && flight->summed_steps == 0)
        return true;
    Recurd__V1__Result *result = replies_begin(replies, flight->result_sequence, count);
    if (!result)
        return false;
    runner->announced_sequence = flight->result_sequence;
    result->summed_steps = flight->summed_steps;
    result->parts = is_first && program ? program->parts : 0;
    for (size_t i = 0; i < count; i++) {
        if (!program)
            replies_add_type(replies, runner->transfer.variables[i]->shape);
        else if (extent_has_output(flight->extent, program->outputs[i]))
            replies_add_type(replies, program->outputs[i]->shape);
    }
    return true;
}

enum progress flight_retire(struct runner *runner, struct replies *replies)
{
    if (runner->emitted == runner->settled) {
        settle_oldest(runner);
        return PROGRESS_MADE;
    }
    struct flight *flight = flight_number(runner, runner->emitted);
    if (runner->take_outputs) {
        runner->emitted++;
        runner->take_outputs(runner->taker, flight->frame);
        return PROGRESS_MADE;
    }
    if (flight->summed_steps > 0 && !flight->frame->summing.reports) {
        runner->unreported = (struct unreported){flight->result_sequence, flight->summed_steps};
        runner->emitted++;
        return PROGRESS_MADE;
    }
    if (!flight->begun && !begin_result(runner, flight, replies))
        return PROGRESS_NEEDS_ROOM;
    flight->begun = true;
    if (runner->plan)
        flight->emitted_bytes += replies_append(replies, flight->result_sequence,
                                                flight->frame->outputs + flight->emitted_bytes,
                                                flight->output_bytes - flight->emitted_bytes);
    else if (!transfer_emit(runner, replies, flight->result_sequence, &flight->emitted_bytes))
        flight->output_bytes = flight->emitted_bytes;
    if (flight->emitted_bytes < flight->output_bytes)
        return PROGRESS_NEEDS_ROOM;
    runner->unreported.summed_steps = 0;
    runner->emitted++;
    return PROGRESS_MADE;
}

bool flight_report_totals(struct runner *runner)
{
    struct backend *backend = runner->worker->backend;
    struct flight *flight = flight_number(runner, runner->submitted);
    struct unreported owed = runner->unreported;
    runner->unreported.summed_steps = 0;
    /* After a fault of the device, they might hold a part of the step that failed. */
    struct error ignored;
    if (owed.summed_steps == 0 || runner->failure.code == ERROR_INTERNAL)
        return false;
    bool queued = totals_read(&runner->resident->totals, flight->frame->outputs, &ignored);
    if (!backend->wait(backend, NULL, &ignored) || !queued)
        return false;
    *flight =
        (struct flight){.frame = flight->frame,
                        .result_sequence = owed.result_sequence,
                        .summed_steps = owed.summed_steps,
                        .output_bytes = program_output_bytes(runner->plan->program, EXTENT_WHOLE)};
    flight->frame->summing.reports = true;
    runner->settled = ++runner->submitted;
    return true;
}
