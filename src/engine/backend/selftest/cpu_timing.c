#include "engine/backend/selftest/cpu_timing.h"

#include "engine/backend/cpu/backend.h"
#include "engine/compiler/compile.h"
#include "engine/runtime/workspace.h"

#include <math.h>

#define COPY_BYTES (8 * MIB)
#define TIMED_STEPS 5
/* The first step also faults its memory in. */
#define HOPELESS_RATIO 20

static bool declare_like(struct workspace *copy, const struct variables *variables,
                         struct error *error)
{
    for (const struct variable_group *group = variables->groups; group; group = group->next) {
        for (size_t i = 0; i < group->count; i++) {
            struct input_spec spec = {group->variables[i].name, group->variables[i].shape};
            if (!variables_declare(&copy->variables, &spec, 1, error))
                return false;
        }
    }
    return true;
}

/* Zeros would be padding, which takes no time. */
static void fill_with_ones(const struct program *program, struct step_buffers *buffers)
{
    for (uint32_t input = 0; input < program->input_count; input++) {
        const struct value *value = program->inputs[input].value;
        void *data = buffers->inputs + value->block.address;
        for (int32_t i = 0; i < shape_elements(value->shape); i++) {
            if (value->shape.dtype == DTYPE_INT32)
                ((int32_t *)data)[i] = 1;
            else
                ((float *)data)[i] = 1;
        }
    }
}

static double time_steps(struct workspace *copy, struct plan *plan, double to_beat)
{
    struct error error;
    struct step_buffers buffers = step_buffers_empty(copy->backend, copy->budget);
    double shortest = INFINITY;
    bool goes_on = step_buffers_fit(&buffers, plan->program, &error);
    for (int i = 0; goes_on && i < TIMED_STEPS; i++) {
        fill_with_ones(plan->program, &buffers);
        uint64_t began = monotonic_microseconds();
        goes_on =
            workspace_submit(copy, plan, &buffers, &error) && step_buffers_wait(&buffers, &error);
        double taken = (double)(monotonic_microseconds() - began);
        shortest = goes_on ? fmin(shortest, taken) : INFINITY;
        goes_on &= taken < HOPELESS_RATIO * to_beat;
    }
    step_buffers_release(&buffers);
    return shortest;
}

static struct plan *plan_like(struct workspace *copy, const struct graph *graph,
                              const struct program *original, struct error *error)
{
    struct shape shapes[MAX_GRAPH_INPUTS];
    for (uint32_t i = 0; i < original->input_count; i++)
        shapes[i] = original->inputs[i].value->shape;
    struct program *program = program_compile(graph, shapes, &copy->variables, error);
    return program ? workspace_adopt_plan(copy, 1, program, error) : NULL;
}

double microseconds_on_cpu(struct workspace *workspace, const struct plan *plan, double to_beat)
{
    const struct charge charge = {USE_ACTIVATIONS, .host_bytes = COPY_BYTES};
    const struct stored_graph *stored =
        plan->graph_id ? workspace_graph_entry(workspace, plan->graph_id) : NULL;
    if (!stored || !workspace->budget->reserve_if_free(workspace->budget, charge))
        return INFINITY;
    struct error error;
    struct ledger ledger = {.host_limit = COPY_BYTES, .device_limit = COPY_BYTES};
    struct local_budget budget = local_budget(&ledger);
    struct backend *cpu = cpu_open((struct cpu_options){.threads = 1}, &error);
    struct workspace *copy = cpu ? workspace_create(cpu, &budget.budget, &error) : NULL;
    struct plan *on_cpu = copy && declare_like(copy, &workspace->variables, &error)
                              ? plan_like(copy, stored->graph, plan->program, &error)
                              : NULL;
    double microseconds = on_cpu ? time_steps(copy, on_cpu, to_beat) : INFINITY;
    workspace_destroy(copy);
    if (cpu)
        cpu->close(cpu);
    workspace->budget->release(workspace->budget, charge);
    return microseconds;
}
