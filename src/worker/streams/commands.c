#include "worker/streams/commands.h"

#include "worker/data/samples.h"
#include "worker/decode.h"
#include "worker/device.h"
#include "worker/scheduling/admission.h"
#include "worker/streams/batches.h"
#include "worker/streams/cancellation.h"
#include "worker/streams/runner.h"
#include "worker/streams/steps_in_flight.h"
#include "worker/streams/training_stats.h"
#include "worker/streams/transfers.h"
#include "worker/workspaces/publishing.h"
#include "worker/workspaces/saves.h"

#include <inttypes.h>
#include <string.h>

#define NO_ACTION RECURD__V1__COMMAND__ACTION__NOT_SET

static bool has_failed(const struct runner *runner)
{
    return runner->failure.code != ERROR_NONE;
}

/* Taking memory can be refused, make room and then succeed. That leaves `error` set, so it must not
 * be the runner's own. */
static bool keep_failure(struct runner *runner, bool succeeded, const struct error *error)
{
    if (!succeeded)
        runner->failure = *error;
    return succeeded;
}

void runner_open(struct runner *runner, struct worker *worker, struct task *task,
                 struct loaded_workspace *loaded, const struct held_datasets *datasets)
{
    *runner = (struct runner){.worker = worker,
                              .task = task,
                              .loaded = loaded,
                              .datasets = datasets,
                              .opened_at = monotonic_microseconds(),
                              .next_sequence = loaded->workspace->applied.sequence + 1};
}

void runner_close(struct runner *runner)
{
    runner_wait_for_steps(runner);
    stats_report(runner);
    transfer_release(runner);
    report_counts(runner->worker);
    save_disown(runner->worker, runner->loaded, runner);
    workspace_return_plan(runner->loaded->workspace, runner->plan);
}

static bool runs_graph(Recurd__V1__Command__ActionCase action)
{
    return action == ACTION(TRAIN) || action == ACTION(EVALUATE) || action == ACTION(HOLD);
}

bool command_computes(const Recurd__V1__Command *message)
{
    return runs_graph(message->action_case) || message->action_case == ACTION(RESUME);
}

/* Steps that have all been applied get no plan: their graph may be gone. */
static struct plan *plan_batches(struct runner *runner, const Recurd__V1__Command *message,
                                 size_t *input_bytes)
{
    /* The three actions that run a graph share this member. */
    const Recurd__V1__Batches *batches = message->train;
    struct shape shapes[MAX_GRAPH_INPUTS];
    for (size_t i = 0; i < LESSER(batches->n_inputs, MAX_GRAPH_INPUTS); i++) {
        if (!decode_shape(batches->inputs[i], false, &shapes[i], &runner->failure))
            return NULL;
        *input_bytes += batches->samples ? 0 : shape_bytes(shapes[i]);
    }
    if (message->sequence > 0 && message->sequence < runner->next_sequence &&
        batches->steps <= runner->next_sequence - message->sequence)
        return NULL;
    struct step_request request = {graph_of_step(runner->loaded, batches->graph_id),
                                   shapes,
                                   batches->n_inputs,
                                   batches->sum_outputs,
                                   message->action_case == ACTION(HOLD),
                                   measure_ceiling};
    return workspace_take_plan_for(runner->loaded->workspace, request, &runner->failure);
}

static bool check_batches(const struct command *command, const struct program *program,
                          struct error *error)
{
    if (command->steps == 0 || (command->action == ACTION(HOLD) && command->steps != 1))
        return FAIL(error, ERROR_INVALID, "Give at least 1, and exactly 1 for \"hold\".",
                    "The command asks for %u steps", command->steps);
    if (command->action == ACTION(HOLD) && command->sums)
        return FAIL(error, ERROR_INVALID, "Leave sum_outputs unset.", "A held step has no totals");
    if (command->action == ACTION(TRAIN) && !program->trains)
        return FAIL(error, ERROR_INVALID, "Run it with \"evaluate\".",
                    "\"train\" needs a graph that holds an optimizer");
    if (command->action == ACTION(EVALUATE) && program->trains)
        return FAIL(error, ERROR_INVALID, "Run it with \"train\".",
                    "\"evaluate\" cannot run a graph that holds an optimizer");
    return true;
}

/* Makes `plan`, which is taken and may be NULL, the runner's own. */
static void switch_plan(struct runner *runner, struct plan *plan)
{
    workspace_return_plan(runner->loaded->workspace, runner->plan);
    runner->admitted &= plan == runner->plan;
    runner->plan = plan;
    transfer_release(runner);
}

static struct step_memory memory_of(struct runner *runner, bool with_totals)
{
    struct step_memory memory = {.kind = runner->command.action == ACTION(HOLD) ? STEP_TO_HOLD
                                                                                : STEPS_OF_STREAM,
                                 .buffers_count = (int)runner_depth(runner),
                                 .totals = with_totals ? &runner->loaded->totals : NULL};
    for (int i = 0; i < memory.buffers_count; i++)
        memory.step_buffers[i] = &runner->loaded->step_buffers[i];
    return memory;
}

static void set_up_batches(struct runner *runner, const Recurd__V1__Command *message)
{
    struct command *command = &runner->command;
    const Recurd__V1__Batches *batches = message->train;
    command->steps = batches->steps;
    command->sums = batches->sum_outputs;
    command->reads_samples = batches->samples != NULL;
    command->reported_microseconds = monotonic_microseconds();
    if (command->reads_samples && message->data.len > 0)
        error_set(&runner->failure, ERROR_INVALID, "Give it one or the other.",
                  "The command has both samples and data");
    if (has_failed(runner) || !runner->plan ||
        !check_batches(command, runner->plan->program, &runner->failure) ||
        (command->reads_samples && !samples_open(&runner->samples, batches, runner->datasets,
                                                 runner->plan->program, &runner->failure)))
        return;
    /* Steps that join others in flight have their memory already. */
    struct step_memory memory = memory_of(runner, command->sums);
    struct error error;
    if (runner->emitted == runner->submitted)
        runner->admitted = keep_failure(
            runner, admit_steps(runner->loaded, runner->plan, &memory, &error), &error);
}

/* Its step buffers are fitted now, while the command can still wait for memory. */
static void set_up_resume(struct runner *runner, const Recurd__V1__Resume *message)
{
    struct command *command = &runner->command;
    command->held = message->held;
    command->drop = message->drop;
    if (command->drop || command->sequence < runner->next_sequence)
        return;
    struct hold *hold =
        workspace_find_hold(runner->loaded->workspace, command->held, &runner->failure);
    if (!hold)
        return;
    hold->plan->users++;
    switch_plan(runner, hold->plan);
    struct step_buffers *buffers = next_step_buffers(runner);
    struct error error;
    keep_failure(runner, step_buffers_fit(buffers, hold->plan->program, &error), &error);
}

static void set_up(struct runner *runner, const Recurd__V1__Command *message)
{
    struct command *command = &runner->command;
    if (runner->loaded->is_instance && command->action != ACTION(EVALUATE)) {
        error_set(&runner->failure, ERROR_PERMISSION, "Send it only \"evaluate\".",
                  "A published model can only predict, and its variables cannot be read");
    } else if (runs_graph(command->action)) {
        set_up_batches(runner, message);
    } else if (command->action == ACTION(RESUME)) {
        set_up_resume(runner, message->resume);
    } else if (command->action != ACTION(SNAPSHOT)) {
        transfer_begin(runner, message);
    }
}

/* With no data to pass over, any number of steps that have been applied are skipped at once. */
static void count_steps_left(struct runner *runner)
{
    struct command *command = &runner->command;
    uint64_t applied = command->input_bytes > 0 ? 0 : runner->next_sequence - command->sequence;
    uint32_t skipped = (uint32_t)LESSER(applied, command->steps);
    command->steps_left = command->steps - skipped;
    command->sequence += skipped;
}

static enum progress begin(struct runner *runner, Recurd__V1__Command *message,
                           struct replies *replies)
{
    Recurd__V1__Command__ActionCase action = message->action_case;
    size_t input_bytes = 0;
    struct plan *plan = runs_graph(action) ? plan_batches(runner, message, &input_bytes) : NULL;
    if (has_failed(runner))
        return PROGRESS_MADE;
    /* Only more steps of the same plan can join those in flight. */
    bool joins = plan && plan == runner->plan && runner->admitted && action != ACTION(HOLD) &&
                 message->train->sum_outputs == runner->command.sums;
    if (runner->emitted < runner->submitted && !joins) {
        workspace_return_plan(runner->loaded->workspace, plan);
        return step_retire(runner, replies);
    }
    switch_plan(runner, plan);
    uint64_t sequence = message->sequence ? message->sequence : runner->next_sequence;
    runner->command = (struct command){
        .action = action, .sequence = sequence, .steps = 1, .input_bytes = input_bytes};
    if (sequence > runner->next_sequence)
        error_set(&runner->failure, ERROR_PRECONDITION,
                  "Send the missing commands first. If the daemon lost them, the workspace is at "
                  "its last snapshot.",
                  "Command %" PRIu64 " leaves a gap: the workspace expects number %" PRIu64,
                  sequence, runner->next_sequence);
    else
        set_up(runner, message);
    if (has_failed(runner))
        return PROGRESS_MADE;
    count_steps_left(runner);
    message->action_case = NO_ACTION;
    return PROGRESS_MADE;
}

/* What earlier commands took may be all that is in this one's way. So after a refusal it begins
 * once more without that. */
static enum progress begin_or_make_room(struct runner *runner, Recurd__V1__Command *message,
                                        struct replies *replies)
{
    enum progress progress = begin(runner, message, replies);
    runner->made_room &= message->action_case != NO_ACTION;
    if (!is_refused_for_good(&runner->failure) || runner->made_room)
        return progress;
    runner->failure.code = ERROR_NONE;
    if (runner->emitted < runner->submitted)
        return step_retire(runner, replies);
    struct step_memory memory = memory_of(runner, true);
    switch_plan(runner, NULL);
    give_memory_back(runner->loaded, &memory);
    runner->made_room = true;
    return PROGRESS_MADE;
}

static bool resume(struct runner *runner, struct step_buffers *buffers, struct error *error)
{
    struct workspace *workspace = runner->loaded->workspace;
    struct hold *hold = workspace_find_hold(workspace, runner->command.held, error);
    if (!hold)
        return false;
    if (runner->command.drop) {
        workspace->applied.sequence = runner->command.sequence;
    } else {
        buffers->wants_gradient_stats = hold->plan->program->trains && stats_begin_step(runner);
        if (!workspace_resume(workspace, hold, buffers, error))
            return false;
        step_launch_graph(runner, buffers, 1, EXTENT_REMAINDER);
    }
    workspace_drop_hold(workspace, hold);
    return true;
}

static void snapshot_ended(const struct save_request *request, const struct error *error)
{
    struct runner *runner = request->owner;
    if (error)
        runner->failure = *error;
    else
        request->loaded->workspace->applied.sequence++;
}

/* The runner's owner holds it back until the save has ended. */
static bool snapshot(struct runner *runner, struct error *error)
{
    struct save_request request = {runner->loaded, .is_required = true, .is_a_command = true,
                                   .on_end = snapshot_ended, .owner = runner};
    return save_start(runner->worker, request, error);
}

/* A read is a step that is complete at once, whose outputs are the variables. */
static bool transfer(struct runner *runner, struct error *error)
{
    size_t bytes;
    if (!transfer_apply(runner, &bytes, error))
        return false;
    if (runner->command.action == ACTION(READ_VARIABLES)) {
        step_launch(runner, bytes);
        runner->completed++;
    }
    return true;
}

/* Returns how many it has applied. Only a command that runs a graph is given more than one. */
static uint32_t apply_steps(struct runner *runner, uint32_t steps, struct error *error)
{
    switch (runner->command.action) {
    case ACTION(TRAIN):
    case ACTION(EVALUATE):
    case ACTION(HOLD):
        return batches_launch(runner, steps, error);
    case ACTION(RESUME):
        return resume(runner, next_step_buffers(runner), error);
    case ACTION(SNAPSHOT):
        return snapshot(runner, error);
    default:
        return transfer(runner, error);
    }
}

static bool take_data(struct runner *runner, ProtobufCBinaryData *data, bool skips)
{
    struct command *command = &runner->command;
    size_t bytes = LESSER(data->len, command->group * command->input_bytes - command->filled_bytes);
    if (bytes == 0)
        return true;
    if (!skips && runner->plan)
        step_buffers_fill(batches_next_buffers(runner), runner->plan->program,
                          command->filled_bytes, data->data, bytes);
    else if (!skips && !transfer_fill(runner, data->data, bytes))
        return false;
    *data = (ProtobufCBinaryData){data->len - bytes, data->data + bytes};
    command->filled_bytes += bytes;
    return true;
}

/* Of the next launch, those that have all their data. */
static uint32_t whole_steps(const struct command *command)
{
    return command->input_bytes > 0 ? (uint32_t)(command->filled_bytes / command->input_bytes)
                                    : command->group;
}

/* A group that was launched short may have had a part of the next step's data. Nothing else was in
 * flight, so the next buffers are idle. */
static void keep_rest_of_data(struct runner *runner, const struct step_buffers *from,
                              uint32_t steps)
{
    struct command *command = &runner->command;
    command->filled_bytes -= steps * command->input_bytes;
    if (command->filled_bytes == 0)
        return;
    size_t block_bytes = runner->plan->program->input_block_bytes;
    memcpy(next_step_buffers(runner)->inputs, from->inputs + steps * block_bytes, block_bytes);
    command->group = 1;
}

/* A group is launched short only when there is no data to take. */
static enum progress take_step(struct runner *runner, ProtobufCBinaryData *data)
{
    struct command *command = &runner->command;
    bool skips = command->sequence < runner->next_sequence, had_data = data->len > 0;
    if (command->filled_bytes == 0)
        batches_choose_group(runner);
    const struct step_buffers *buffers = batches_next_buffers(runner);
    if (!take_data(runner, data, skips) || (had_data && whole_steps(command) < command->group))
        return PROGRESS_MADE;
    /* Left-over data shows that the shapes are wrong, so the last step is not trusted either. */
    bool is_too_long = whole_steps(command) == command->steps_left && data->len > 0;
    uint32_t steps = whole_steps(command) - is_too_long;
    struct error error;
    uint32_t applied = skips || steps == 0 ? steps : apply_steps(runner, steps, &error);
    runner->next_sequence += skips ? 0 : applied;
    command->sequence += applied;
    command->steps_left -= applied + is_too_long;
    /* Its data has been taken, so it cannot be started again. */
    if (!keep_failure(runner, applied == steps, &error))
        runner->failure.fits_later = false;
    else if (!is_too_long)
        keep_rest_of_data(runner, buffers, steps);
    return applied > 0 ? PROGRESS_STEP : PROGRESS_MADE;
}

bool runner_expect_complete(struct runner *runner)
{
    const struct command *command = &runner->command;
    if (command->steps_left > 0 && !has_failed(runner))
        error_set(&runner->failure, ERROR_INVALID, "Send 4 bytes for each element of each step.",
                  "The data is truncated: step %u of %u takes %zu bytes, but has only %zu",
                  command->steps - command->steps_left + 1, command->steps, command->input_bytes,
                  command->filled_bytes);
    return !has_failed(runner);
}

static enum progress advance(struct runner *runner, Recurd__V1__Command *message,
                             struct replies *replies)
{
    uint64_t in_flight = runner->submitted - runner->emitted;
    if (runner->emitted < runner->completed || batches_are_far_ahead(runner))
        return step_retire(runner, replies);
    const struct command *command = &runner->command;
    bool is_next = message && message->action_case != NO_ACTION;
    ProtobufCBinaryData none = {0}, *data = message && !is_next ? &message->data : &none;
    /* Steps wait for the rest of their group only while the device has other work. */
    bool has_waiting_steps =
        command->steps_left > 0 && command->input_bytes > 0 && whole_steps(command) > 0;
    bool starts = is_next && !has_waiting_steps;
    bool can_step = command->steps_left > 0 && (data->len > 0 || command->input_bytes == 0 ||
                                                (has_waiting_steps && in_flight == 0));
    if (has_failed(runner) && in_flight == 0 && step_report_totals(runner))
        return PROGRESS_MADE;
    if (has_failed(runner) || !(can_step || starts || data->len > 0))
        return in_flight > 0 ? step_retire(runner, replies) : PROGRESS_NEEDS_DATA;
    if (can_step && runs_graph(command->action) &&
        cancellation_take(runner->loaded, runner->opened_at, &runner->failure))
        return PROGRESS_MADE;
    if (can_step)
        return take_step(runner, data);
    if (!starts)
        error_set(&runner->failure, ERROR_INVALID, "Send 4 bytes for each element of each step.",
                  "The data is too long: %zu bytes are left over, and a step takes %zu", data->len,
                  command->input_bytes);
    return runner_expect_complete(runner) ? begin_or_make_room(runner, message, replies)
                                          : PROGRESS_MADE;
}

enum progress runner_advance(struct runner *runner, Recurd__V1__Command *message,
                             struct replies *replies)
{
    const struct device_counts *counts = &runner->worker->backend->counts;
    uint64_t fallbacks = counts->fallbacks;
    enum progress progress = advance(runner, message, replies);
    if (counts->fallbacks > fallbacks) {
        stats_note_fallback(runner);
        report_counts(runner->worker);
    }
    return progress;
}
