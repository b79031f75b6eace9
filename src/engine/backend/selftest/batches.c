#include "engine/backend/selftest/batches.h"

#include "engine/backend/kernels/samples/shuffle.h"
#include "engine/runtime/step_groups.h"

#include <string.h>

#define SAMPLES 50
#define BATCH 7
#define CUT_STEPS 3
#define FIRST_PLACE 5
#define CLASSES 3
#define STORED 512
#define HALTING_STEP 5

static const struct column_layout layouts[] = {
    {2, 5, 4, 9, 0, 20, STORED_AS_IS, true},     {0, 1, 1, 1, 0, 1, STORED_INT32, false},
    {1, 2, 3, 3, 0, 3, STORED_INT32, true},      {0, 3, 2, 7, 0, 10, STORED_INT16, true},
    {3, 1, 9, 9, 0, 9, STORED_UINT16, false},    {1, 1, 1, 2, 0, 4, STORED_INT8, false},
    {0, 4, 4, 4, 0, 4, STORED_UINT8, true},      {0, 1, 2, 2, CLASSES, 6, STORED_UINT8, true},
    {1, 1, 1, 3, CLASSES, 9, STORED_AS_IS, true}};

#define COLUMNS COUNT_OF(layouts)
#define WIDEST 20

/* As it lies on the device. */
struct cut_test {
    union stored {
        float floats[STORED];
        int32_t words[STORED];
        int16_t halves[STORED];
        int8_t bytes[STORED];
    } data[COLUMNS];
    union cut_element {
        float real;
        int32_t integer;
    } inputs[CUT_STEPS][COLUMNS][BATCH * WIDEST];
};

/* Every type holds it exactly, and the upper half of each one's range is used. */
static int32_t stored_number(struct column_layout layout, uint32_t at)
{
    static const int32_t least[] = {[STORED_INT32] = -70000,
                                    [STORED_INT16] = -300,
                                    [STORED_UINT16] = 40000,
                                    [STORED_INT8] = -125,
                                    [STORED_UINT8] = 4};
    int32_t number = (int32_t)(at * 37 % 251);
    return layout.one_hot ? number % CLASSES : least[layout.type] + number;
}

static void store_column(union stored *data, struct column_layout layout)
{
    for (uint32_t at = 0; at < STORED; at++) {
        int32_t number = stored_number(layout, at);
        if (layout.type == STORED_AS_IS)
            data->floats[at] = (float)number;
        else if (layout.type == STORED_INT32)
            data->words[at] = number;
        else if (layout.type == STORED_INT16 || layout.type == STORED_UINT16)
            data->halves[at] = (int16_t)number;
        else
            data->bytes[at] = (int8_t)number;
    }
}

static bool is_sample(const union cut_element *found, struct column_layout layout, uint32_t sample)
{
    const union cut_element *end = found + layout.width;
    bool is_same = true;
    for (uint32_t run = layout.first + sample * layout.sample_step; found < end;
         run += layout.run_step) {
        for (uint32_t at = run; at < run + layout.run_length; at++) {
            int32_t number = stored_number(layout, at);
            for (int32_t i = 0; i < GREATER((int32_t)layout.one_hot, 1); i++, found++) {
                int32_t wanted = layout.one_hot ? number == i : number;
                is_same &=
                    layout.to_float ? found->real == (float)wanted : found->integer == wanted;
            }
        }
    }
    return is_same;
}

/* There are more columns than one launch cuts. */
static bool cut_and_compare(struct backend *backend, struct cut_test *test, struct span span,
                            struct error *error)
{
    struct cut_column columns[COLUMNS];
    struct cut cut = {
        shuffle_of(SAMPLES, 11), FIRST_PLACE, sizeof *test->inputs, BATCH, COLUMNS, columns};
    memset(test, 0, sizeof *test);
    for (size_t i = 0; i < COLUMNS; i++) {
        store_column(&test->data[i], layouts[i]);
        columns[i] = (struct cut_column){{span.buffer, span.offset + i * sizeof *test->data},
                                         i * sizeof **test->inputs,
                                         layouts[i]};
    }
    struct span inputs = {span.buffer, span.offset + offsetof(struct cut_test, inputs)};
    struct error later;
    bool ok = backend->upload(backend, span, test, sizeof *test, error) &&
              backend->cut_batches(backend, &cut, CUT_STEPS, inputs, error) &&
              backend->download(backend, test->inputs, inputs, sizeof test->inputs, error);
    ok = backend->wait(backend, NULL, ok ? error : &later) && ok;
    for (size_t row = 0; ok && row < (size_t)CUT_STEPS * BATCH; row++)
        for (size_t i = 0; ok && i < COLUMNS; i++)
            ok = is_sample(&test->inputs[row / BATCH][i][row % BATCH * layouts[i].width],
                           layouts[i], (uint32_t)shuffle_sample(&cut.order, FIRST_PLACE + row)) ||
                 FAIL(error, ERROR_PRECONDITION, NULL, "its batches differ from the CPU's");
    return ok;
}

bool check_cut_batches(struct backend *backend, struct error *error)
{
    struct cut_test test;
    struct span span;
    if (!growth_take(&backend->memory, sizeof test, &span, error))
        return false;
    bool ok = cut_and_compare(backend, &test, span, error);
    growth_give_back(&backend->memory, span, sizeof test);
    return ok;
}

/* Two steps alone give the plan its graph. The group's steps then start with the inputs of those.
 */
static bool open_group(struct test_graph *test, struct step_buffers *group, struct backend *backend,
                       const struct test_graph_spec *spec, struct error *error)
{
    bool ok = test_graph_open(test, backend, spec, error);
    *group = step_buffers_empty(backend, &test->budget.budget);
    ok = ok && test_graph_step(test, error) && test_graph_step(test, error) &&
         (step_group_fit(group, test->plan, false, true) || FAIL_OUT_OF_MEMORY(error));
    size_t bytes = ok ? test->plan->program->input_block_bytes : 0;
    for (size_t i = 0; ok && i < GROUP_STEPS; i++)
        memcpy(group->inputs + i * bytes, test->buffers.inputs, bytes);
    return ok;
}

static bool run_group(struct test_graph *test, struct step_buffers *group, struct error *error)
{
    return step_group_submit(test->workspace, test->plan, group, GROUP_STEPS, error) &&
           step_buffers_wait(group, error) &&
           (test->plan->captures[0].group.graph ||
            FAIL(error, ERROR_PRECONDITION, NULL, "a group could not be captured"));
}

/* The first float of the first input. */
static float *input_of_step(const struct test_graph *test, const struct step_buffers *group,
                            size_t step)
{
    return (float *)(group->inputs + step * test->plan->program->input_block_bytes);
}

bool compare_in_a_group(struct backend *backend, struct backend *cpu,
                        const struct test_graph_spec *spec, struct error *error)
{
    (void)cpu;
    struct test_graph test, alone;
    struct step_buffers group;
    struct error later;
    bool ok = open_group(&test, &group, backend, spec, error);
    ok = test_graph_open(&alone, backend, spec, ok ? error : &later) && ok &&
         test_graph_step(&alone, error) && test_graph_step(&alone, error);
    for (size_t i = 0; ok && i < GROUP_STEPS; i++)
        *input_of_step(&test, &group, i) = (float)i / GROUP_STEPS;
    ok = ok && run_group(&test, &group, error);
    for (size_t i = 0; ok && i < GROUP_STEPS; i++) {
        size_t bytes = program_output_bytes(test.plan->program, EXTENT_WHOLE);
        *input_of_step(&alone, &alone.buffers, 0) = *input_of_step(&test, &group, i);
        ok = test_graph_step(&alone, error) &&
             (memcmp(group.outputs + i * bytes, alone.buffers.outputs, bytes) == 0 ||
              FAIL(error, ERROR_PRECONDITION, NULL, "a step gives other results than alone"));
    }
    step_buffers_release(&group);
    test_graph_close(&test);
    test_graph_close(&alone);
    return ok;
}

/* One step's number is too large for int32. The count that each step reads shows which ones ran. */
bool check_halt_in_a_group(struct backend *backend, struct error *error)
{
    struct test_graph_spec spec = {
        {INPUTS({"x", SHAPE(1)}),
         NODES(VARIABLE("count"), NODE("square", "square", "x"),
               {"whole", "cast", NAMES("square"), WITH(TEXT_ATTRIBUTE("dtype", "int32"))},
               NODE("counted", "increment", "count")),
         NAMES("count", "whole")},
        INPUTS({"count", COUNTER})};
    struct test_graph test;
    struct step_buffers group;
    bool ok = open_group(&test, &group, backend, &spec, error);
    if (ok)
        *input_of_step(&test, &group, HALTING_STEP) = 1e6f;
    ok = ok && run_group(&test, &group, error);
    for (size_t i = 0; ok && i < GROUP_STEPS; i++)
        ok = ((group.halted[i] != 0) == (i >= HALTING_STEP) &&
              ((const int32_t *)group.outputs)[2 * i] == 2 + (int32_t)LESSER(i, HALTING_STEP)) ||
             FAIL(error, ERROR_PRECONDITION, NULL, "a group does not stop at the step that fails");
    step_buffers_release(&group);
    test_graph_close(&test);
    return ok;
}
