#include "worker/streams/batches.h"

#include "engine/runtime/step_groups.h"
#include "worker/streams/steps_in_flight.h"
#include "worker/streams/training_stats.h"

#include <assert.h>

#define TOTALS_INTERVAL_MICROSECONDS 50000
/* Beyond the two that keep the device busy, groups are queued only for so long ahead. */
#define QUEUED_MICROSECONDS 4000

static uint32_t next_step(const struct command *command)
{
    return command->steps - command->steps_left;
}

static struct sample_source source_of(const struct runner *runner)
{
    return (struct sample_source){&runner->samples, runner->datasets, runner->loaded->workspace,
                                  runner->plan->program};
}

/* A held step is not worth a copy on the device. */
static bool may_cut_on_device(const struct command *command)
{
    return command->reads_samples && command->action != ACTION(HOLD);
}

static struct step_buffers *group_buffers(struct runner *runner)
{
    return &runner->loaded->group_buffers[runner->submitted % runner_depth(runner)];
}

void batches_choose_group(struct runner *runner)
{
    struct command *command = &runner->command;
    struct loaded_workspace *loaded = runner->loaded;
    command->group = 1;
    command->cut =
        runner->plan && may_cut_on_device(command)
            ? device_cache_cut(&loaded->device_cache, source_of(runner), next_step(command))
            : NULL;
    if (command->steps_left >= GROUP_STEPS && command->sequence >= runner->next_sequence &&
        step_group_is_due(loaded->workspace, runner->plan,
                          command->sums ? &loaded->totals : NULL) &&
        step_group_fit(group_buffers(runner), runner->plan, command->sums, !command->cut))
        command->group = GROUP_STEPS;
}

struct step_buffers *batches_next_buffers(struct runner *runner)
{
    return runner->command.group > 1 ? group_buffers(runner) : next_step_buffers(runner);
}

bool batches_are_far_ahead(const struct runner *runner)
{
    uint64_t in_flight = runner->submitted - runner->emitted;
    return in_flight == runner_depth(runner) ||
           (in_flight >= 2 && runner->command.group > 1 &&
            (double)in_flight * step_group_microseconds(runner->plan, runner->command.sums) >=
                QUEUED_MICROSECONDS);
}

static struct summing next_summing(struct runner *runner, uint32_t steps)
{
    struct command *command = &runner->command;
    if (!command->sums)
        return (struct summing){0};
    uint64_t now = monotonic_microseconds();
    bool reports = command->steps_left == steps ||
                   now - command->reported_microseconds >= TOTALS_INTERVAL_MICROSECONDS;
    if (reports)
        command->reported_microseconds = now;
    return (struct summing){&runner->loaded->totals, command->result_sequence == 0, reports};
}

static bool read_samples(struct runner *runner, uint32_t step, uint8_t *inputs, struct error *error)
{
    uint64_t started = monotonic_microseconds();
    struct loaded_workspace *loaded = runner->loaded;
    const struct program *program = runner->plan->program;
    const struct device_memory *memory = &runner->worker->backend->memory;
    /* No call is being answered, so the buffer for responses is free. */
    uint8_t *scratch = runner->worker->response;
    bool is_on_its_way = may_cut_on_device(&runner->command) &&
                         device_cache_load_more(&loaded->device_cache, source_of(runner), scratch);
    /* Where models take the host's memory too, it is left to them. */
    bool is_copied = !is_on_its_way && !memory->is_host && !memory->shares_host_memory;
    samples_use_cache(&runner->samples, program, is_copied ? &loaded->dataset_cache : NULL,
                      runner->datasets, loaded->workspace->ceiling.host_bytes);
    bool ok = samples_fill(&runner->samples, step, program, inputs, scratch, error);
    runner->input_microseconds += monotonic_microseconds() - started;
    return ok;
}

/* How many of the steps have sound inputs. A step that is launched alone is checked then. */
static uint32_t make_inputs(struct runner *runner, const struct step_buffers *buffers,
                            uint32_t steps, struct error *error)
{
    const struct command *command = &runner->command;
    const struct program *program = runner->plan->program;
    for (uint32_t i = 0; !command->cut && i < steps; i++) {
        uint8_t *inputs = buffers->inputs + i * program->input_block_bytes;
        if ((command->reads_samples &&
             !read_samples(runner, next_step(command) + i, inputs, error)) ||
            (command->group > 1 && !step_inputs_check(inputs, program, error)))
            return i;
    }
    return steps;
}

static bool submit(struct runner *runner, struct step_buffers *buffers, uint32_t steps,
                   struct error *error)
{
    struct workspace *workspace = runner->loaded->workspace;
    const struct command *command = &runner->command;
    bool holds = command->action == ACTION(HOLD);
    buffers->summing = next_summing(runner, steps);
    buffers->wants_gradient_stats = command->action == ACTION(TRAIN) &&
                                    (stats_begin_step(runner) || (runner->wants_gradient_stats &&
                                                                  steps == command->steps_left));
    if (command->action != ACTION(TRAIN) && !runner->loaded->is_instance)
        stats_begin_inference(&runner->loaded->stats, runner->plan->program);
    buffers->cut = command->cut;
    runner->loaded->device_cache.is_in_use = command->cut != NULL;
    bool ok = holds ? workspace_hold(workspace, command->sequence, runner->plan, buffers, error)
              : command->group > 1
                  ? step_group_submit(workspace, runner->plan, buffers, steps, error)
                  : workspace_submit(workspace, runner->plan, buffers, error);
    runner->loaded->device_cache.is_in_use = false;
    buffers->cut = NULL;
    if (!ok)
        return false;
    /* A held step has taken the arena. */
    runner->admitted &= !holds;
    struct step_in_flight *pending =
        step_launch_graph(runner, buffers, steps, holds ? EXTENT_FORWARD : EXTENT_WHOLE);
    if (command->sums)
        pending->summed_steps = (uint32_t)(command->sequence - command->result_sequence + steps);
    return true;
}

uint32_t batches_launch(struct runner *runner, uint32_t steps, struct error *error)
{
    const struct command *command = &runner->command;
    struct step_buffers *buffers = batches_next_buffers(runner);
    assert(runner->plan); /* only a command whose steps are all skipped has none */
    uint32_t sound = make_inputs(runner, buffers, steps, error);
    struct error failure;
    if (sound > 0 && !submit(runner, buffers, sound, &failure)) {
        *error = failure;
        sound = 0;
    }
    if (sound < steps)
        error_prefix(error, "Batch %u of %u", next_step(command) + sound + 1, command->steps);
    return sound;
}
