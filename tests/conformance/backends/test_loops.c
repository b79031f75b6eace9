/* Holds loops and fusion to the plain instructions, which test_backends.c holds to the reference.
 * arguments.h has its command line. RECURD_GRAPHS sets the number of random graphs. */
#include "arguments.h"
#include "check.h"
#include "engine/backend/cpu/backend.h"
#include "engine/compiler/compile.h"
#include "engine/ir/loop.h"
#include "random_graphs.h"

#include <math.h>
#include <stdio.h>

/* As a share of the largest magnitude in the tensor, or of 1. Only the order of sums differs. */
#define TOLERANCE 1e-4f

static uint32_t graph_count;
static struct backend *one_thread;

static void run(struct test_graph *test, struct backend *backend, struct graph_choices choices,
                struct compile_options options)
{
    struct error error;
    struct pool pool = {.limit_bytes = SIZE_MAX / 2};
    struct test_graph_spec spec = {random_graph(&pool, choices), NONE};
    if (!test_graph_open_with(test, backend, &spec, options, &error) ||
        !test_graph_step(test, &error))
        FAIL_TEST("graph %u: %s", choices.seed, error.statement);
    assert_int_equal(*test->buffers.halted, 0);
    pool_clear(&pool);
}

static void assert_close(const struct test_graph *test, const struct test_graph *expected,
                         uint32_t seed)
{
    for (uint32_t output = 0; output < expected->plan->program->output_count; output++) {
        int32_t count;
        assert_true(shape_equal(test->plan->program->outputs[output]->shape,
                                expected->plan->program->outputs[output]->shape));
        const float *got = test_graph_output(test, output, &count),
                    *wanted = test_graph_output(expected, output, &count);
        float scale = 1;
        for (int32_t i = 0; i < count; i++)
            scale = fmaxf(scale, fabsf(wanted[i]));
        for (int32_t i = 0; i < count; i++)
            if (!(fabsf(got[i] - wanted[i]) <= TOLERANCE * scale))
                FAIL_TEST("graph %u, output %u: [%d] is %.9g, not %.9g", seed, output, i, got[i],
                          wanted[i]);
    }
}

static bool splits_a_scan(const struct program *program)
{
    const struct instruction *at = program->first;
    while (at && !(at->loop && at->loop->depth > 0 && loop_within(NULL, at->loop)->depth == 0))
        at = at->next;
    return at != NULL;
}

/* Returns how many of the graphs ran a scan in micro-batches. */
static uint32_t compare(struct backend *backend, struct graph_choices choices,
                        struct compile_options options, uint32_t count)
{
    uint32_t first = choices.seed, by_row = 0;
    for (; choices.seed < first + count; choices.seed++) {
        struct test_graph test, expected;
        struct graph_choices unrolled = choices;
        unrolled.unrolled = true;
        run(&expected, one_thread, unrolled, (struct compile_options){.without_fusion = true});
        run(&test, backend, choices, options);
        assert_close(&test, &expected, choices.seed);
        by_row += splits_a_scan(test.plan->program);
        test_graph_close(&test);
        test_graph_close(&expected);
    }
    return by_row;
}

TEST(fusion_changes_no_result)
{
    compare(*state, (struct graph_choices){.seed = 100000, .unrolled = true},
            (struct compile_options){0}, graph_count);
}

TEST(a_scan_equals_its_steps_written_out)
{
    compare(*state, (struct graph_choices){.seed = 200000},
            (struct compile_options){.without_fusion = true}, graph_count);
}

TEST(a_fused_scan_equals_them_too)
{
    compare(*state, (struct graph_choices){.seed = 300000}, (struct compile_options){0},
            graph_count);
}

TEST(checkpoints_change_no_result)
{
    compare(*state, (struct graph_choices){.seed = 400000}, (struct compile_options){.splits = 1},
            graph_count);
}

/* Unfused, fused, and with checkpoints. */
static void compare_each_way(struct backend *backend, struct graph_choices choices)
{
    const struct compile_options ways[] = {{.without_fusion = true}, {0}, {.splits = 1}};
    for (size_t i = 0; i < COUNT_OF(ways); i++, choices.seed += 10000)
        compare(backend, choices, ways[i], DIVIDE_UP(graph_count, 3));
}

/* For graphs that take too long for an emulator. Micro-batches allow only one gradient. */
static void compare_a_few(struct backend *backend, struct graph_choices choices)
{
    const struct compile_options ways[] = {
        {0}, {.splits = 1}, {.splits = 2}, {.splits = 4, .without_fusion = true}};
    for (size_t i = 0; i < (choices.for_splits ? COUNT_OF(ways) : 2); i++, choices.seed += 10000)
        compare(backend, choices, ways[i], graph_count / 25);
}

TEST(a_scan_has_second_derivatives)
{
    compare_each_way(*state, (struct graph_choices){.seed = 500000, .twice = true});
}

TEST(a_step_may_take_a_gradient)
{
    compare_each_way(*state, (struct graph_choices){.seed = 600000, .inner_gradients = true});
}

TEST(a_step_may_take_a_gradient_that_is_differentiated_twice)
{
    compare_a_few(*state, (struct graph_choices){800000, .twice = true, .inner_gradients = true});
}

TEST(loops_may_lie_deep_in_one_another)
{
    compare_a_few(*state, (struct graph_choices){900000, .for_splits = true, .is_deep = true});
}

TEST(wide_tensors_change_nothing)
{
    compare_a_few(*state, (struct graph_choices){1000000, .for_splits = true, .is_wide = true});
}

TEST(microbatches_change_no_result)
{
    uint32_t by_row = 0;
    for (uint32_t splits = 2; splits <= 4; splits *= 2)
        by_row +=
            compare(*state, (struct graph_choices){700000 + 10000 * splits, .for_splits = true},
                    (struct compile_options){.splits = splits}, DIVIDE_UP(graph_count, 2));
    /* The rest mix rows. */
    assert_true(by_row >= graph_count / 3);
}

TEST(a_second_run_gives_the_same_bits)
{
    struct backend *backend = *state,
                   *twin = strcmp(backend->name, "cpu") == 0 ? one_thread : backend;
    for (uint32_t seed = 0; seed < graph_count; seed++) {
        struct test_graph tests[2];
        for (int i = 0; i < 2; i++)
            run(&tests[i], i ? twin : backend, (struct graph_choices){.seed = seed},
                (struct compile_options){0});
        assert_memory_equal(tests[0].buffers.outputs, tests[1].buffers.outputs,
                            program_output_bytes(tests[0].plan->program, EXTENT_WHOLE));
        for (int i = 0; i < 2; i++)
            test_graph_close(&tests[i]);
    }
}

static int test_backend(struct backend *backend, int isas_skipped, struct error *error)
{
    one_thread = backend ? cpu_open((struct cpu_options){1, isas_skipped}, error) : NULL;
    if (!backend || !one_thread) {
        fprintf(stderr, "%s. %s\n", error->statement, error->hint);
        return 1;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(fusion_changes_no_result, backend),
        cmocka_unit_test_prestate(a_scan_equals_its_steps_written_out, backend),
        cmocka_unit_test_prestate(a_fused_scan_equals_them_too, backend),
        cmocka_unit_test_prestate(checkpoints_change_no_result, backend),
        cmocka_unit_test_prestate(a_scan_has_second_derivatives, backend),
        cmocka_unit_test_prestate(a_step_may_take_a_gradient, backend),
        cmocka_unit_test_prestate(a_step_may_take_a_gradient_that_is_differentiated_twice, backend),
        cmocka_unit_test_prestate(loops_may_lie_deep_in_one_another, backend),
        cmocka_unit_test_prestate(wide_tensors_change_nothing, backend),
        cmocka_unit_test_prestate(microbatches_change_no_result, backend),
        cmocka_unit_test_prestate(a_second_run_gives_the_same_bits, backend),
    };
    int failures = cmocka_run_group_tests_name(backend->name, tests, NULL, NULL);
    backend->close(backend);
    one_thread->close(one_thread);
    return failures;
}

int main(int argc, char **argv)
{
    struct error error;
    struct gpu_test gpu = read_gpu_test(argc, argv);
    const char *wanted = getenv("RECURD_GRAPHS");
    graph_count = wanted      ? (uint32_t)strtoul(wanted, NULL, 10)
                  : gpu.every ? 1
                  : gpu.open  ? 30
                              : 100;
    if (gpu.open)
        return test_backend(open_gpu(gpu, 0, &error), 0, &error);
    if (argc != 2 || strcmp(argv[1], "cpu") != 0) {
        fputs("Usage: test_loops " GPU_USAGE "\n", stderr);
        return 2;
    }
    int failures = 0;
    for (int skipped = 0; skipped < cpu_isa_count(); skipped++)
        failures +=
            test_backend(cpu_open((struct cpu_options){3, skipped}, &error), skipped, &error);
    return failures;
}
