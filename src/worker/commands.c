#include "worker/commands.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define ACTION(name) RECURD__V1__COMMAND__ACTION_##name
#define NO_ACTION RECURD__V1__COMMAND__ACTION__NOT_SET

static bool has_failed(const struct runner *runner)
{
    return runner->failure.code != ERROR_NONE;
}

static uint64_t depth(const struct runner *runner)
{
    return (uint64_t)runner->worker->backend->steps_in_flight;
}

static struct flight *flight_number(struct runner *runner, uint64_t number)
{
    return &runner->flights[number % depth(runner)];
}

void runner_open(struct runner *runner, struct worker *worker, struct resident *resident)
{
    *runner = (struct runner){.worker = worker,
                              .resident = resident,
                              .next_sequence = resident->workspace->applied.sequence + 1};
    for (int i = 0; i < MAX_STEPS_IN_FLIGHT; i++)
        runner->flights[i].frame = frame_empty(worker->backend, &resident->budget.budget);
}

static void release_transfer(struct runner *runner)
{
    if (!runner->variables)
        return;
    struct budget *budget = &runner->resident->budget.budget;
    free((void *)runner->variables);
    budget->release(budget, (struct charge){USE_STAGING, runner->transfer_bytes, 0});
    runner->variables = NULL;
}

void runner_close(struct runner *runner)
{
    runner_settle(runner);
    release_transfer(runner);
    for (int i = 0; i < MAX_STEPS_IN_FLIGHT; i++)
        frame_release(&runner->flights[i].frame);
    workspace_return_plan(runner->resident->workspace, runner->plan);
}

/* A halted step has suppressed its own updates and those of the steps queued behind it. Being the
 * earlier, its failure replaces any other. */
static void settle_oldest(struct runner *runner)
{
    struct workspace *workspace = runner->resident->workspace;
    struct flight *flight = flight_number(runner, runner->settled);
    struct error error;
    bool waited = frame_wait(&flight->frame, &error);
    if (waited && !*flight->frame.halted) {
        workspace->applied.sequence = flight->sequence;
        workspace->applied.step += flight->trains;
        runner->settled++;
        return;
    }
    if (waited && workspace->backend->wait(workspace->backend, NULL, &error) &&
        workspace_clear_halt(workspace, &error)) {
        error_set(&error, ERROR_NOT_FINITE,
                  "The weights are as they were before it. Lower the learning rate, or scale the "
                  "inputs and targets.",
                  "The loss or a gradient is not finite, or too large to square, at step %" PRIu64,
                  workspace->applied.step + 1);
        error.step = workspace->applied.step + 1;
    }
    runner->failure = error;
    runner->submitted = runner->settled;
}

void runner_settle(struct runner *runner)
{
    while (runner->settled < runner->submitted)
        settle_oldest(runner);
}

static bool announce(struct runner *runner, const struct flight *flight, struct replies *replies)
{
    const struct program *program = runner->plan ? runner->plan->program : NULL;
    size_t count = program ? program->output_count : runner->variable_count;
    if (!replies_begin(replies, flight->result_sequence, count))
        return false;
    for (size_t i = 0; i < count; i++) {
        if (!program)
            replies_add_type(replies, runner->variables[i]->shape);
        else if (extent_has_output(flight->extent, program->outputs[i]))
            replies_add_type(replies, program->outputs[i]->shape);
    }
    return true;
}

/* Settles the oldest step, or moves its outputs into the replies. */
static enum progress retire(struct runner *runner, struct replies *replies)
{
    if (runner->emitted == runner->settled) {
        settle_oldest(runner);
        return PROGRESS_MADE;
    }
    struct flight *flight = flight_number(runner, runner->emitted);
    if (!flight->announced && !announce(runner, flight, replies))
        return PROGRESS_NEEDS_ROOM;
    flight->announced = true;
    const uint8_t *outputs = runner->plan ? flight->frame.outputs : runner->contents;
    flight->emitted_bytes +=
        replies_append(replies, flight->result_sequence, outputs + flight->emitted_bytes,
                       flight->output_bytes - flight->emitted_bytes);
    if (flight->emitted_bytes < flight->output_bytes)
        return PROGRESS_NEEDS_ROOM;
    runner->emitted++;
    return PROGRESS_MADE;
}

static bool runs_graph(Recurd__V1__Command__ActionCase action)
{
    return action == ACTION(TRAIN) || action == ACTION(EVALUATE) || action == ACTION(HOLD);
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
        *input_bytes += shape_bytes(shapes[i]);
    }
    if (message->sequence > 0 && message->sequence < runner->next_sequence &&
        batches->steps <= runner->next_sequence - message->sequence)
        return NULL;
    return workspace_take_plan(runner->resident->workspace, batches->graph_id, shapes,
                               batches->n_inputs, &runner->failure);
}

static bool check_batches(const struct command *command, const struct program *program,
                          struct error *error)
{
    if (command->steps == 0 || (command->action == ACTION(HOLD) && command->steps != 1))
        return FAIL(error, ERROR_INVALID, "Give at least 1, and exactly 1 for \"hold\".",
                    "The command asks for %u steps", command->steps);
    if (command->action == ACTION(TRAIN) && !program->trains)
        return FAIL(error, ERROR_INVALID, "Run it with \"evaluate\".",
                    "\"train\" needs a graph that holds an optimizer");
    if (command->action == ACTION(EVALUATE) && program->trains)
        return FAIL(error, ERROR_INVALID, "Run it with \"train\".",
                    "\"evaluate\" cannot run a graph that holds an optimizer");
    return true;
}

/* The contents are held whole, so that a write which is cut short changes nothing. */
static bool begin_transfer(struct runner *runner, const Recurd__V1__VariableNames *names,
                           size_t *content_bytes)
{
    const struct variables *all = &runner->resident->workspace->variables;
    struct budget *budget = &runner->resident->budget.budget;
    if (names->n_names > MAX_VARIABLES)
        return FAIL(&runner->failure, ERROR_INVALID, "Name each variable once.",
                    "The command names %zu variables, and the limit is %d", names->n_names,
                    MAX_VARIABLES);
    const struct variable *found[MAX_VARIABLES];
    *content_bytes = 0;
    for (size_t i = 0; i < names->n_names; i++) {
        found[i] = variables_find(all, names->names[i], &runner->failure);
        if (!found[i])
            return false;
        if (runner->command.action != ACTION(RESET_VARIABLES))
            *content_bytes += shape_bytes(found[i]->shape);
    }
    size_t list_bytes = (names->n_names + 1) * sizeof(struct variable *);
    struct charge charge = {USE_STAGING, list_bytes + *content_bytes, 0};
    if (!budget->reserve(budget, charge, &runner->failure))
        return false;
    runner->variables = (const struct variable **)malloc(charge.host_bytes);
    if (!runner->variables) {
        budget->release(budget, charge);
        return FAIL_OUT_OF_MEMORY(&runner->failure);
    }
    memcpy((void *)runner->variables, (void *)found, names->n_names * sizeof(struct variable *));
    runner->variable_count = names->n_names;
    runner->transfer_bytes = charge.host_bytes;
    runner->contents = (uint8_t *)runner->variables + list_bytes;
    return true;
}

/* Makes `plan`, which is taken and may be NULL, the runner's own. */
static void switch_plan(struct runner *runner, struct plan *plan)
{
    workspace_return_plan(runner->resident->workspace, runner->plan);
    runner->admitted &= plan == runner->plan;
    runner->plan = plan;
    release_transfer(runner);
}

static bool admit_batches(struct runner *runner)
{
    struct frame *frames[MAX_STEPS_IN_FLIGHT];
    for (uint64_t i = 0; i < depth(runner); i++)
        frames[i] = &runner->flights[i].frame;
    return admit_plan(runner->resident, runner->plan, frames, (int)depth(runner), &runner->failure);
}

static void set_up(struct runner *runner, const Recurd__V1__Command *message)
{
    struct command *command = &runner->command;
    if (runs_graph(command->action)) {
        command->steps = message->train->steps;
        /* Steps that join others in flight have their memory already. */
        if (runner->plan && check_batches(command, runner->plan->program, &runner->failure) &&
            runner->emitted == runner->submitted)
            runner->admitted = admit_batches(runner);
    } else if (command->action == ACTION(RESUME)) {
        command->held = message->resume->held;
        command->drop = message->resume->drop;
    } else if (command->action != ACTION(SNAPSHOT)) {
        /* The three actions that name variables share this member. */
        size_t bytes = 0;
        begin_transfer(runner, message->write_variables, &bytes);
        command->input_bytes = command->action == ACTION(WRITE_VARIABLES) ? bytes : 0;
    }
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
    bool joins = plan && plan == runner->plan && runner->admitted && action != ACTION(HOLD);
    if (runner->emitted < runner->submitted && !joins) {
        workspace_return_plan(runner->resident->workspace, plan);
        return retire(runner, replies);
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
    runner->command.steps_left = runner->command.steps;
    message->action_case = NO_ACTION;
    return PROGRESS_MADE;
}

static struct flight *launch(struct runner *runner, size_t output_bytes)
{
    struct command *command = &runner->command;
    struct flight *flight = flight_number(runner, runner->submitted++);
    bool announced = command->result_sequence != 0;
    if (!announced)
        command->result_sequence = command->sequence;
    *flight = (struct flight){.frame = flight->frame,
                              .sequence = command->sequence,
                              .result_sequence = command->result_sequence,
                              .announced = announced,
                              .output_bytes = output_bytes};
    return flight;
}

static void launch_graph(struct runner *runner, enum extent extent)
{
    const struct program *program = runner->plan->program;
    struct flight *flight = launch(runner, program_output_bytes(program, extent));
    flight->extent = extent;
    flight->trains = program->trains && extent != EXTENT_FORWARD;
}

static bool resume(struct runner *runner, struct frame *frame, struct error *error)
{
    struct workspace *workspace = runner->resident->workspace;
    struct hold *hold = workspace_find_hold(workspace, runner->command.held, error);
    if (!hold)
        return false;
    if (runner->command.drop) {
        workspace->applied.sequence = runner->command.sequence;
    } else {
        hold->plan->users++;
        switch_plan(runner, hold->plan);
        if (!frame_fit(frame, hold->plan->program, error) ||
            !workspace_resume(workspace, hold, frame, error))
            return false;
        launch_graph(runner, EXTENT_REMAINDER);
    }
    workspace_drop_hold(workspace, hold);
    return true;
}

static bool transfer(struct runner *runner, struct error *error)
{
    struct workspace *workspace = runner->resident->workspace;
    Recurd__V1__Command__ActionCase action = runner->command.action;
    size_t offset = 0;
    for (size_t i = 0; i < runner->variable_count; i++) {
        const struct variable *variable = runner->variables[i];
        size_t bytes = shape_bytes(variable->shape);
        uint8_t *data = action == ACTION(RESET_VARIABLES) ? NULL : runner->contents + offset;
        if (action == ACTION(READ_VARIABLES)
                ? !workspace_read(workspace, variable, 0, data, bytes, error)
                : !workspace_write(workspace, variable, 0, data, bytes, error))
            return false;
        offset += bytes;
    }
    workspace->applied.sequence = runner->command.sequence;
    if (action != ACTION(READ_VARIABLES)) {
        release_transfer(runner);
        return true;
    }
    launch(runner, offset);
    runner->settled++;
    return true;
}

static bool snapshot(struct runner *runner, struct error *error)
{
    struct position *applied = &runner->resident->workspace->applied;
    applied->sequence++;
    if (resident_save(runner->worker, runner->resident, error))
        return true;
    applied->sequence--;
    return false;
}

static bool apply_step(struct runner *runner, struct frame *frame, struct error *error)
{
    struct workspace *workspace = runner->resident->workspace;
    const struct command *command = &runner->command;
    switch (command->action) {
    case ACTION(TRAIN):
    case ACTION(EVALUATE):
        if (!workspace_submit(workspace, runner->plan, frame, error)) {
            error_prefix(error, "Batch %u of %u", command->steps - command->steps_left + 1,
                         command->steps);
            return false;
        }
        launch_graph(runner, EXTENT_WHOLE);
        return true;
    case ACTION(HOLD):
        if (!workspace_hold(workspace, command->sequence, runner->plan, frame, error))
            return false;
        launch_graph(runner, EXTENT_FORWARD);
        return true;
    case ACTION(RESUME):
        return resume(runner, frame, error);
    case ACTION(SNAPSHOT):
        return snapshot(runner, error);
    default:
        return transfer(runner, error);
    }
}

static enum progress take_step(struct runner *runner, ProtobufCBinaryData *data)
{
    struct command *command = &runner->command;
    struct frame *frame = &flight_number(runner, runner->submitted)->frame;
    bool skips = command->sequence < runner->next_sequence;
    size_t bytes = LESSER(data->len, command->input_bytes - command->filled_bytes);
    if (bytes > 0) {
        if (!skips && runner->plan)
            frame_fill(frame, runner->plan->program, command->filled_bytes, data->data, bytes);
        else if (!skips)
            memcpy(runner->contents + command->filled_bytes, data->data, bytes);
        *data = (ProtobufCBinaryData){data->len - bytes, data->data + bytes};
        command->filled_bytes += bytes;
    }
    if (command->filled_bytes < command->input_bytes)
        return PROGRESS_MADE;
    /* Left-over data shows that the shapes are wrong, so the last step is not trusted either. */
    if (command->steps_left == 1 && data->len > 0) {
        command->steps_left = 0;
        return PROGRESS_MADE;
    }
    if (!skips && !apply_step(runner, frame, &runner->failure)) {
        /* Its data has been taken, so it cannot be started again. */
        runner->failure.fits_later = false;
        return PROGRESS_MADE;
    }
    runner->next_sequence += !skips;
    command->sequence++;
    command->steps_left--;
    command->filled_bytes = 0;
    return PROGRESS_STEP;
}

void runner_expect_complete(struct runner *runner)
{
    const struct command *command = &runner->command;
    if (command->steps_left > 0 && !has_failed(runner))
        error_set(&runner->failure, ERROR_INVALID, "Send 4 bytes for each element of each step.",
                  "The data is truncated: step %u of %u takes %zu bytes, but has only %zu",
                  command->steps - command->steps_left + 1, command->steps, command->input_bytes,
                  command->filled_bytes);
}

enum progress runner_advance(struct runner *runner, Recurd__V1__Command *message,
                             struct replies *replies)
{
    uint64_t in_flight = runner->submitted - runner->emitted;
    if (runner->emitted < runner->settled || in_flight == depth(runner))
        return retire(runner, replies);
    const struct command *command = &runner->command;
    bool starts = message && message->action_case != NO_ACTION;
    ProtobufCBinaryData none = {0}, *data = message && !starts ? &message->data : &none;
    bool can_step = command->steps_left > 0 && (data->len > 0 || command->input_bytes == 0);
    if (has_failed(runner) || !(can_step || starts || data->len > 0))
        return in_flight > 0 ? retire(runner, replies) : PROGRESS_NEEDS_DATA;
    if (can_step)
        return take_step(runner, data);
    if (!starts)
        error_set(&runner->failure, ERROR_INVALID, "Send 4 bytes for each element of each step.",
                  "The data is too long: %zu bytes are left over, and a step takes %zu", data->len,
                  command->input_bytes);
    runner_expect_complete(runner);
    return has_failed(runner) ? PROGRESS_MADE : begin(runner, message, replies);
}
