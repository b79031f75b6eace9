/* Which algorithm the CUDA back end takes when a library declines one, and whether the self-check
 * sees that. */
#include "engine/backend/cuda/cudnn/recurrent_cudnn.h"
#include "planted_cudnn.h"

TEST(a_working_gpu_keeps_every_feature)
{
    struct error error;
    struct backend *backend = plant(*state, ALL_SPEEDUPS, (struct plan_of_cudnn){0});
    assert_succeeds(selftest(backend, &error));
    for (enum feature feature = 0; feature < FEATURE_COUNT; feature++)
        assert_string_equal(backend->switched_off[feature].statement, "");
}

static cublasStatus_t always_tf32(cublasHandle_t handle, cublasMath_t mode)
{
    (void)mode;
    return honest.cublasSetMathMode(handle, CUBLAS_TF32_TENSOR_OP_MATH);
}

TEST(tf32_that_was_not_asked_for_is_caught)
{
    struct cuda *cuda = *state;
    plant(cuda, 0, (struct plan_of_cudnn){.uses_tf32 = true});
    assert_switched_off(cuda, FEATURE_LSTM, "differ from the CPU");
    assert_switched_off(cuda, FEATURE_GRU, "differ from the CPU");
    plant(cuda, 0, (struct plan_of_cudnn){0});
    always_tf32(cuda->cublas, CUBLAS_DEFAULT_MATH);
    assert_switched_off(cuda, FEATURE_BASIC, "differ from the CPU");
}

static cublasStatus_t never_tf32(cublasHandle_t handle, cublasMath_t mode)
{
    (void)mode;
    return honest.cublasSetMathMode(handle, CUBLAS_DEFAULT_MATH);
}

static CUresult refuse_capture(CUstream stream, CUstreamCaptureMode mode)
{
    (void)stream, (void)mode;
    return CUDA_ERROR_NOT_SUPPORTED;
}

TEST(a_feature_that_was_not_used_does_not_pass)
{
    struct cuda *cuda = *state;
    plant(cuda, ALL_SPEEDUPS, (struct plan_of_cudnn){0});
    cuda->api.cuStreamBeginCapture = refuse_capture;
    cuda->api.cublasSetMathMode = never_tf32;
    assert_switched_off(cuda, FEATURE_REPLAY, "could not be captured");
    assert_switched_off(cuda, FEATURE_TF32, "none of its test graphs made use of it");

    plant(cuda, ALL_SPEEDUPS, (struct plan_of_cudnn){.refused_passes = FORWARD});
    assert_switched_off(cuda, FEATURE_LSTM, "CUDNN_STATUS_NOT_SUPPORTED");
    assert_switched_off(cuda, FEATURE_GRU, "CUDNN_STATUS_NOT_SUPPORTED");
    assert_true(uses_speedup(&cuda->backend, FEATURE_PERSISTENT));
}

TEST(training_with_no_first_state_is_checked)
{
    plant(*state, 0, (struct plan_of_cudnn){.errs_without_state = true});
    assert_true(is_switched_off(*state, FEATURE_LSTM));
}

/* Each of four steps is checked: the first, the one that is captured, and two that may be replays.
 */
static void sweep(struct backend *backend, uint32_t cases)
{
    for (uint32_t index = 0; index < cases; index++) {
        struct recurrent_case c = draw_case(index);
        if (!belongs_to_cudnn(&c))
            continue;
        struct experiment e;
        experiment_open(&e, &c, backend);
        for (int step = 0; step < 4; step++) {
            experiment_step(&e, 7, step == 0);
            experiment_check(&e);
        }
        experiment_close(&e);
    }
    assert_int_equal(fake_cuda_violations(), 0);
    assert_true(backend->counts.fallbacks > 0);
}

TEST(a_refused_pass_goes_on_with_our_kernels)
{
    for (uint32_t pass = DESCRIBING; pass <= BACKWARD_WEIGHTS; pass *= 2) {
        struct backend *backend =
            plant(*state, ON_CUDNN, (struct plan_of_cudnn){.refused_passes = pass});
        sweep(backend, 40);
        assert_non_null(strstr(backend->last_fallback, "runs on recurd's own kernels"));
    }
}

TEST(a_refusal_may_come_at_any_call)
{
    uint32_t any = DESCRIBING | FORWARD | BACKWARD_DATA | BACKWARD_WEIGHTS;
    sweep(plant(*state, ON_CUDNN, (struct plan_of_cudnn){any, .seed = 1}), CASES);
}

TEST(without_our_kernels_the_last_refusal_is_the_error)
{
    struct backend *backend =
        plant(*state, DEFAULT_SPEEDUPS, (struct plan_of_cudnn){.refused_passes = FORWARD});
    selftest_switch_off(backend, FEATURE_RECURRENT, "planted");
    struct test_graph test;
    struct error error;
    assert_succeeds(test_graph_open(&test, backend, &TRAINING_SPEC, &error));
    assert_fails(test_graph_step(&test, &error), ERROR_UNIMPLEMENTED, "CUDNN_STATUS_NOT_SUPPORTED");
    test_graph_close(&test);
}

static struct test_graph_spec *layer_of(const char *cell, int32_t steps, int32_t units)
{
    static struct test_graph_spec spec;
    static struct input_spec inputs[3];
    static struct node_spec nodes[3];
    static const char *links[][3] = {{"x", "kernel", "recurrent"}, {"y:1"}, {"loss", "recurrent"}};
    static const char *outputs[] = {"loss", "d"};
    int32_t width = (strcmp(cell, "lstm") == 0 ? 4 : 1) * units;
    inputs[0] = (struct input_spec){"x", SHAPE(1, steps, 1)};
    inputs[1] = (struct input_spec){"kernel", SHAPE(1, width)};
    inputs[2] = (struct input_spec){"recurrent", SHAPE(units, width)};
    nodes[0] = (struct node_spec){"y", cell, 3, links[0], NONE};
    nodes[1] = (struct node_spec){"loss", "sum", 1, links[1], NONE};
    nodes[2] = (struct node_spec){"d", "gradient", 2, links[2], NONE};
    spec = (struct test_graph_spec){{3, inputs, 3, nodes, 2, outputs}, NONE};
    return &spec;
}

TEST(a_held_step_is_right_after_another_has_changed_the_algorithm)
{
    struct backend *backend = plant(*state, ON_CUDNN, (struct plan_of_cudnn){0});
    struct test_graph held, expected;
    struct error error;
    assert_succeeds(test_graph_open(&expected, backend, layer_of("lstm", 4, 5), &error) &&
                    test_graph_step(&expected, &error));
    assert_succeeds(test_graph_open(&held, backend, layer_of("lstm", 4, 5), &error) &&
                    workspace_hold(held.workspace, 1, held.plan, &held.buffers, &error) &&
                    step_buffers_wait(&held.buffers, &error));
    planted = (struct plan_of_cudnn){.refused_passes = FORWARD};
    assert_succeeds(test_graph_step(&held, &error));
    struct hold *hold = workspace_find_hold(held.workspace, 1, &error);
    assert_succeeds(workspace_resume(held.workspace, hold, &held.buffers, &error) &&
                    step_buffers_wait(&held.buffers, &error));
    assert_true(test_graph_difference(&held, &expected) < 1e-5);
    test_graph_close(&held);
    test_graph_close(&expected);
    assert_int_equal(fake_cuda_violations(), 0);
}

/* Takes three steps, and gives what the graph then has on the ledger. */
static uint64_t graph_bytes(struct backend *backend, int32_t steps, uint64_t spare_bytes)
{
    struct test_graph test;
    struct error error;
    backend->counts = (struct device_counts){0};
    assert_succeeds(test_graph_open(&test, backend,
                                    layer_of("simple_rnn", steps, MAX_LOOPED_UNITS + 1), &error));
    memset(test.buffers.inputs, 0, test.plan->program->input_block_bytes);
    assert_succeeds(test_graph_step(&test, &error));
    uint64_t before = test.ledger.total.host_bytes[USE_GRAPHS];
    test.ledger.host_limit = account_host_bytes(&test.ledger.total) + spare_bytes;
    assert_succeeds(test_graph_step(&test, &error) && test_graph_step(&test, &error));
    uint64_t bytes = test.ledger.total.host_bytes[USE_GRAPHS] - before;
    assert_int_equal(test.ledger.total.device_bytes[USE_GRAPHS], bytes);
    assert_int_equal(backend->counts.uses[FEATURE_REPLAY], bytes > 0 ? 2 : 0);
    assert_int_equal(backend->counts.plain_steps, bytes > 0 ? 1 : 3);
    test_graph_close(&test);
    assert_int_equal(account_host_bytes(&test.ledger.total), 0);
    assert_int_equal(account_device_bytes(&test.ledger.total), 0);
    return bytes;
}

TEST(a_graph_is_on_the_ledger_and_has_a_limit)
{
    struct backend *backend = plant(*state, ON_CUDNN, (struct plan_of_cudnn){0});
    uint64_t node_bytes = backend->graphs.node_charge.host_bytes;
    /* Each way, a time step is a product and a launch. */
    assert_int_equal(graph_bytes(backend, 30, 64 * MIB) - graph_bytes(backend, 10, 64 * MIB),
                     20 * (4 * node_bytes));
    assert_int_equal(graph_bytes(backend, 30, 10 * node_bytes), 0);
    assert_int_equal(graph_bytes(backend, MAX_GRAPH_NODES / 4, 1024 * MIB), 0);
}

static size_t underestimate(const struct backend *backend, const struct instruction *instruction)
{
    (void)backend, (void)instruction;
    return 0;
}

TEST(a_graph_that_is_larger_than_foreseen_is_not_kept_before_it_is_charged)
{
    struct backend *backend = plant(*state, DEFAULT_SPEEDUPS, (struct plan_of_cudnn){0});
    backend->graphs.estimate_nodes = underestimate;
    struct test_graph test;
    struct error error;
    assert_succeeds(test_graph_open(&test, backend, &TRAINING_SPEC, &error));
    for (uint64_t step = 0; step < 3; step++) {
        assert_succeeds(test_graph_step(&test, &error));
        assert_int_equal(backend->counts.captures, step == 2);
    }
    assert_true(test.ledger.total.device_bytes[USE_GRAPHS] >
                10 * backend->graphs.node_charge.device_bytes);
    test_graph_close(&test);
}

static int launches_for(struct backend *backend, int32_t steps)
{
    struct test_graph test;
    struct error error;
    int before = fake_cuda_kernel_launches();
    assert_succeeds(test_graph_open(&test, backend, layer_of("simple_rnn", steps, 1), &error) &&
                    test_graph_step(&test, &error));
    test_graph_close(&test);
    return fake_cuda_kernel_launches() - before;
}

TEST(no_launch_takes_a_long_sequence_whole)
{
    struct backend *backend = plant(*state, 0, (struct plan_of_cudnn){0});
    assert_int_equal(launches_for(backend, 512), launches_for(backend, 2));
    assert_int_equal(launches_for(backend, 10 * 512) - launches_for(backend, 512), 2 * 9);
}

static CUresult never_ready(CUevent event)
{
    (void)event;
    return CUDA_ERROR_NOT_READY;
}

TEST(a_long_wait_keeps_no_core_busy)
{
    struct cuda *cuda = *state;
    cuda->api.cuEventQuery = never_ready;
    assert_false(is_switched_off(cuda, FEATURE_BASIC));
    assert_int_equal(fake_cuda_spinning_waits(), 0);
}

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], CUDA_PROBE_COMMAND) == 0)
        return cuda_probe_main(argc - 2, argv + 2);
    const struct CMUnitTest tests[] = {
        ON_CUDA(a_working_gpu_keeps_every_feature),
        ON_CUDA(tf32_that_was_not_asked_for_is_caught),
        ON_CUDA(a_feature_that_was_not_used_does_not_pass),
        ON_CUDA(training_with_no_first_state_is_checked),
        ON_CUDA(a_refused_pass_goes_on_with_our_kernels),
        ON_CUDA(a_refusal_may_come_at_any_call),
        ON_CUDA(without_our_kernels_the_last_refusal_is_the_error),
        ON_CUDA(a_held_step_is_right_after_another_has_changed_the_algorithm),
        ON_CUDA(a_graph_is_on_the_ledger_and_has_a_limit),
        ON_CUDA(a_graph_that_is_larger_than_foreseen_is_not_kept_before_it_is_charged),
        ON_CUDA(no_launch_takes_a_long_sequence_whole),
        ON_CUDA(a_long_wait_keeps_no_core_busy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
