#include "engine/backend/selftest/test_graph.h"

#include "engine/backend/kernels/scalar.h"

#include <float.h>

float *test_graph_input(const struct test_graph *trial, uint32_t index, int32_t *count)
{
    const struct value *input = trial->plan->program->inputs[index].value;
    *count = shape_elements(input->shape);
    return (float *)(trial->frame.inputs + input->block.address);
}

const float *test_graph_output(const struct test_graph *trial, uint32_t index, int32_t *count)
{
    const float *data = (const float *)trial->frame.outputs;
    *count = 0;
    for (uint32_t i = 0; i <= index; i++) {
        data += *count;
        *count = shape_elements(trial->plan->program->outputs[i]->shape);
    }
    return data;
}

static void draw_inputs(struct test_graph *trial, const struct graph_spec *graph)
{
    for (uint32_t input = 0; input < graph->input_count; input++) {
        int32_t count;
        float *data = test_graph_input(trial, input, &count);
        for (int32_t i = 0; i < count; i++) {
            if (graph->inputs[input].shape.dtype == DTYPE_INT32)
                ((int32_t *)data)[i] = i % 3;
            else
                data[i] = random_uniform(0, input, 0, (uint32_t)i) - 0.5f;
        }
    }
}

bool test_graph_open(struct test_graph *trial, struct backend *backend,
                     const struct test_graph_spec *spec, struct error *error)
{
    *trial = (struct test_graph){.ledger = {.host_limit = UINT64_MAX, .device_limit = UINT64_MAX}};
    trial->budget = local_budget(&trial->ledger);
    trial->frame = step_buffers_empty(backend, &trial->budget.budget);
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
    if (!trial->plan || !step_buffers_fit(&trial->frame, trial->plan->program, error))
        return false;
    draw_inputs(trial, &spec->graph);
    return true;
}

void test_graph_close(struct test_graph *trial)
{
    workspace_destroy(trial->workspace);
    step_buffers_release(&trial->frame);
}

bool test_graph_step(struct test_graph *trial, struct error *error)
{
    return workspace_submit(trial->workspace, trial->plan, &trial->frame, error) &&
           step_buffers_wait(&trial->frame, error);
}

float test_graph_difference(const struct test_graph *trial, const struct test_graph *expected)
{
    float worst = 0;
    for (uint32_t output = 0; output < trial->plan->program->output_count; output++) {
        int32_t count;
        const float *got = test_graph_output(trial, output, &count);
        const float *wanted = test_graph_output(expected, output, &count);
        float scale = FLT_MIN, gap = 0;
        for (int32_t i = 0; i < count; i++) {
            scale = fmaxf(scale, fabsf(wanted[i]));
            gap = isnan(got[i] - wanted[i]) ? INFINITY : fmaxf(gap, fabsf(got[i] - wanted[i]));
        }
        worst = fmaxf(worst, gap / scale);
    }
    return worst;
}
