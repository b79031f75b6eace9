/* Holds a back end's recurrent layers to the plain reference, over random forms of them.
 * arguments.h has its command line. */
#include "arguments.h"
#include "check.h"
#include "engine/backend/cpu/backend.h"
#include "engine/backend/gpu/recurrent.h"
#include "engine/backend/selftest/selftest.h"
#include "recurrent_forms.h"

#include <math.h>
#include <stdio.h>

static bool is_gpu(const struct backend *backend)
{
    return !backend->memory.is_host;
}

/* The step that is checked is the third: a replay where there are any, and with a third mask. */
static void sweep(struct backend *backend, bool has_cudnn, bool only_cudnn_forms)
{
    for (uint32_t index = 0; index < CASES; index++) {
        struct recurrent_case c = draw_case(index);
        if (only_cudnn_forms && !belongs_to_cudnn(&c))
            continue;
        struct experiment e;
        enum feature fast =
            c.layer.units > MAX_PERSISTENT_UNITS ? FEATURE_TILED_STEPS : FEATURE_PERSISTENT;
        uint64_t passes = backend->counts.uses[fast];
        experiment_open(&e, &c, backend);
        for (int step = 0; step < 3; step++)
            experiment_step(&e, 7, step == 0);
        bool is_fast = uses_speedup(backend, fast) && suits_fast_kernels(&c);
        assert_int_equal(backend->counts.uses[fast] > passes, is_fast);
        assert_int_equal(e.has_library_plan, has_cudnn && !is_fast && belongs_to_cudnn(&c));
        experiment_check(&e);
        experiment_close(&e);
    }
}

TEST(random_layers_match_the_reference)
{
    sweep(*state, has_feature(*state, FEATURE_LSTM), false);
}

/* Each cell of the persistent kernel's every size, full and nearly empty, and then on one and on
 * two rows of tiles, in forms that have gradients. */
TEST(every_fast_kernel_matches_the_reference)
{
    static const struct {
        long batch, units;
    } sizes[] = {{2, 32},  {3, 33},  {1, 64},   {2, 65},  {2, 96},  {1, 97},
                 {3, 128}, {3, 129}, {17, 131}, {2, 144}, {1, 130}, {2, 133}};
    uint32_t index = 0;
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        for (uint32_t gates_done = 0; gates_done != (BIT(1) | BIT(3) | BIT(4));) {
            struct recurrent_case c = draw_case(index++);
            if (!suits_fast_kernels(&c) || c.gradients == 0 || c.layer.steps > 4 ||
                gates_done & BIT(plain_gates(&c.layer)))
                continue;
            gates_done |= BIT(plain_gates(&c.layer));
            c.layer.batch = sizes[i].batch;
            c.layer.units = sizes[i].units;
            c.layer.activation = index % 3 ? "tanh" : "relu";
            struct experiment e;
            experiment_open(&e, &c, *state);
            experiment_step(&e, 7, true);
            experiment_check(&e);
            experiment_close(&e);
        }
    }
}

/* A GPU's time loop is then several launches, and some rows end within the first. */
TEST(long_sequences_match_the_reference)
{
    int done = 0;
    for (uint32_t index = 0; done < 12; index++) {
        struct recurrent_case c = draw_case(index);
        struct plain_layer *l = &c.layer;
        if (strcmp(l->activation, "tanh") != 0 || strcmp(l->gate_activation, "sigmoid") != 0 ||
            belongs_to_cudnn(&c) || c.gradients == 0)
            continue;
        l->steps = 2 * MAX_STEPS_IN_A_LAUNCH + done++ % 3 - 1;
        l->batch = l->inputs = l->units = 2;
        /* Which the persistent kernel does not take. */
        if (done % 2)
            l->activation = "softsign";
        struct experiment e;
        experiment_open(&e, &c, *state);
        experiment_step(&e, 7, true);
        experiment_check(&e);
        experiment_close(&e);
    }
}

/* A form that runs as a loop of plain instructions. The reference has the dropout factors that the
 * fused layer draws. */
static void check_as_loop(struct backend *backend, struct recurrent_case c)
{
    struct recurrent_case plain = c;
    plain.in_scan = plain.twice = false;
    struct experiment fused, e;
    experiment_open(&fused, &plain, backend);
    experiment_step(&fused, 7, true);
    experiment_open(&e, &c, backend);
    experiment_step(&e, 7, false);
    const struct plain_layer *from = &fused.c.layer;
    size_t mask_bytes = (size_t)(from->batch * plain_gates(from)) * sizeof(double);
    if (from->input_factors)
        memcpy(e.c.layer.input_factors, from->input_factors, mask_bytes * from->inputs);
    if (from->hidden_factors)
        memcpy(e.c.layer.hidden_factors, from->hidden_factors, mask_bytes * from->units);
    experiment_check(&e);
    experiment_close(&e);
    experiment_close(&fused);
}

static bool is_small(const struct plain_layer *l)
{
    return l->batch < 10 && l->units <= 20;
}

TEST(layers_in_a_scan_match_the_reference)
{
    for (uint32_t index = 0; index < (is_gpu(*state) ? CASES / 10 : CASES / 2); index++) {
        struct recurrent_case c = draw_case(index);
        c.in_scan = true;
        if (is_small(&c.layer))
            check_as_loop(*state, c);
    }
}

/* A difference across a corner says nothing. */
static bool is_smooth(const char *activation)
{
    static const char *const smooth[] = {"tanh", "sigmoid", "linear",   "gelu",
                                         "silu", "mish",    "softplus", "exp"};
    bool found = false;
    for (size_t i = 0; i < COUNT_OF(smooth); i++)
        found |= strcmp(activation, smooth[i]) == 0;
    return found;
}

TEST(second_derivatives_match_finite_differences)
{
    for (uint32_t index = 0; index < (is_gpu(*state) ? CASES / 10 : CASES / 2); index++) {
        struct recurrent_case c = draw_case(index);
        c.twice = true;
        c.gradients = 1;
        c.in_scan = index % 4 == 1;
        /* Long enough for checkpoints. */
        if (index % 4 == 2 && c.layer.steps > 3) {
            c.layer.steps += 5;
            c.splits = 1;
        }
        if (is_small(&c.layer) && is_smooth(c.layer.activation) &&
            is_smooth(c.layer.gate_activation))
            check_as_loop(*state, c);
    }
}

static struct gpu_test gpu;

TEST(a_sample_of_layers_matches_the_reference)
{
    long small = 0;
    for (uint32_t index = 0; index < CASES; index++) {
        struct recurrent_case c = draw_case(index);
        const struct plain_layer *l = &c.layer;
        if (l->batch * l->steps * l->units * (l->units + l->inputs) > gpu.largest ||
            small++ % gpu.every != 0)
            continue;
        struct experiment e;
        experiment_open(&e, &c, *state);
        experiment_step(&e, 7, true);
        experiment_check(&e);
        experiment_close(&e);
    }
    print_message("%ld of %d cases\n", DIVIDE_UP(small, gpu.every), CASES);
    assert_true(small > 0);
}

TEST(cudnn_and_then_the_looped_kernel_take_over)
{
    struct backend *backend = *state;
    backend->speedups &= ~(1u << FEATURE_PERSISTENT | 1u << FEATURE_TILED_STEPS);
    sweep(backend, true, false);
    for (enum feature feature = FEATURE_LSTM; feature <= FEATURE_GRU; feature++)
        backend->switched_off[feature].code = ERROR_PRECONDITION;
    sweep(backend, false, true);
    for (enum feature feature = FEATURE_LSTM; feature <= FEATURE_GRU; feature++)
        backend->switched_off[feature].code = ERROR_NONE;
}

static int isas_skipped;

#define LONG_CASES 6

/* So wide and long that each of the CPU's threads packs its own part of the recurrent kernel. */
static struct recurrent_case draw_long_case(uint32_t index)
{
    struct recurrent_case c = draw_case(index);
    c.layer.operation = index % 3 ? "gru" : "lstm";
    c.layer.activation = "tanh";
    c.layer.gate_activation = "sigmoid";
    c.layer.reset_after = index % 3 == 1;
    c.layer.batch = 1 + index % 2;
    c.layer.steps = 24;
    c.layer.units = 365;
    c.given &= ~BIT(IN_CELL);
    c.sources = WEIGHTS;
    c.read = (c.read | BIT(OUT_HIDDEN)) & ~BIT(OUT_CELL);
    c.gradients = 0;
    c.recurrent_dropout = 0;
    return c;
}

TEST(the_number_of_threads_changes_no_bit)
{
    struct error error;
    struct backend *backends[] = {*state, cpu_open((struct cpu_options){1, isas_skipped}, &error)};
    assert_succeeds(backends[1]);
    for (uint32_t index = 0; index < CASES + LONG_CASES; index++) {
        struct recurrent_case c = index < CASES ? draw_case(index) : draw_long_case(index);
        struct experiment e[2];
        for (int k = 0; k < 2; k++) {
            experiment_open(&e[k], &c, backends[k]);
            experiment_step(&e[k], 0, false);
        }
        for (uint32_t output = 0; output < e[0].graph.output_count; output++) {
            int32_t count;
            const float *shared = test_graph_output(&e[0].test, output, &count);
            assert_memory_equal(shared, test_graph_output(&e[1].test, output, &count),
                                count * sizeof(float));
        }
        for (int k = 0; k < 2; k++)
            experiment_close(&e[k]);
    }
    backends[1]->close(backends[1]);
}

/* Within five standard deviations. */
static void assert_share(long hits, long count, double chance)
{
    double share = (double)hits / (double)count;
    if (!(fabs(share - chance) <= 5 * sqrt(chance * (1 - chance) / (double)count)))
        FAIL_TEST("a share of %g, where the chance is %g", share, chance);
}

static void assert_rate(const double *factors, long count, double rate)
{
    long dropped = 0;
    for (long i = 0; i < count; i++) {
        dropped += factors[i] == 0;
        assert_true(factors[i] == 0 || fabs(factors[i] * (1 - rate) - 1) < 1e-6);
    }
    assert_share(dropped, count, rate);
}

/* The chance that two masks drop the same element. */
static void assert_overlap(const double *a, const double *b, long count, double chance)
{
    long both = 0;
    for (long i = 0; i < count; i++)
        both += a[i] == 0 && b[i] == 0;
    assert_share(both, count, chance);
}

/* The sweep shows that the layer is the one that these factors define, at all of its steps. */
TEST(dropout_draws_the_masks_that_keras_does)
{
    const long batch = 64, size = 32, count = batch * 4 * size;
    struct recurrent_case c = {
        {"lstm", "tanh", "sigmoid", "forward", true, false, batch, 2, size, .units = size},
        WEIGHTS,
        .read = BIT(OUT_HIDDEN),
        .dropout = 0.25,
        .recurrent_dropout = 0.5};
    struct experiment e[4];
    for (int k = 0; k < 4; k++) {
        c.seed = k == 2;
        c.recurrent_dropout = k == 3 ? 0 : c.recurrent_dropout;
        experiment_open(&e[k], &c, *state);
        experiment_step(&e[k], k == 1, true);
    }
    const double *input = e[0].c.layer.input_factors, *hidden = e[0].c.layer.hidden_factors;
    assert_rate(input, count, 0.25);
    assert_rate(hidden, count, 0.5);
    assert_overlap(input, hidden, count, 0.25 * 0.5);
    /* The next gate, and the next sample. */
    for (long shift = size; shift <= 4 * size; shift *= 4) {
        assert_overlap(input, input + shift, count - shift, 0.25 * 0.25);
        assert_overlap(hidden, hidden + shift, count - shift, 0.5 * 0.5);
    }
    /* Another step, and another seed. */
    for (int k = 1; k <= 2; k++) {
        assert_overlap(input, e[k].c.layer.input_factors, count, 0.25 * 0.25);
        assert_overlap(hidden, e[k].c.layer.hidden_factors, count, 0.5 * 0.5);
    }
    /* Without recurrent dropout, one mask serves all four gates. */
    double *shared = e[3].c.layer.input_factors;
    for (long i = 0; i < count; i++)
        assert_true(shared[i] == shared[i / (4 * size) * 4 * size + i % size]);
    for (long i = 0; i < batch * size; i++)
        shared[i] = shared[i / size * 4 * size + i % size];
    assert_rate(shared, batch * size, 0.25);
    for (int k = 0; k < 4; k++)
        experiment_close(&e[k]);
}

static void expect_refusal(struct backend *backend, const char *text, struct node_spec node)
{
    struct test_graph_spec spec = {
        {INPUTS({"x", SHAPE(2, 5, 3)}, {"k", SHAPE(3, 6)}, {"r", SHAPE(2, 6)}, {"b", SHAPE(6)},
                {"ids", IDS(2, 5)}, {"step", COUNTER}),
         1, &node, NONE},
        NONE};
    struct test_graph test;
    struct error error;
    assert_fails(test_graph_open(&test, backend, &spec, &error), ERROR_INVALID, text);
    assert_true(error.hint[0] != '\0');
    test_graph_close(&test);
}

#define REFUSED(text, ...) expect_refusal(*state, text, (struct node_spec){"n", __VA_ARGS__})

TEST(a_wrong_layer_is_refused)
{
    REFUSED("The activation cannot be \"softmax\"", "gru", NAMES("x", "k", "r"),
            WITH(TEXT_ATTRIBUTE("activation", "softmax")));
    REFUSED("The direction cannot be \"up\"", "gru", NAMES("x", "k", "r"),
            WITH(TEXT_ATTRIBUTE("direction", "up")));
    REFUSED("no attribute \"reset_after\"", "lstm", NAMES("x", "k", "r"),
            WITH(NUMBER_ATTRIBUTE("reset_after", 0)));
    REFUSED("must have shape (2, 6)", "gru", NAMES("x", "k", "r", "b"), NONE);
    REFUSED("must have shape (6,)", "gru", NAMES("x", "k", "r", "r"),
            WITH(NUMBER_ATTRIBUTE("reset_after", 0)));
    REFUSED("must have shape (6, 6)", "simple_rnn", NAMES("x", "k", "r"), NONE);
    REFUSED("The mask has shape int32 (2, 5)", "gru", NAMES("x", "k", "r", "", "", "ids"), NONE);
    REFUSED("Input 1 of gru cannot be left out", "gru", NAMES("x", "", "r"), NONE);
    REFUSED("Dropout needs a step counter", "gru", NAMES("x", "k", "r"),
            WITH(NUMBER_ATTRIBUTE("dropout", 0.5)));
    REFUSED("step counter has shape", "gru", NAMES("x", "k", "r", "", "", "", "b"),
            WITH(NUMBER_ATTRIBUTE("dropout", 0.5)));
    REFUSED("rate is 1", "gru", NAMES("x", "k", "r", "", "", "", "step"),
            WITH(NUMBER_ATTRIBUTE("recurrent_dropout", 1)));
    REFUSED("rate is -1", "gru", NAMES("x", "k", "r", "", "", "", "step"),
            WITH(NUMBER_ATTRIBUTE("dropout", -1)));
}

static int test_backend(struct backend *backend, struct error *error)
{
    if (!backend || !selftest(backend, error)) {
        fprintf(stderr, "%s. %s\n", error->statement, error->hint);
        return 1;
    }
    const struct CMUnitTest on_gpu =
        cmocka_unit_test_prestate(cudnn_and_then_the_looped_kernel_take_over, backend);
    const struct CMUnitTest on_cpu =
        cmocka_unit_test_prestate(the_number_of_threads_changes_no_bit, backend);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(a_wrong_layer_is_refused, backend),
        cmocka_unit_test_prestate(random_layers_match_the_reference, backend),
        cmocka_unit_test_prestate(every_fast_kernel_matches_the_reference, backend),
        cmocka_unit_test_prestate(long_sequences_match_the_reference, backend),
        cmocka_unit_test_prestate(layers_in_a_scan_match_the_reference, backend),
        cmocka_unit_test_prestate(second_derivatives_match_finite_differences, backend),
        cmocka_unit_test_prestate(dropout_draws_the_masks_that_keras_does, backend),
        is_gpu(backend) ? on_gpu : on_cpu,
    };
    printf("%d cases on %s: %s\n", CASES, backend->name, backend->description);
    if (is_gpu(backend) && !has_feature(backend, FEATURE_LSTM))
        cmocka_set_skip_filter(on_gpu.name);
    int failures = cmocka_run_group_tests_name(backend->name, tests, NULL, NULL);
    backend->close(backend);
    return failures;
}

static int test_sample(struct backend *backend, struct error *error)
{
    if (!backend)
        return test_backend(backend, error);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(a_sample_of_layers_matches_the_reference, backend),
        cmocka_unit_test_prestate(every_fast_kernel_matches_the_reference, backend)};
    /* The self-check would take a sanitizer too long. */
    backend->speedups =
        backend->speedups_wanted &
        (1u << FEATURE_SMALL_PRODUCTS | 1u << FEATURE_PERSISTENT | 1u << FEATURE_TILED_STEPS);
    if (!has_feature(backend, FEATURE_PERSISTENT))
        cmocka_set_skip_filter(tests[1].name);
    int failures = cmocka_run_group_tests_name(backend->name, tests, NULL, NULL);
    backend->close(backend);
    return failures;
}

int main(int argc, char **argv)
{
    struct error error;
    gpu = read_gpu_test(argc, argv);
    if (gpu.open)
        return (gpu.every ? test_sample : test_backend)(open_gpu(gpu, wanted_speedups(), &error),
                                                        &error);
    if (argc != 2 || strcmp(argv[1], "cpu") != 0) {
        fputs("Usage: test_recurrent " GPU_USAGE "\n", stderr);
        return 2;
    }
    int failures = 0;
    for (; isas_skipped < cpu_isa_count(); isas_skipped++)
        failures += test_backend(cpu_open((struct cpu_options){3, isas_skipped}, &error), &error);
    return failures;
}
