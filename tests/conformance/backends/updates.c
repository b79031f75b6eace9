#include "cases.h"
#include "fixtures.h"

#include <math.h>

#define RATE 0.01
#define WEIGHTS 300

struct optimizer_case {
    const char *operation;
    double momentum, rho, decay; /* Adam's betas are the first two */
    bool variant;                /* AMSGrad, centred RMSprop or Nesterov's momentum */
    bool late_epsilon;
};

/* `s` is the weight and then its three slots. Epsilon is large, so that its place matters. */
static void follow_formula(struct optimizer_case c, double s[4], double g, int step)
{
    s[0] -= s[0] * c.decay * RATE;
    s[2] = c.rho * s[2] + (1 - c.rho) * g * g;
    if (strcmp(c.operation, "adam") == 0) {
        s[1] = c.momentum * s[1] + (1 - c.momentum) * g;
        s[3] = c.variant ? fmax(s[3], s[2]) : s[2];
        s[0] -= RATE * sqrt(1 - pow(c.rho, step)) / (1 - pow(c.momentum, step)) * s[1] /
                (sqrt(s[3]) + 0.01 * (c.late_epsilon ? sqrt(1 - pow(c.rho, step)) : 1));
    } else if (strcmp(c.operation, "rmsprop") == 0) {
        s[3] = c.variant ? c.rho * s[3] + (1 - c.rho) * g : 0;
        s[1] = c.momentum * s[1] + RATE * g / sqrt(s[2] - s[3] * s[3] + 0.01);
        s[0] -= s[1];
    } else {
        s[1] = c.momentum * s[1] - RATE * g;
        s[0] += c.variant ? c.momentum * s[1] - RATE * g : s[1];
    }
}

struct optimizer_node {
    const char *inputs[7];
    struct attribute attributes[5];
};

/* `v` names the weight and its slots. */
static struct node_spec optimizer_node(struct optimizer_node *room, struct optimizer_case c,
                                       const char *name, const char *const v[4])
{
    const char *first = c.momentum > 0 ? v[1] : "", *third = c.variant ? v[3] : "";
    struct attribute decay = NUMBER_ATTRIBUTE("weight_decay", c.decay),
                     epsilon = NUMBER_ATTRIBUTE("epsilon", 0.01),
                     momentum = NUMBER_ATTRIBUTE("momentum", c.momentum);
    if (strcmp(c.operation, "adam") == 0)
        *room = (struct optimizer_node){{v[0], v[1], v[2], "g", "rate", "count", third},
                                        {decay, epsilon, NUMBER_ATTRIBUTE("beta_1", c.momentum),
                                         NUMBER_ATTRIBUTE("beta_2", c.rho),
                                         NUMBER_ATTRIBUTE("late_epsilon", c.late_epsilon)}};
    else if (strcmp(c.operation, "rmsprop") == 0)
        *room = (struct optimizer_node){{v[0], v[2], "g", "rate", first, third},
                                        {decay, epsilon, momentum, NUMBER_ATTRIBUTE("rho", c.rho)}};
    else
        *room = (struct optimizer_node){{v[0], "g", "rate", first},
                                        {decay, momentum, NUMBER_ATTRIBUTE("nesterov", c.variant)}};
    size_t inputs = room->inputs[6] ? 7 : (room->inputs[5] ? 6 : 4);
    return (struct node_spec){name,
                              c.operation,
                              inputs,
                              room->inputs,
                              room->attributes[4].name ? 5 : (room->attributes[3].name ? 4 : 3),
                              room->attributes};
}

/* Two weights, which a fused launch takes together if their settings are the same. */
static void check_optimizers(struct backend *backend, const struct optimizer_case c[2])
{
    struct optimizer_node room[2];
    struct test_graph_spec spec = {
        {INPUTS({"g", SHAPE(WEIGHTS)}),
         NODES(VARIABLE("a"), VARIABLE("a1"), VARIABLE("a2"), VARIABLE("a3"), VARIABLE("b"),
               VARIABLE("b1"), VARIABLE("b2"), VARIABLE("b3"), VARIABLE("count"),
               {"rate", "constant", NONE, WITH(NUMBER_ATTRIBUTE("value", RATE))},
               NODE("counted", "increment", "count"),
               optimizer_node(&room[0], c[0], "first", (const char *[]){"a", "a1", "a2", "a3"}),
               optimizer_node(&room[1], c[1], "second", (const char *[]){"b", "b1", "b2", "b3"})),
         NAMES("a", "b")},
        INPUTS({"a", SHAPE(WEIGHTS)}, {"a1", SHAPE(WEIGHTS)}, {"a2", SHAPE(WEIGHTS)},
               {"a3", SHAPE(WEIGHTS)}, {"b3", SHAPE(WEIGHTS)}, {"b", SHAPE(WEIGHTS)},
               {"b2", SHAPE(WEIGHTS)}, {"b1", SHAPE(WEIGHTS)}, {"count", COUNTER})};
    struct test_graph test;
    struct error error;
    double states[2][WEIGHTS][4] = {0};
    assert_succeeds(test_graph_open(&test, backend, &spec, &error));
    assert_true(test.plan->program->trains);
    for (int step = 1; step <= 6; step++) {
        int32_t count;
        float *gradient = test_graph_input(&test, 0, &count);
        for (int i = 0; i < WEIGHTS; i++)
            gradient[i] = sinf((float)(i * step));
        assert_succeeds(test_graph_step(&test, &error));
        for (uint32_t k = 0; k < 2; k++) {
            for (int i = 0; i < WEIGHTS; i++) {
                assert_true(fabs(test_graph_output(&test, k, &count)[i] - states[k][i][0]) < 1e-7);
                follow_formula(c[k], states[k][i], gradient[i], step);
            }
        }
    }
    test_graph_close(&test);
}

void optimizers_follow_their_formulas(void **state)
{
    static const struct optimizer_case cases[] = {
        {"adam", 0.8, 0.95, 0, false, true},    {"adam", 0.8, 0.95, 0, false, false},
        {"adam", 0.8, 0.95, 3, false, false},   {"adam", 0.8, 0.5, 0, true, false},
        {"rmsprop", 0, 0.8, 0, false, false},   {"rmsprop", 0, 0.8, 0, true, false},
        {"rmsprop", 0.5, 0.8, 3, false, false}, {"rmsprop", 0.5, 0.8, 0, true, false},
        {"sgd", 0, 0, 3, true, false},          {"sgd", 0.5, 0, 0, false, false},
        {"sgd", 0.5, 0, 0, true, false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        for (size_t other = i; other <= i + 1 && other < COUNT_OF(cases); other++)
            check_optimizers(*state, (struct optimizer_case[]){cases[i], cases[other]});
}

void a_written_optimizer_trains_and_halts(void **state)
{
    struct test_graph_spec spec = {
        {INPUTS({"x", SHAPE(3)}),
         NODES(VARIABLE("w"), VARIABLE("count"), NODE("new", "exp", "x"),
               NODE("write", "update", "w", "new"), NODE("counted", "increment", "count")),
         NONE},
        INPUTS({"w", SHAPE(3)}, {"count", COUNTER})};
    struct test_graph test;
    struct error error;
    int32_t count;
    assert_succeeds(test_graph_open(&test, *state, &spec, &error));
    assert_true(test.plan->program->trains);
    memset(test_graph_input(&test, 0, &count), 0, 3 * sizeof(float));
    assert_succeeds(test_graph_step(&test, &error));
    struct contents good = contents_of(test.workspace);
    assert_memory_equal(good.bytes, ((float[]){1, 1, 1}), 3 * sizeof(float));
    test_graph_input(&test, 0, &count)[2] = 100;
    assert_succeeds(test_graph_step(&test, &error));
    assert_int_equal(*test.buffers.halted, 1);
    assert_true(same_contents(test.workspace, good));
    test_graph_close(&test);
}

/* No operation lowers to this instruction, so it is given to the back end directly. */
void totals_keep_what_rounding_would_lose(void **state)
{
    struct test_graph_spec spec = {
        {NONE, NONE, NONE}, INPUTS({"totals", SHAPE(2, 2)}, {"halt", COUNTER}, {"x", SHAPE(2)})};
    struct backend *backend = *state;
    struct test_graph test;
    struct error error;
    assert_succeeds(test_graph_open(&test, backend, &spec, &error));
    const struct variable *v = test.workspace->variables.groups->variables;
    const struct span spans[] = {v[0].span, v[1].span, v[2].span};
    const struct instruction add = {.kind = INSTRUCTION_ACCUMULATE, .operand_count = 3, .count = 2};
    float totals[4] = {0x1p24f, INFINITY};
    assert_succeeds(
        workspace_write(test.workspace, &v[0], 0, totals, sizeof totals, &error) &&
        workspace_write(test.workspace, &v[2], 0, (float[]){0.5f, 1}, 2 * sizeof(float), &error));
    for (int step = 0; step < 12; step++) {
        int32_t halted = step > 8;
        assert_succeeds(workspace_write(test.workspace, &v[1], 0, &halted, sizeof halted, &error) &&
                        backend->execute(backend, &add, spans, (struct span){0}, &error));
    }
    assert_succeeds(workspace_read(test.workspace, &v[0], 0, totals, sizeof totals, &error));
    assert_true((double)totals[0] - totals[2] == 0x1p24 + 4.5);
    assert_true(totals[1] - totals[3] == INFINITY);
    test_graph_close(&test);
}

void updates_see_the_variables_as_the_step_found_them(void **state)
{
    struct test_graph_spec spec = {
        {NONE,
         NODES(VARIABLE("a"), VARIABLE("b"), NODE("view", "stop_gradient", "a"),
               NODE("first", "assign", "a", "b"), NODE("second", "assign", "b", "view")),
         NAMES("view", "b")},
        INPUTS({"a", SCALAR_SHAPE}, {"b", SCALAR_SHAPE})};
    struct test_graph test;
    struct error error;
    assert_succeeds(test_graph_open(&test, *state, &spec, &error));
    const struct variable *a = variables_find(&test.workspace->variables, "a", &error);
    assert_succeeds(workspace_write(test.workspace, a, 0, &(float){7}, sizeof(float), &error));
    for (int step = 0; step < 3; step++) {
        const float expected[] = {step % 2 ? 0 : 7, step % 2 ? 7 : 0};
        assert_succeeds(test_graph_step(&test, &error));
        assert_memory_equal(test.buffers.outputs, expected, sizeof expected);
    }
    test_graph_close(&test);
}

void a_non_finite_step_changes_nothing_until_cleared(void **state)
{
    struct test_graph test;
    struct error error;
    int32_t count;
    assert_succeeds(test_graph_open(&test, *state, &TRAINING_SPEC, &error));
    assert_succeeds(test_graph_step(&test, &error));
    struct contents good = contents_of(test.workspace);
    const float targets[] = {1e30f, 0};
    for (int i = 0; i < 2; i++) {
        test_graph_input(&test, 1, &count)[3] = targets[i];
        assert_succeeds(test_graph_step(&test, &error));
        assert_int_equal(*test.buffers.halted, 1);
        assert_true(same_contents(test.workspace, good));
    }
    assert_succeeds(workspace_clear_halt(test.workspace, &error));
    assert_succeeds(test_graph_step(&test, &error));
    assert_int_equal(*test.buffers.halted, 0);
    assert_false(same_contents(test.workspace, good));
    test_graph_close(&test);
}

void dropout_repeats_and_has_the_right_rate(void **state)
{
    enum {
        COUNT = 20000
    };
    struct attribute settings[] = {NUMBER_ATTRIBUTE("rate", 0.25), NUMBER_ATTRIBUTE("seed", 3),
                                   NUMBER_ATTRIBUTE("stream", 1)};
    struct test_graph_spec spec = {
        {INPUTS({"x", SHAPE(COUNT)}),
         NODES(VARIABLE("count"), {"y", "dropout", NAMES("x", "count"), 2, settings},
               {"other", "dropout", NAMES("x", "count"), 3, settings}, NODE("loss", "sum", "y"),
               NODE("d", "gradient", "loss", "x"), NODE("counted", "increment", "count")),
         NAMES("y", "d", "other")},
        INPUTS({"count", COUNTER})};
    struct test_graph test;
    struct error error;
    static bool dropped_before[COUNT];
    assert_succeeds(test_graph_open(&test, *state, &spec, &error));
    for (int step = 0; step < 2; step++) {
        int32_t count, dropped = 0, with_other = 0, with_last_step = 0;
        assert_succeeds(test_graph_step(&test, &error));
        const float *x = test_graph_input(&test, 0, &count),
                    *y = test_graph_output(&test, 0, &count);
        const float *d = test_graph_output(&test, 1, &count),
                    *other = test_graph_output(&test, 2, &count);
        for (int i = 0; i < COUNT; i++) {
            /* The function is linear, so its derivative is its value over its argument. */
            assert_true(d[i] == 0 || fabsf(d[i] - 1 / 0.75f) < 1e-6f);
            assert_true(fabsf(y[i] - d[i] * x[i]) < 1e-6f);
            dropped += d[i] == 0;
            with_other += d[i] == 0 && other[i] == 0;
            with_last_step += d[i] == 0 && dropped_before[i];
            dropped_before[i] = d[i] == 0;
        }
        /* Each bound is four standard deviations. */
        assert_true(abs(dropped - COUNT / 4) < 245);
        assert_true(abs(with_other - COUNT / 16) < 137);
        assert_true(step == 0 || abs(with_last_step - COUNT / 16) < 137);
    }
    test_graph_close(&test);
}

void a_held_step_equals_a_whole_one(void **state)
{
    struct test_graph whole, held;
    struct error error;
    assert_succeeds(test_graph_open(&whole, *state, &TRAINING_SPEC, &error));
    assert_succeeds(test_graph_open(&held, *state, &TRAINING_SPEC, &error));
    size_t bytes = program_output_bytes(whole.plan->program, EXTENT_WHOLE);
    assert_int_equal(program_output_bytes(whole.plan->program, EXTENT_FORWARD), sizeof(float));
    for (uint64_t step = 1; step <= 3; step++) {
        struct contents before = contents_of(held.workspace);
        assert_succeeds(test_graph_step(&whole, &error));
        for (uint64_t handle = step; handle <= step + 100; handle += 100)
            assert_succeeds(
                workspace_hold(held.workspace, handle, held.plan, &held.buffers, &error) &&
                step_buffers_wait(&held.buffers, &error));
        assert_memory_equal(held.buffers.outputs, whole.buffers.outputs, sizeof(float));
        assert_true(same_contents(held.workspace, before));
        struct hold *hold = workspace_find_hold(held.workspace, step, &error);
        assert_succeeds(workspace_resume(held.workspace, hold, &held.buffers, &error) &&
                        step_buffers_wait(&held.buffers, &error));
        workspace_drop_hold(held.workspace, hold);
        assert_memory_equal(held.buffers.outputs, whole.buffers.outputs, bytes);
        assert_true(same_contents(held.workspace, contents_of(whole.workspace)));
        hold = workspace_find_hold(held.workspace, step + 100, &error);
        assert_fails(workspace_resume(held.workspace, hold, &held.buffers, &error),
                     ERROR_PRECONDITION, "written since");
    }
    test_graph_close(&whole);
    test_graph_close(&held);
    assert_int_equal(account_device_bytes(&held.ledger.total), 0);
}

void adam_halts_before_its_variance_overflows(void **state)
{
    struct test_graph_spec spec = {{INPUTS({"gradient", SHAPE(3)}, {"rate", SCALAR_SHAPE}),
                                    NODES(VARIABLE("count"), ADAM("w", "gradient")), NONE},
                                   INPUTS(SLOTS("w", 3), {"count", COUNTER})};
    for (uint32_t input = 0; input < 2; input++) {
        struct test_graph test;
        struct error error;
        int32_t count;
        assert_succeeds(test_graph_open(&test, *state, &spec, &error) &&
                        test_graph_step(&test, &error));
        struct contents good = contents_of(test.workspace);
        *test_graph_input(&test, input, &count) = -2e19f;
        assert_succeeds(test_graph_step(&test, &error));
        assert_int_equal(*test.buffers.halted, 1);
        assert_true(same_contents(test.workspace, good));
        test_graph_close(&test);
    }
}

void awkward_graphs_give_the_right_numbers(void **state)
{
    struct test_graph_spec spec = {
        {INPUTS({"x", SHAPE(1, 2)}, {"label", IDS(1)}),
         NODES({"y", "sum", NAMES("x"),
                WITH({.name = "axes", .kind = ATTRIBUTE_INTEGERS, .count = 1},
                     NUMBER_ATTRIBUTE("keepdims", 1))},
               NODE("squares", "square", "x"), NODE("both", "add", "y", "squares"),
               NODE("loss", "sum", "both"), NODE("dy", "gradient", "loss", "y"),
               NODE("masked", "log", "x"),
               NODE("surprise", "sparse_softmax_crossentropy", "masked", "label")),
         NAMES("dy", "surprise")},
        NONE};
    struct test_graph test;
    struct error error;
    int32_t count;
    assert_succeeds(test_graph_open(&test, *state, &spec, &error));
    memcpy(test_graph_input(&test, 0, &count), (float[]){3, 0}, 2 * sizeof(float));
    assert_succeeds(test_graph_step(&test, &error));
    /* A sum with nothing to add has a gradient of its own; a masked class adds no loss. */
    const float expected[] = {1, 1, 0};
    assert_memory_equal(test.buffers.outputs, expected, sizeof expected);
    test_graph_close(&test);
}
