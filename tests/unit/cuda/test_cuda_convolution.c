/* When cuDNN runs a convolution, and what happens when it declines or errs. */
#include "cuda_fixture.h"
#include "engine/backend/cuda/probe_command.h"

#include <stdlib.h>
#include <string.h>

#define CAUSAL TEXT_ATTRIBUTE("padding", "causal")

static struct backend *with_speedups(struct cuda *cuda, uint32_t others)
{
    cuda->backend.speedups = cuda->backend.speedups_wanted = 1u << FEATURE_CONVOLUTION | others;
    return &cuda->backend;
}

/* After two steps. */
static float difference_from_cpu(struct backend *backend, const struct test_graph_spec *spec)
{
    struct error error;
    struct backend *cpu = cpu_open((struct cpu_options){.threads = 1}, &error);
    struct test_graph test, expected;
    assert_succeeds(cpu && test_graph_open(&test, backend, spec, &error) &&
                    test_graph_open(&expected, cpu, spec, &error));
    for (int step = 0; step < 2; step++)
        assert_succeeds(test_graph_step(&test, &error) && test_graph_step(&expected, &error));
    float difference = test_graph_difference(&test, &expected);
    test_graph_close(&test);
    test_graph_close(&expected);
    cpu->close(cpu);
    assert_int_equal(fake_cuda_violations(), 0);
    return difference;
}

static float difference_in_training(struct backend *backend)
{
    struct test_graph_spec spec = {
        {INPUTS({"x", SHAPE(2, 9, 3)}, {"kernel", SHAPE(3, 3, 5)}, {"bias", SHAPE(5)}),
         NODES({"y", "conv", NAMES("x", "kernel", "bias"), WITH(CAUSAL)},
               NODE("squares", "square", "y"), NODE("loss", "sum", "squares"),
               NODE("d", "gradient", "loss", "x", "kernel")),
         NAMES("y", "d", "d:1")},
        NONE};
    return difference_from_cpu(backend, &spec);
}

TEST(cudnn_runs_all_three_passes_and_rounds_only_when_asked)
{
    struct backend *backend = with_speedups(*state, 0);
    assert_true(difference_in_training(backend) < 1e-6f);
    assert_int_equal(backend->counts.uses[FEATURE_CONVOLUTION], 6);
    assert_true(difference_in_training(with_speedups(*state, 1u << FEATURE_TF32)) > 1e-5f);
}

static void plant(const char *variable, const char *value)
{
    setenv(variable, value, true);
    fake_cuda_reset();
    unsetenv(variable);
}

TEST(our_kernels_take_over_a_pass_that_is_refused)
{
    struct backend *backend = with_speedups(*state, 0);
    plant("RECURD_FAKE_CUDA_FAULT", "cudnnConvolutionBackwardData:2:3000");
    assert_true(difference_in_training(backend) < 1e-6f);
    assert_int_equal(backend->counts.uses[FEATURE_CONVOLUTION], 5);
    assert_int_equal(backend->counts.fallbacks, 1);
    assert_non_null(strstr(backend->last_fallback, "runs on recurd's own kernels"));
}

TEST(a_pass_without_an_algorithm_is_left_to_our_kernels)
{
    struct backend *backend = with_speedups(*state, 0);
    plant("RECURD_FAKE_CUDA_FAULT", "cudnnGetConvolutionBackwardFilterWorkspaceSize:1+:3000,"
                                    "cudnnGetConvolutionForwardWorkspaceSize:1:3000");
    assert_true(difference_in_training(backend) < 1e-6f);
    assert_int_equal(backend->counts.uses[FEATURE_CONVOLUTION], 4);
    assert_int_equal(backend->counts.fallbacks, 1);
    assert_non_null(strstr(backend->last_fallback, "runs on recurd's own kernels"));
}

TEST(a_missing_algorithm_does_not_fail_the_self_check)
{
    with_speedups(*state, 0);
    plant("RECURD_FAKE_CUDA_FAULT", "cudnnGetConvolutionBackwardFilterWorkspaceSize:1+:3000");
    assert_false(is_switched_off(*state, FEATURE_CONVOLUTION));
}

TEST(wrong_numbers_switch_off_only_the_library)
{
    struct cuda *cuda = *state;
    with_speedups(cuda, 0);
    plant("RECURD_FAKE_CUDA_WRONG", "convolution");
    assert_true(is_switched_off(cuda, FEATURE_CONVOLUTION));
    assert_true(is_on(&cuda->backend, FEATURE_BASIC));
    assert_non_null(strstr(cuda->backend.switched_off[FEATURE_CONVOLUTION].statement,
                           "cuDNN's convolution failed the self-check"));
    assert_true(difference_in_training(&cuda->backend) < 1e-6f);
}

/* Each step's state is 15 floats, so most start between two multiples of 16 bytes. */
TEST(operands_that_are_not_aligned_never_reach_cudnn)
{
    const struct graph_spec cell = {
        INPUTS({.name = "h"}, {.name = "kernel"}),
        NODES({"next", "conv", NAMES("h", "kernel"), WITH(TEXT_ATTRIBUTE("padding", "same"))}),
        NAMES("next", "next")};
    struct test_graph_spec spec = {
        {INPUTS({"h", SHAPE(1, 5, 3)}, {"kernel", SHAPE(3, 3, 3)}),
         NODES({"steps", "length", NAMES("h"), WITH(NUMBER_ATTRIBUTE("axis", 1))},
               {"scan", "scan", NAMES("steps", "h", "kernel"),
                WITH({"body", ATTRIBUTE_SUBGRAPH, .subgraph = &cell}, NUMBER_ATTRIBUTE("states", 1),
                     NUMBER_ATTRIBUTE("sequences", 0))},
               NODE("squares", "square", "scan:1"), NODE("loss", "sum", "squares"),
               NODE("d", "gradient", "loss", "h", "kernel")),
         NAMES("scan:1", "d", "d:1")},
        NONE};
    struct backend *backend = with_speedups(*state, 0);
    assert_true(difference_from_cpu(backend, &spec) < 1e-5f);
    assert_non_null(strstr(backend->last_fallback, "not aligned"));
}

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], CUDA_PROBE_COMMAND) == 0)
        return cuda_probe_main(argc - 2, argv + 2);
    const struct CMUnitTest tests[] = {
        ON_CUDA(cudnn_runs_all_three_passes_and_rounds_only_when_asked),
        ON_CUDA(our_kernels_take_over_a_pass_that_is_refused),
        ON_CUDA(a_pass_without_an_algorithm_is_left_to_our_kernels),
        ON_CUDA(a_missing_algorithm_does_not_fail_the_self_check),
        ON_CUDA(wrong_numbers_switch_off_only_the_library),
        ON_CUDA(operands_that_are_not_aligned_never_reach_cudnn),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
