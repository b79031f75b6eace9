#include "cases.h"
#include "fixtures.h"

#include <math.h>

void adam_follows_its_formula(void **state)
{
    enum {
        COUNT = 300
    };
    struct trial_spec spec = {
        {INPUTS({"gradient", SHAPE(COUNT)}),
         NODES(VARIABLE("w"), VARIABLE("m"), VARIABLE("v"), VARIABLE("count"),
               {"rate", "constant", NONE, WITH(NUMBER_ATTRIBUTE("value", 0.01))},
               NODE("counted", "increment", "count"),
               {"adam", "adam", NAMES("w", "m", "v", "gradient", "rate", "count"),
                WITH(NUMBER_ATTRIBUTE("beta_1", 0.8), NUMBER_ATTRIBUTE("beta_2", 0.95),
                     NUMBER_ATTRIBUTE("epsilon", 0.01))}),
         NAMES("w")},
        INPUTS({"w", SHAPE(COUNT)}, {"m", SHAPE(COUNT)}, {"v", SHAPE(COUNT)}, {"count", COUNTER})};
    struct trial trial;
    struct error error;
    double w[COUNT] = {0}, m[COUNT] = {0}, v[COUNT] = {0};
    assert_succeeds(trial_open(&trial, *state, &spec, &error));
    for (int step = 1; step <= 6; step++) {
        int32_t count;
        float *gradient = trial_input(&trial, 0, &count);
        for (int i = 0; i < COUNT; i++)
            gradient[i] = sinf((float)(i * step));
        assert_succeeds(trial_step(&trial, &error));
        for (int i = 0; i < COUNT; i++) {
            assert_true(fabs(trial_output(&trial, 0, &count)[i] - w[i]) < 1e-7);
            m[i] = 0.8 * m[i] + 0.2 * gradient[i];
            v[i] = 0.95 * v[i] + 0.05 * gradient[i] * gradient[i];
            w[i] -= 0.01 * sqrt(1 - pow(0.95, step)) / (1 - pow(0.8, step)) * m[i] /
                    (sqrt(v[i]) + 0.01);
        }
    }
    trial_close(&trial);
}

void updates_see_the_variables_as_the_step_found_them(void **state)
{
    struct trial_spec spec = {
        {NONE,
         NODES(VARIABLE("a"), VARIABLE("b"), NODE("view", "stop_gradient", "a"),
               NODE("first", "assign", "a", "b"), NODE("second", "assign", "b", "view")),
         NAMES("view", "b")},
        INPUTS({"a", SCALAR_SHAPE}, {"b", SCALAR_SHAPE})};
    struct trial trial;
    struct error error;
    assert_succeeds(trial_open(&trial, *state, &spec, &error));
    const struct variable *a = variables_find(&trial.workspace->variables, "a", &error);
    assert_succeeds(workspace_write(trial.workspace, a, 0, &(float){7}, sizeof(float), &error));
    for (int step = 0; step < 3; step++) {
        const float expected[] = {step % 2 ? 0 : 7, step % 2 ? 7 : 0};
        assert_succeeds(trial_step(&trial, &error));
        assert_memory_equal(trial.frame.outputs, expected, sizeof expected);
    }
    trial_close(&trial);
}

void a_non_finite_step_changes_nothing_until_cleared(void **state)
{
    struct trial trial;
    struct error error;
    int32_t count;
    assert_succeeds(trial_open(&trial, *state, &TRAINING_SPEC, &error));
    assert_succeeds(trial_step(&trial, &error));
    struct contents good = contents_of(trial.workspace);
    const float targets[] = {1e30f, 0};
    for (int i = 0; i < 2; i++) {
        trial_input(&trial, 1, &count)[3] = targets[i];
        assert_succeeds(trial_step(&trial, &error));
        assert_int_equal(*trial.frame.halted, 1);
        assert_true(same_contents(trial.workspace, good));
    }
    assert_succeeds(workspace_clear_halt(trial.workspace, &error));
    assert_succeeds(trial_step(&trial, &error));
    assert_int_equal(*trial.frame.halted, 0);
    assert_false(same_contents(trial.workspace, good));
    trial_close(&trial);
}

void dropout_repeats_and_has_the_right_rate(void **state)
{
    enum {
        COUNT = 20000
    };
    struct attribute settings[] = {NUMBER_ATTRIBUTE("rate", 0.25), NUMBER_ATTRIBUTE("seed", 3)};
    struct trial_spec spec = {
        {INPUTS({"x", SHAPE(COUNT)}),
         NODES(VARIABLE("count"), {"y", "dropout", NAMES("x", "count"), 2, settings},
               {"other", "dropout", NAMES("x", "count"), 2, settings}, NODE("loss", "sum", "y"),
               NODE("d", "gradient", "loss", "x"), NODE("counted", "increment", "count")),
         NAMES("y", "d", "other")},
        INPUTS({"count", COUNTER})};
    struct trial trial;
    struct error error;
    static bool dropped_before[COUNT];
    assert_succeeds(trial_open(&trial, *state, &spec, &error));
    for (int step = 0; step < 2; step++) {
        int32_t count, dropped = 0, with_other = 0, with_last_step = 0;
        assert_succeeds(trial_step(&trial, &error));
        const float *x = trial_input(&trial, 0, &count), *y = trial_output(&trial, 0, &count);
        const float *d = trial_output(&trial, 1, &count), *other = trial_output(&trial, 2, &count);
        for (int i = 0; i < COUNT; i++) {
            /* The function is linear, so its slope is its value over its argument. */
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
    trial_close(&trial);
}

void a_held_step_equals_a_whole_one(void **state)
{
    struct trial whole, held;
    struct error error;
    assert_succeeds(trial_open(&whole, *state, &TRAINING_SPEC, &error));
    assert_succeeds(trial_open(&held, *state, &TRAINING_SPEC, &error));
    size_t bytes = program_output_bytes(whole.plan->program, EXTENT_WHOLE);
    assert_int_equal(program_output_bytes(whole.plan->program, EXTENT_FORWARD), sizeof(float));
    for (uint64_t step = 1; step <= 3; step++) {
        struct contents before = contents_of(held.workspace);
        assert_succeeds(trial_step(&whole, &error));
        for (uint64_t handle = step; handle <= step + 100; handle += 100)
            assert_succeeds(
                workspace_hold(held.workspace, handle, held.plan, &held.frame, &error) &&
                frame_wait(&held.frame, &error));
        assert_memory_equal(held.frame.outputs, whole.frame.outputs, sizeof(float));
        assert_true(same_contents(held.workspace, before));
        struct hold *hold = workspace_find_hold(held.workspace, step, &error);
        assert_succeeds(workspace_resume(held.workspace, hold, &held.frame, &error) &&
                        frame_wait(&held.frame, &error));
        workspace_drop_hold(held.workspace, hold);
        assert_memory_equal(held.frame.outputs, whole.frame.outputs, bytes);
        assert_true(same_contents(held.workspace, contents_of(whole.workspace)));
        hold = workspace_find_hold(held.workspace, step + 100, &error);
        assert_fails(workspace_resume(held.workspace, hold, &held.frame, &error),
                     ERROR_PRECONDITION, "written since");
    }
    trial_close(&whole);
    trial_close(&held);
    assert_int_equal(account_device_bytes(&held.ledger.total), 0);
}

void adam_halts_before_its_variance_overflows(void **state)
{
    struct trial_spec spec = {{INPUTS({"gradient", SHAPE(3)}, {"rate", SCALAR_SHAPE}),
                               NODES(VARIABLE("count"), ADAM("w", "gradient")), NONE},
                              INPUTS(SLOTS("w", 3), {"count", COUNTER})};
    for (uint32_t input = 0; input < 2; input++) {
        struct trial trial;
        struct error error;
        int32_t count;
        assert_succeeds(trial_open(&trial, *state, &spec, &error) && trial_step(&trial, &error));
        struct contents good = contents_of(trial.workspace);
        *trial_input(&trial, input, &count) = -2e19f;
        assert_succeeds(trial_step(&trial, &error));
        assert_int_equal(*trial.frame.halted, 1);
        assert_true(same_contents(trial.workspace, good));
        trial_close(&trial);
    }
}

void awkward_graphs_give_the_right_numbers(void **state)
{
    struct trial_spec spec = {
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
    struct trial trial;
    struct error error;
    int32_t count;
    assert_succeeds(trial_open(&trial, *state, &spec, &error));
    memcpy(trial_input(&trial, 0, &count), (float[]){3, 0}, 2 * sizeof(float));
    assert_succeeds(trial_step(&trial, &error));
    /* A sum with nothing to add has a gradient of its own; a masked class adds no loss. */
    const float expected[] = {1, 1, 0};
    assert_memory_equal(trial.frame.outputs, expected, sizeof expected);
    trial_close(&trial);
}
