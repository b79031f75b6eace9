#include "engine/backend/selftest/test_graph.h"

#include "engine/backend/kernels/scalar.h"
#include "engine/runtime/microbatch_search.h"

#include <float.h>
#include <stdlib.h>

float *test_graph_input(const struct test_graph *test, uint32_t index, int32_t *count)
{
    const struct value *input = test->plan->program->inputs[index].value;
    *count = shape_elements(input->shape);
    return (float *)(test->buffers.inputs + input->block.address);
}

const float *test_graph_output(const struct test_graph *test, uint32_t index, int32_t *count)
{
    const float *data = (const float *)test->buffers.outputs;
    *count = 0;
    for (uint32_t i = 0; i <= index; i++) {
        data += *count;
        *count = shape_elements(test->plan->program->outputs[i]->shape);
    }
    return data;
}

static void draw_inputs(struct test_graph *test, const struct graph_spec *graph)
{
    for (uint32_t input = 0; input < graph->input_count; input++) {
        int32_t count;
        float *data = test_graph_input(test, input, &count);
        for (int32_t i = 0; i < count; i++) {
            if (graph->inputs[input].shape.dtype == DTYPE_INT32)
                ((int32_t *)data)[i] = i % 3;
            else
                data[i] = random_uniform(0, input, 0, (uint32_t)i) - 0.5f;
        }
    }
}

bool test_graph_draw_variables(struct test_graph *test, uint32_t seed, struct error *error)
{
    const struct variable_group *group = test->workspace->variables.groups;
    bool ok = true;
    for (uint32_t index = 0; ok && group && index < group->count; index++) {
        const struct variable *variable = &group->variables[index];
        if (variable->shape.dtype != DTYPE_FLOAT32)
            continue;
        float *data = malloc(shape_bytes(variable->shape));
        if (!data)
            return FAIL_OUT_OF_MEMORY(error);
        for (int32_t i = 0; i < shape_elements(variable->shape); i++)
            data[i] = random_uniform(1 + seed, index, 0, (uint32_t)i) - 0.5f;
        ok = workspace_write(test->workspace, variable, 0, data, shape_bytes(variable->shape),
                             error);
        free(data);
    }
    return ok;
}

bool test_graph_open(struct test_graph *test, struct backend *backend,
                     const struct test_graph_spec *spec, struct error *error)
{
    return test_graph_open_with(test, backend, spec, (struct compile_options){0}, error);
}

bool test_graph_open_with(struct test_graph *test, struct backend *backend,
                          const struct test_graph_spec *spec, struct compile_options options,
                          struct error *error)
{
    *test = (struct test_graph){.ledger = {.host_limit = UINT64_MAX, .device_limit = UINT64_MAX}};
    test->budget = local_budget(&test->ledger);
    test->buffers = step_buffers_empty(backend, &test->budget.budget);
    test->workspace = workspace_create(backend, &test->budget.budget, error);
    if (!test->workspace || !variables_declare(&test->workspace->variables, spec->variables,
                                               spec->variable_count, error))
        return false;
    struct graph *graph = graph_create(&spec->graph, error);
    if (!graph || !workspace_add_graph(test->workspace, 1, graph, (const uint8_t *)"", 0, error))
        return false;
    struct shape shapes[MAX_GRAPH_INPUTS];
    for (size_t i = 0; i < spec->graph.input_count; i++)
        shapes[i] = spec->graph.inputs[i].shape;
    struct step_request request = {1, shapes, .shape_count = spec->graph.input_count};
    struct program *program =
        options.splits || options.without_fusion
            ? program_compile_with(graph, shapes, &test->workspace->variables, options, error)
            : workspace_compile(test->workspace, request, error);
    test->plan = program ? workspace_adopt_plan(test->workspace, 1, program, error) : NULL;
    if (!test->plan || !step_buffers_fit(&test->buffers, test->plan->program, error))
        return false;
    draw_inputs(test, &spec->graph);
    return true;
}

void test_graph_close(struct test_graph *test)
{
    step_buffers_release(&test->buffers);
    workspace_destroy(test->workspace);
}

bool test_graph_step(struct test_graph *test, struct error *error)
{
    return workspace_submit(test->workspace, test->plan, &test->buffers, error) &&
           step_buffers_wait(&test->buffers, error);
}

float test_graph_difference(const struct test_graph *test, const struct test_graph *expected)
{
    float worst = 0;
    for (uint32_t output = 0; output < test->plan->program->output_count; output++) {
        int32_t count;
        const float *got = test_graph_output(test, output, &count);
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
