#include "engine/backend/selftest/test_graph.h"

#include "engine/backend/kernels/scalar.h"

#include <float.h>

float *trial_input(const struct trial *trial, uint32_t index, int32_t *count)
{
    const struct value *input = trial->plan->program->inputs[index].value;
    *count = shape_elements(input->shape);
    return (float *)(trial->frame.inputs + input->block.address);
}

const float *trial_output(const struct trial *trial, uint32_t index, int32_t *count)
{
    const float *data = (const float *)trial->frame.outputs;
    *count = 0;
    for (uint32_t i = 0; i <= index; i++) {
        data += *count;
        *count = shape_elements(trial->plan->program->outputs[i]->shape);
    }
    return data;
}

static void draw_inputs(struct trial *trial, const struct graph_spec *graph)
{
    for (uint32_t input = 0; input < graph->input_count; input++) {
        int32_t count;
        float *data = trial_input(trial, input, &count);
        for (int32_t i = 0; i < count; i++) {
            if (graph->inputs[input].shape.dtype == DTYPE_INT32)
                ((int32_t *)data)[i] = i % 3;
            else
                data[i] = random_uniform(0, input, 0, (uint32_t)i) - 0.5f;
        }
    }
}

bool trial_open(struct trial *trial, struct backend *backend, const struct trial_spec *spec,
                struct error *error)
{
    *trial = (struct trial){.ledger = {.host_limit = UINT64_MAX, .device_limit = UINT64_MAX}};
    trial->budget = local_budget(&trial->ledger);
    trial->frame = frame_empty(backend, &trial->budget.budget);
    trial->workspace = workspace_create(backend, &trial->budget.budget, error);
    if (!trial->workspace || !variables_declare(&trial->workspace->variables, spec->variables,
                                                spec->variable_count, error))
        return false;
    struct graph *graph = graph_create(&spec->graph, error);
    if (!graph || !workspace_add_graph(trial->workspace, 1, graph, (const uint8_t *)"", 0, error))
        return false;
    struct shape shapes[MAX_GRAPH_INPUTS];
    for (size_t i = 0; i < spec->graph.input_count; i++)
        shapes[i] = spec->graph.inputs[i].shape;
    trial->plan = workspace_take_plan(trial->workspace, 1, shapes, spec->graph.input_count, error);
    if (!trial->plan || !frame_fit(&trial->frame, trial->plan->program, error))
        return false;
    draw_inputs(trial, &spec->graph);
    return true;
}

void trial_close(struct trial *trial)
{
    workspace_destroy(trial->workspace);
    frame_release(&trial->frame);
}

bool trial_step(struct trial *trial, struct error *error)
{
    return workspace_submit(trial->workspace, trial->plan, &trial->frame, error) &&
           frame_wait(&trial->frame, error);
}

float trial_difference(const struct trial *trial, const struct trial *expected)
{
    float worst = 0;
    for (uint32_t output = 0; output < trial->plan->program->output_count; output++) {
        int32_t count;
        const float *got = trial_output(trial, output, &count);
        const float *wanted = trial_output(expected, output, &count);
        float scale = FLT_MIN, gap = 0;
        for (int32_t i = 0; i < count; i++) {
            scale = fmaxf(scale, fabsf(wanted[i]));
            gap = isnan(got[i] - wanted[i]) ? INFINITY : fmaxf(gap, fabsf(got[i] - wanted[i]));
        }
        worst = fmaxf(worst, gap / scale);
    }
    return worst;
}
