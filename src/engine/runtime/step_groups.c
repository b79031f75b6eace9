#include "engine/runtime/step_groups.h"

#include "engine/runtime/held_steps.h"

#include <string.h>

/* A launch cannot be cut short. The host's calls matter little beside a longer step anyway. */
#define MAX_STEP_MICROSECONDS 1000
#define MAX_STEP_NODES 256
#define MAX_CUT_BYTES (8 * MIB)

/* The block and the pinned memory are laid out alike: the halt flags, outputs and inputs. */
#define OUTPUTS_START MEMORY_ALIGNMENT

static size_t output_bytes(const struct program *program)
{
    return program_output_bytes(program, EXTENT_WHOLE);
}

static size_t inputs_start(const struct program *program)
{
    return OUTPUTS_START + ROUND_UP(GROUP_STEPS * output_bytes(program), MEMORY_ALIGNMENT);
}

static size_t inputs_end(const struct program *program, uint32_t steps)
{
    return inputs_start(program) + steps * program->input_block_bytes;
}

static struct span shifted(struct span span, size_t bytes)
{
    return (struct span){span.buffer, span.offset + bytes};
}

bool step_group_is_due(struct workspace *workspace, struct plan *plan, const struct totals *totals)
{
    const struct program *program = plan->program;
    struct capture *capture = &plan->captures[totals != NULL];
    return uses_speedup(workspace->backend, FEATURE_STEP_GROUPS) && capture->graph &&
           (!totals || totals_are_on_device(totals)) && capture->nodes <= MAX_STEP_NODES &&
           program->input_block_bytes > 0 && program->input_block_bytes <= MAX_CUT_BYTES &&
           output_bytes(program) <= MAX_DIRECT_BYTES && extra_graph_is_due(&capture->group) &&
           step_timer_is_within(&capture->timer, workspace->backend, MAX_STEP_MICROSECONDS);
}

double step_group_microseconds(const struct plan *plan, bool sums)
{
    return GROUP_STEPS * plan->captures[sums].timer.microseconds;
}

static bool take_pinned(struct step_buffers *buffers, size_t bytes)
{
    struct backend *backend = buffers->backend;
    struct charge charge = {USE_STAGING, bytes, 0};
    struct error ignored;
    step_buffers_release(buffers);
    if (!backend->create_fence(backend, &buffers->fence, &ignored) ||
        !buffers->budget->reserve_if_free(buffers->budget, charge))
        return false;
    buffers->memory = backend->allocate_pinned(backend, bytes, &ignored);
    if (!buffers->memory)
        buffers->budget->release(buffers->budget, charge);
    buffers->bytes = buffers->memory ? bytes : 0;
    return buffers->memory != NULL;
}

bool step_group_fit(struct step_buffers *buffers, struct plan *plan, bool sums, bool with_inputs)
{
    const struct program *program = plan->program;
    size_t bytes = inputs_end(program, with_inputs ? GROUP_STEPS : 0);
    if (with_inputs && program->input_block_bytes > MAX_DIRECT_BYTES)
        return false;
    if (bytes > buffers->bytes && !take_pinned(buffers, bytes)) {
        extra_graph_put_off(&plan->captures[sums].group);
        return false;
    }
    buffers->halted = (int32_t *)buffers->memory;
    buffers->gradient_stats = (float *)(buffers->halted + GROUP_STEPS);
    buffers->outputs = buffers->memory + OUTPUTS_START;
    buffers->inputs = buffers->memory + inputs_start(program);
    return true;
}

static bool queue_inputs(const struct step_buffers *buffers, const struct program *program,
                         uint32_t first, uint32_t steps, struct span to, struct error *error)
{
    struct backend *backend = buffers->backend;
    if (!buffers->cut) {
        struct span from = {buffers->memory, inputs_end(program, first)};
        return backend->copy_directly(
            backend, &(struct copy){to, from, steps * program->input_block_bytes}, 1, error);
    }
    struct cut cut = *buffers->cut;
    cut.first += (uint64_t)first * cut.batch;
    return backend->cut_batches(backend, &cut, steps, to, error);
}

/* `to` is the start of the block, or of the pinned memory. */
static bool queue_results(const struct step *step, uint32_t number, struct span to,
                          struct error *error)
{
    const struct program *program = step->program;
    struct copy copies[MAX_GRAPH_OUTPUTS + 1];
    int count = 0;
    size_t offset = OUTPUTS_START + number * output_bytes(program);
    for (uint32_t i = 0; !step->totals && i < program->output_count; i++) {
        size_t bytes = shape_bytes(program->outputs[i]->shape);
        copies[count++] =
            (struct copy){shifted(to, offset), step_locate(step, program->outputs[i]), bytes};
        offset += bytes;
    }
    if (program_can_halt(program))
        copies[count++] =
            (struct copy){shifted(to, number * ELEMENT_BYTES), program->halt_flag, ELEMENT_BYTES};
    return program->backend->copy_directly(program->backend, copies, count, error);
}

static struct step step_in_block(struct step step, const struct arena *block, uint32_t number)
{
    step.inputs = arena_span(block, inputs_end(step.program, number));
    return step;
}

static bool queue_steps(void *block, const struct step *like, struct error *error)
{
    bool ok = true;
    for (uint32_t number = 0; ok && number < GROUP_STEPS; number++) {
        struct step step = step_in_block(*like, block, number);
        ok =
            step_execute(&step, error) && queue_results(&step, number, arena_span(block, 0), error);
    }
    return ok;
}

static void *graph_of_group(struct workspace *workspace, struct capture *capture,
                            const struct step *step)
{
    struct arena *block = &workspace->group_block;
    if (inputs_end(step->program, GROUP_STEPS) > block->bytes) {
        step_groups_release(workspace);
        if (!arena_take_if_free(block, inputs_end(step->program, GROUP_STEPS))) {
            extra_graph_put_off(&capture->group);
            return NULL;
        }
    }
    /* A launch copies at least four results. */
    size_t nodes = GROUP_STEPS * (capture->nodes + step->program->output_count / 4 + 1);
    return capture_extra(&capture->group, step, (struct queuing){queue_steps, block}, nodes,
                         workspace->budget);
}

/* Leaves `step` as the last one. */
static bool launch_group(struct step_buffers *buffers, struct step *step, const struct arena *block,
                         void *graph, struct error *error)
{
    struct backend *backend = buffers->backend;
    const struct program *program = step->program;
    struct span from = arena_span(block, 0), to = {buffers->memory, 0};
    struct copy results[] = {
        {to, from, program_can_halt(program) ? GROUP_STEPS * ELEMENT_BYTES : 0},
        {shifted(to, OUTPUTS_START), shifted(from, OUTPUTS_START),
         step->totals ? 0 : GROUP_STEPS * output_bytes(program)}};
    *step = step_in_block(*step, block, GROUP_STEPS - 1);
    backend->counts.uses[FEATURE_REPLAY] += GROUP_STEPS;
    backend->counts.uses[FEATURE_STEP_GROUPS] += GROUP_STEPS;
    return queue_inputs(buffers, program, 0, GROUP_STEPS, shifted(from, inputs_start(program)),
                        error) &&
           backend->graphs.launch(backend, graph, error) &&
           backend->copy_directly(backend, results, COUNT_OF(results), error);
}

static bool launch_alone(struct step_buffers *buffers, const struct step *step, uint32_t number,
                         void *graph, struct error *error)
{
    struct backend *backend = buffers->backend;
    backend->counts.uses[FEATURE_REPLAY] += graph != NULL;
    backend->counts.plain_steps += graph == NULL;
    return queue_inputs(buffers, step->program, number, 1, step->inputs, error) &&
           (graph ? backend->graphs.launch(backend, graph, error) : step_execute(step, error)) &&
           queue_results(step, number, (struct span){buffers->memory, 0}, error);
}

static bool queue_group(struct workspace *workspace, struct capture *capture,
                        struct step_buffers *buffers, struct step step, uint32_t steps,
                        struct error *error)
{
    bool is_replayed = capture_prepare(capture, &step, &workspace->inputs, &workspace->stream);
    void *graph =
        is_replayed && steps == GROUP_STEPS ? graph_of_group(workspace, capture, &step) : NULL;
    bool ok = !graph || launch_group(buffers, &step, &workspace->group_block, graph, error);
    for (uint32_t number = 0; ok && !graph && number < steps; number++)
        ok = launch_alone(buffers, &step, number, capture->graph, error);
    return ok && step_buffers_queue_gradient_stats(buffers, &step, capture, error);
}

bool step_group_submit(struct workspace *workspace, struct plan *plan, struct step_buffers *buffers,
                       uint32_t steps, struct error *error)
{
    const struct program *program = plan->program;
    const struct totals *totals = buffers->summing.totals;
    if (!arena_ensure(&workspace->arena, program->arena_bytes, error) ||
        !arena_ensure(&workspace->inputs, program->input_block_bytes, error))
        return false;
    workspace_note_updates(workspace, program);
    memset(buffers->halted, 0, GROUP_STEPS * sizeof *buffers->halted);
    struct step step = {program, EXTENT_WHOLE, &workspace->arena, arena_span(&workspace->inputs, 0),
                        totals};
    bool queued =
        step_buffers_begin(buffers, &workspace->stream, program, EXTENT_WHOLE, error) &&
        step_fill_kept(&step, &workspace->kept, error) &&
        queue_group(workspace, &plan->captures[totals != NULL], buffers, step, steps, error);
    return step_buffers_end(buffers, queued, error);
}

bool step_groups_release(struct workspace *workspace)
{
    bool had_block = workspace->group_block.bytes > 0;
    for (struct plan *plan = workspace->plans; plan < workspace->plans + MAX_PLANS; plan++)
        for (size_t i = 0; i < COUNT_OF(plan->captures); i++)
            extra_graph_release(&plan->captures[i].group, workspace->backend, workspace->budget);
    arena_release(&workspace->group_block);
    return had_block;
}
