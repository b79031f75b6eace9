/* Workspaces on streams of their own, on the fake CUDA. */
#include "cuda_fixture.h"
#include "engine/backend/cuda/queue.h"
#include "engine/backend/selftest/cpu_timing.h"

#include <math.h>

#define SPEEDUPS (DEFAULT_SPEEDUPS & ~(1u << FEATURE_VIRTUAL_MEMORY))
#define MODELS 4
#define STEPS 4

static struct error error;

static struct backend *with_speedups(void **state, uint32_t speedups)
{
    struct backend *backend = *state;
    backend->speedups_wanted = backend->speedups = speedups;
    return backend;
}

static void open_model(struct test_graph *model, struct backend *backend)
{
    assert_succeeds(test_graph_open(model, backend, &TRAINING_SPEC, &error));
    contents_of(model->workspace);
}

static void submit(struct test_graph *model)
{
    assert_succeeds(workspace_submit(model->workspace, model->plan, &model->buffers, &error));
}

static void await(struct test_graph *model)
{
    assert_succeeds(step_buffers_wait(&model->buffers, &error));
}

static void close_model(struct test_graph *model)
{
    test_graph_close(model);
    assert_int_equal(account_host_bytes(&model->ledger.total), 0);
    assert_int_equal(account_device_bytes(&model->ledger.total), 0);
}

static struct contents trained_alone(struct backend *backend, int steps)
{
    struct test_graph model;
    open_model(&model, backend);
    for (int step = 0; step < steps; step++)
        assert_succeeds(test_graph_step(&model, &error));
    struct contents contents = contents_of(model.workspace);
    close_model(&model);
    return contents;
}

TEST(models_that_take_turns_open_no_stream)
{
    struct backend *backend = with_speedups(state, SPEEDUPS);
    struct test_graph models[MODELS];
    for (int i = 0; i < MODELS; i++)
        open_model(&models[i], backend);
    for (int step = 0; step < STEPS * MODELS; step++)
        assert_succeeds(test_graph_step(&models[step % MODELS], &error));
    assert_int_equal(backend->counts.uses[FEATURE_STREAMS], 0);
    for (int i = 0; i < MODELS; i++)
        close_model(&models[i]);
}

/* One loses its stream in mid-run, with a step on it, and its graph must not be used again. */
TEST(models_at_once_get_the_bits_that_one_gets_alone)
{
    struct backend *backend = with_speedups(state, SPEEDUPS);
    struct contents expected = trained_alone(backend, STEPS);
    struct test_graph models[MODELS];
    for (int i = 0; i < MODELS; i++)
        open_model(&models[i], backend);
    for (int step = 0; step < STEPS; step++) {
        for (int i = 0; i < MODELS; i++)
            submit(&models[i]);
        if (step == STEPS - 2) {
            assert_int_equal(backend->streams.own_count, MODELS - 1);
            assert_true(device_stream_evict(&models[1].workspace->stream));
        }
        for (int i = 0; i < MODELS; i++)
            await(&models[i]);
    }
    assert_int_equal(backend->streams.own_count, MODELS - 2);
    for (int i = 0; i < MODELS; i++) {
        assert_true(same_contents(models[i].workspace, expected));
        close_model(&models[i]);
    }
    assert_int_equal(fake_cuda_violations(), 0);
}

TEST(a_step_does_not_wait_for_another_models)
{
    struct backend *backend = with_speedups(state, SPEEDUPS);
    struct test_graph slow, quick;
    open_model(&quick, backend);
    open_model(&slow, backend);
    submit(&slow);
    assert_succeeds(test_graph_step(&quick, &error));
    contents_of(quick.workspace);
    assert_false(backend->streams.shared_is_idle(backend));
    await(&slow);
    close_model(&slow);
    close_model(&quick);
}

TEST(freeing_device_memory_waits_only_for_its_owner)
{
    struct backend *backend = with_speedups(state, SPEEDUPS);
    assert_succeeds(growth_start(&backend->memory, GROWTH_RESERVE, 64 * MIB, &error));
    for (int has_own = 0; has_own < 2; has_own++) {
        struct test_graph slow, quick;
        open_model(&quick, backend);
        open_model(&slow, backend);
        assert_succeeds(test_graph_step(&quick, &error));
        submit(&slow);
        if (has_own)
            submit(&quick);
        arena_release(&quick.workspace->arena);
        assert_false(backend->streams.shared_is_idle(backend));
        await(&slow);
        close_model(&slow);
        close_model(&quick);
    }
    growth_stop(&backend->memory);
    assert_int_equal(fake_cuda_violations(), 0);
}

TEST(a_stream_is_on_the_ledger_and_is_taken_only_if_there_is_room)
{
    struct backend *backend = with_speedups(state, SPEEDUPS);
    uint64_t bytes = backend->streams.scratch_bytes + backend->streams.handle_charge.device_bytes;
    for (uint64_t is_short = 0; is_short < 2; is_short++) {
        struct test_graph first, second;
        open_model(&first, backend);
        open_model(&second, backend);
        assert_succeeds(test_graph_step(&second, &error));
        uint64_t before = account_device_bytes(&second.ledger.total);
        second.ledger.device_limit = before + bytes - is_short;
        submit(&first);
        contents_of(second.workspace);
        assert_int_equal(account_device_bytes(&second.ledger.total) - before, is_short ? 0 : bytes);
        await(&first);
        close_model(&first);
        close_model(&second);
    }
}

TEST(beyond_the_limit_models_share_a_stream)
{
    struct backend *backend = with_speedups(state, SPEEDUPS);
    static struct test_graph models[MAX_OWN_STREAMS + 3];
    struct contents expected = trained_alone(backend, 1);
    for (size_t i = 0; i < COUNT_OF(models); i++)
        open_model(&models[i], backend);
    for (size_t i = 0; i < COUNT_OF(models); i++)
        submit(&models[i]);
    assert_int_equal(backend->streams.own_count, MAX_OWN_STREAMS);
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        assert_true(same_contents(models[i].workspace, expected));
        close_model(&models[i]);
    }
    assert_int_equal(fake_cuda_violations(), 0);
}

/* The second model's variables are still being cleared on the shared stream when it moves. */
static void move_with_work_left_behind(struct backend *backend)
{
    struct test_graph first, second;
    open_model(&first, backend);
    assert_succeeds(test_graph_open(&second, backend, &TRAINING_SPEC, &error));
    submit(&first);
    submit(&second);
    assert_int_equal(backend->streams.own_count, 1);
    close_model(&second);
    close_model(&first);
}

static CUresult skip_waiting_for_stream(CUstream stream, CUevent event, unsigned flags)
{
    (void)stream, (void)event, (void)flags;
    return CUDA_SUCCESS;
}

TEST(a_missing_dependency_between_two_streams_is_caught)
{
    struct cuda *cuda = *state;
    move_with_work_left_behind(with_speedups(state, SPEEDUPS));
    assert_int_equal(fake_cuda_violations(), 0);
    cuda->api.cuStreamWaitEvent = skip_waiting_for_stream;
    move_with_work_left_behind(&cuda->backend);
    assert_non_null(strstr(fake_cuda_last_violation(), "on another stream"));
}

static void *first_workspace;

static cublasStatus_t keep_one_workspace(cublasHandle_t handle, void *workspace, size_t bytes)
{
    (void)workspace;
    return honest.cublasSetWorkspace(handle, first_workspace, bytes);
}

TEST(streams_that_share_a_cublas_workspace_are_caught)
{
    struct cuda *cuda = *state;
    cuda->backend.speedups_wanted = 1u << FEATURE_STREAMS;
    assert_false(is_switched_off(cuda, FEATURE_STREAMS));
    assert_int_equal(fake_cuda_violations(), 0);
    first_workspace = cuda->shared.cublas_workspace;
    cuda->api.cublasSetWorkspace = keep_one_workspace;
    is_switched_off(cuda, FEATURE_STREAMS);
    assert_non_null(strstr(fake_cuda_last_violation(), "the workspace races"));
}

static cudnnStatus_t ignore_stream(cudnnHandle_t handle, cudaStream_t stream)
{
    (void)handle, (void)stream;
    return CUDNN_STATUS_SUCCESS;
}

TEST(the_self_check_switches_off_streams_that_give_other_results)
{
    struct cuda *cuda = *state;
    cuda->backend.speedups_wanted = 1u << FEATURE_STREAMS;
    cuda->api.cudnnSetStream = ignore_stream;
    assert_true(is_switched_off(cuda, FEATURE_STREAMS));
    assert_true(is_on(&cuda->backend, FEATURE_LSTM));
    assert_int_equal(cuda->backend.streams.own_count, 0);
}

static bool drop_last_copy(struct backend *backend, const struct copy *copies, int count,
                           struct error *failure)
{
    return cuda_copy_directly(backend, copies, GREATER(count - 1, 1), failure);
}

TEST(the_self_check_switches_off_direct_copies_that_lose_a_result)
{
    struct cuda *cuda = *state;
    cuda->backend.speedups_wanted = 1u << FEATURE_DIRECT_COPIES;
    cuda->backend.copy_directly = drop_last_copy;
    assert_true(is_switched_off(cuda, FEATURE_DIRECT_COPIES));
}

TEST(a_model_shares_when_any_call_to_open_a_stream_fails)
{
    struct backend *backend = with_speedups(state, SPEEDUPS);
    struct contents expected = trained_alone(backend, 1);
    int objects = fake_cuda_live_objects();
    const char *faults[] = {"cuMemGetInfo:1:2",     "cuMemAlloc:1:2",        "cuStreamCreate:1:2",
                            "cudnnCreate:1:4000",   "cudnnSetStream:1:4000", "cuEventRecord:1:2",
                            "cuStreamWaitEvent:1:2"};
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        struct test_graph first, second;
        open_model(&first, backend);
        assert_succeeds(test_graph_open(&second, backend, &TRAINING_SPEC, &error));
        submit(&first);
        setenv("RECURD_FAKE_CUDA_FAULT", faults[i], true);
        fake_cuda_reset();
        assert_true(same_contents(second.workspace, (struct contents){{0}}));
        assert_int_equal(fake_cuda_injected_faults(), 1);
        assert_int_equal(backend->streams.own_count, 0);
        unsetenv("RECURD_FAKE_CUDA_FAULT");
        assert_succeeds(test_graph_step(&second, &error));
        assert_true(same_contents(second.workspace, expected));
        close_model(&second);
        close_model(&first);
        assert_int_equal(fake_cuda_violations(), 0);
        assert_int_equal(fake_cuda_live_objects(), objects);
    }
}

static void assert_queued_within(struct test_graph *model, const char *calls_that_fail)
{
    setenv("RECURD_FAKE_CUDA_FAULT", calls_that_fail, true);
    fake_cuda_reset();
    submit(model);
    assert_int_equal(fake_cuda_injected_faults(), 0);
    unsetenv("RECURD_FAKE_CUDA_FAULT");
    fake_cuda_reset();
    await(model);
}

/* The inputs, the graph, the results and the fence; and later only a graph and the fence. */
TEST(a_small_step_is_queued_with_four_calls_of_the_driver_and_then_two)
{
    struct test_graph model;
    open_model(&model, with_speedups(state, SPEEDUPS));
    for (int step = 0; step < STEPS; step++)
        assert_succeeds(test_graph_step(&model, &error));
    assert_queued_within(&model, "*:5+:2");
    for (int step = 0; step < STEPS_WORTH_A_GRAPH; step++)
        assert_succeeds(test_graph_step(&model, &error));
    assert_queued_within(&model, "*:3+:2");
    close_model(&model);
}

/* Each step has other inputs. After each round the buffers are freed, and others take their place.
 */
static double sum_of_losses(struct backend *backend)
{
    struct test_graph model;
    double sum = 0;
    open_model(&model, backend);
    for (int round = 0; round < MAX_STEPS_IN_FLIGHT + 1; round++) {
        step_buffers_release(&model.buffers);
        assert_succeeds(step_buffers_fit(&model.buffers, model.plan->program, &error));
        memset(model.buffers.inputs, 0, model.plan->program->input_block_bytes);
        for (int step = 0; step < STEPS_WORTH_A_GRAPH + STEPS; step++) {
            int32_t count;
            test_graph_input(&model, 1, &count)[0] = (float)(step % 7);
            assert_succeeds(test_graph_step(&model, &error));
            sum += *test_graph_output(&model, 0, &count);
        }
    }
    close_model(&model);
    return sum;
}

TEST(graphs_with_copies_follow_their_buffers_and_change_no_result)
{
    struct backend *backend = with_speedups(state, SPEEDUPS);
    double found = sum_of_losses(backend);
    assert_int_equal(backend->counts.captures, 1 + MAX_STEPS_IN_FLIGHT + 1);
    assert_true(found ==
                sum_of_losses(with_speedups(state, SPEEDUPS & ~(1u << FEATURE_DIRECT_COPIES))));
    assert_int_equal(fake_cuda_violations(), 0);
}

TEST(timing_a_step_on_the_cpu_leaves_the_model_and_the_ledger_as_they_were)
{
    struct test_graph model;
    open_model(&model, with_speedups(state, SPEEDUPS));
    assert_succeeds(test_graph_step(&model, &error));
    struct contents before = contents_of(model.workspace);
    struct account held = model.ledger.total;
    assert_true(isfinite(microseconds_on_cpu(model.workspace, model.plan, 1000)));
    struct contents after = contents_of(model.workspace);
    assert_memory_equal(&before, &after, sizeof before);
    assert_memory_equal(&held, &model.ledger.total, sizeof held);
    model.ledger.host_limit = account_host_bytes(&held) + MIB;
    assert_true(isinf(microseconds_on_cpu(model.workspace, model.plan, 1000)));
    test_graph_close(&model);
}

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], CUDA_PROBE_COMMAND) == 0)
        return cuda_probe_main(argc - 2, argv + 2);
    const struct CMUnitTest tests[] = {
        ON_CUDA(models_that_take_turns_open_no_stream),
        ON_CUDA(models_at_once_get_the_bits_that_one_gets_alone),
        ON_CUDA(a_step_does_not_wait_for_another_models),
        ON_CUDA(freeing_device_memory_waits_only_for_its_owner),
        ON_CUDA(a_stream_is_on_the_ledger_and_is_taken_only_if_there_is_room),
        ON_CUDA(beyond_the_limit_models_share_a_stream),
        ON_CUDA(a_missing_dependency_between_two_streams_is_caught),
        ON_CUDA(streams_that_share_a_cublas_workspace_are_caught),
        ON_CUDA(the_self_check_switches_off_streams_that_give_other_results),
        ON_CUDA(the_self_check_switches_off_direct_copies_that_lose_a_result),
        ON_CUDA(a_model_shares_when_any_call_to_open_a_stream_fails),
        ON_CUDA(a_small_step_is_queued_with_four_calls_of_the_driver_and_then_two),
        ON_CUDA(graphs_with_copies_follow_their_buffers_and_change_no_result),
        ON_CUDA(timing_a_step_on_the_cpu_leaves_the_model_and_the_ledger_as_they_were),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
