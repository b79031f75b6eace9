/* The CUDA back end on the fake CUDA. Mistakes are planted in the back end's table of functions, to
 * show that a back end which made them would not pass. */
#include "cuda_fixture.h"
#include "engine/backend/cuda/cudnn/recurrent.h"
#include "engine/backend/cuda/execute.h"
#include "engine/backend/selection/selection.h"
#include "engine/runtime/snapshots/snapshot.h"

#include <math.h>
#include <stdio.h>
#include <unistd.h>

static void assert_violation(const char *text)
{
    assert_true(fake_cuda_violations() > 0);
    if (!strstr(fake_cuda_last_violation(), text))
        FAIL_TEST("expected \"%s\" in: %s", text, fake_cuda_last_violation());
}

TEST(the_self_check_runs_every_kernel)
{
    struct cuda *cuda = *state;
    assert_string_not_equal(fake_cuda_unused_kernel(), "");
    cuda->backend.speedups_wanted = DEFAULT_SPEEDUPS;
    assert_false(is_switched_off(cuda, FEATURE_BASIC));
    assert_string_equal(fake_cuda_unused_kernel(), "");
}

TEST(without_a_mistake_nothing_is_caught)
{
    struct cuda *cuda = *state;
    assert_false(is_switched_off(cuda, FEATURE_BASIC));
    assert_int_equal(cuda->backend.switched_off[FEATURE_LSTM].code, ERROR_NONE);
    assert_int_equal(cuda->backend.switched_off[FEATURE_GRU].code, ERROR_NONE);
    assert_int_equal(fake_cuda_violations(), 0);
}

static CUresult skip_waiting_for_stream(CUstream stream, CUevent event, unsigned flags)
{
    (void)stream, (void)event, (void)flags;
    return CUDA_SUCCESS;
}

TEST(arithmetic_that_does_not_wait_for_its_upload_is_caught)
{
    struct cuda *cuda = *state;
    cuda->api.cuStreamWaitEvent = skip_waiting_for_stream;
    assert_true(is_switched_off(cuda, FEATURE_BASIC));
    assert_true(fake_cuda_violations() > 0);
}

static CUresult skip_waiting_for_host(CUevent event)
{
    (void)event;
    return CUDA_SUCCESS;
}

TEST(a_host_that_does_not_wait_for_its_results_is_caught)
{
    struct cuda *cuda = *state;
    cuda->api.cuEventSynchronize = cuda->api.cuEventQuery = skip_waiting_for_host;
    assert_true(is_switched_off(cuda, FEATURE_BASIC));
}

static cudnnStatus_t understate_workspace(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn,
                                          cudnnForwardMode_t mode, cudnnRNNDataDescriptor_t x,
                                          size_t *workspace, size_t *reserve)
{
    cudnnStatus_t status =
        honest.cudnnGetRNNTempSpaceSizes(handle, rnn, mode, x, workspace, reserve);
    *workspace -= sizeof(float);
    return status;
}

TEST(a_short_workspace_is_caught)
{
    struct cuda *cuda = *state;
    cuda->api.cudnnGetRNNTempSpaceSizes = understate_workspace;
    assert_true(is_switched_off(cuda, FEATURE_LSTM));
    assert_violation("work");
}

static cublasStatus_t multiply_from_host(cublasHandle_t handle, cublasOperation_t transpose_a,
                                         cublasOperation_t transpose_b, int m, int n, int k,
                                         const float *alpha, const float *a, int lda,
                                         const float *b, int ldb, const float *beta, float *c,
                                         int ldc)
{
    (void)a;
    static const float on_host[4096];
    return honest.cublasSgemm(handle, transpose_a, transpose_b, m, n, k, alpha, on_host, lda, b,
                              ldb, beta, c, ldc);
}

TEST(a_host_pointer_is_caught)
{
    struct cuda *cuda = *state;
    cuda->api.cublasSgemm = multiply_from_host;
    assert_true(is_switched_off(cuda, FEATURE_BASIC));
    assert_violation("device");
}

/* As if a GRU's gates were in Keras's order. */
static cudnnStatus_t swap_gates(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn, int32_t layer,
                                size_t bytes, const void *space, int32_t id,
                                cudnnTensorDescriptor_t matrix, void **matrix_address,
                                cudnnTensorDescriptor_t bias, void **bias_address)
{
    static const int32_t swapped[] = {1, 0, 2, 4, 3, 5, 6, 7};
    return honest.cudnnGetRNNWeightParams(handle, rnn, layer, bytes, space, swapped[id], matrix,
                                          matrix_address, bias, bias_address);
}

TEST(swapped_gates_are_caught)
{
    struct cuda *cuda = *state;
    cuda->api.cudnnGetRNNWeightParams = swap_gates;
    assert_true(is_switched_off(cuda, FEATURE_GRU));
    assert_non_null(
        strstr(cuda->backend.switched_off[FEATURE_GRU].statement, "differ from the CPU"));
    assert_int_equal(cuda->backend.switched_off[FEATURE_BASIC].code, ERROR_NONE);
}

static bool backward_has_begun;

/* The data pass comes just before the weight gradient is cleared. */
static bool note_backward(struct backend *backend, const struct instruction *instruction,
                          const struct span *operands, struct span scratch, struct error *error)
{
    backward_has_begun = instruction->kind == INSTRUCTION_RECURRENT_GRADIENT;
    return cuda_execute(backend, instruction, operands, scratch, error);
}

static CUresult clear_except_in_backward(CUdeviceptr to, unsigned value, size_t count,
                                         CUstream stream)
{
    return backward_has_begun ? CUDA_SUCCESS : honest.cuMemsetD32Async(to, value, count, stream);
}

TEST(an_unzeroed_weight_gradient_is_caught)
{
    struct cuda *cuda = *state;
    cuda->backend.execute = note_backward;
    cuda->api.cuMemsetD32Async = clear_except_in_backward;
    assert_true(is_switched_off(cuda, FEATURE_LSTM));
    assert_non_null(
        strstr(cuda->backend.switched_off[FEATURE_LSTM].statement, "differ from the CPU"));
    assert_int_equal(cuda->backend.switched_off[FEATURE_BASIC].code, ERROR_NONE);
}

/* Only the recurrent kernels' products have rows that lie apart. */
static cublasStatus_t ignore_stride(cublasHandle_t handle, cublasOperation_t transpose_a,
                                    cublasOperation_t transpose_b, int m, int n, int k,
                                    const float *alpha, const float *a, int lda, const float *b,
                                    int ldb, const float *beta, float *c, int ldc)
{
    (void)ldc;
    return honest.cublasSgemm(handle, transpose_a, transpose_b, m, n, k, alpha, a, lda, b, ldb,
                              beta, c, m);
}

TEST(wrong_recurrent_kernels_refuse_the_layers_that_need_them)
{
    struct cuda *cuda = *state;
    cuda->api.cublasSgemm = ignore_stride;
    assert_true(is_switched_off(cuda, FEATURE_RECURRENT));
    struct test_graph test;
    struct error error;
    assert_succeeds(test_graph_open(&test, *state, &TRAINING_SPEC, &error));
    test_graph_close(&test);
    struct test_graph_spec simple = {{INPUTS({"x", SHAPE(2, 3, 4)}, {"w", SHAPE(4, 4)}),
                                      NODES(NODE("n", "simple_rnn", "x", "w", "w")), NAMES("n")},
                                     NONE};
    assert_fails(test_graph_open(&test, *state, &simple, &error), ERROR_PRECONDITION,
                 "failed the self-check on cuda:0");
    test_graph_close(&test);
}

TEST(the_next_batch_is_copied_while_a_step_computes)
{
    struct test_graph queued, one_by_one;
    struct error error;
    assert_succeeds(test_graph_open(&queued, *state, &TRAINING_SPEC, &error));
    assert_succeeds(test_graph_open(&one_by_one, *state, &TRAINING_SPEC, &error));
    const struct program *program = queued.plan->program;
    struct step_buffers buffers[MAX_STEPS_IN_FLIGHT];
    for (int i = 0; i < MAX_STEPS_IN_FLIGHT; i++) {
        assert_succeeds(test_graph_step(&one_by_one, &error));
        buffers[i] = step_buffers_empty(*state, &queued.budget.budget);
        assert_succeeds(step_buffers_fit(&buffers[i], program, &error));
        memcpy(buffers[i].inputs, queued.buffers.inputs, program->input_block_bytes);
    }
    size_t before = fake_cuda_overlapped_copies();
    for (int i = 0; i < MAX_STEPS_IN_FLIGHT; i++)
        assert_succeeds(workspace_submit(queued.workspace, queued.plan, &buffers[i], &error));
    assert_int_equal(fake_cuda_overlapped_copies() - before, MAX_STEPS_IN_FLIGHT - 1);
    assert_true(same_contents(queued.workspace, contents_of(one_by_one.workspace)));
    for (int i = 0; i < MAX_STEPS_IN_FLIGHT; i++)
        step_buffers_release(&buffers[i]);
    test_graph_close(&queued);
    test_graph_close(&one_by_one);
    assert_int_equal(fake_cuda_violations(), 0);
}

static struct graph *decode_training_graph(const uint8_t *source, size_t bytes, struct error *error)
{
    (void)source, (void)bytes;
    return graph_create(&TRAINING_SPEC.graph, error);
}

TEST(a_snapshot_moves_to_the_cpu)
{
    struct test_graph test;
    struct error error;
    void *cpu;
    open_cpu(&cpu);
    assert_succeeds(test_graph_open(&test, *state, &TRAINING_SPEC, &error) &&
                    test_graph_step(&test, &error));
    struct workspace *moved = workspace_create(cpu, &test.budget.budget, &error);
    assert_succeeds(snapshot_write(test.workspace, "moved.safetensors", &error) &&
                    snapshot_read(moved, "moved.safetensors", decode_training_graph, &error));
    unlink("moved.safetensors");
    assert_true(same_contents(moved, contents_of(test.workspace)));
    workspace_destroy(moved);
    test_graph_close(&test);
    close_backend(&cpu);
}

static struct selection selection;

static bool choose_gpu(enum growth growth, uint32_t speedups, struct error *error)
{
    budget = local_budget(&ledger);
    struct device_request request = {DEVICE_CUDA, .speedups = speedups, .growth = growth,
                                     .cap_bytes = 8 * MIB};
    return selection_open(&selection, request, &budget.budget, error);
}

static size_t free_on_gpu(void)
{
    size_t free_bytes = 0, total_bytes;
    assert_int_equal(
        ((struct cuda *)selection.backend)->api.cuMemGetInfo(&free_bytes, &total_bytes),
        CUDA_SUCCESS);
    return free_bytes;
}

static void check_growth(enum growth growth, bool has_paging)
{
    struct error error;
    setenv("RECURD_FAKE_CUDA_NO_VMM", has_paging ? "0" : "1", true);
    fake_cuda_reset();
    assert_succeeds(choose_gpu(growth, 1u << FEATURE_VIRTUAL_MEMORY, &error));
    assert_int_equal(selection.backend->memory.paging != NULL, has_paging);
    size_t at_start = free_on_gpu();
    struct span spans[3];
    for (int i = 0; i < 3; i++)
        assert_succeeds(growth_take(&selection.backend->memory, 2 * MIB, &spans[i], &error) &&
                        selection.backend->clear(selection.backend, spans[i], 2 * MIB, &error));
    assert_int_equal(at_start - free_on_gpu(), growth == GROWTH_GROW ? 6 * MIB : 0);
    /* Neither gap is large enough: with paging that costs no memory. */
    growth_give_back(&selection.backend->memory, spans[1], 2 * MIB);
    assert_succeeds(growth_take(&selection.backend->memory, 4 * MIB, &spans[1], &error) &&
                    selection.backend->clear(selection.backend, spans[1], 4 * MIB, &error));
    assert_int_equal(at_start - free_on_gpu(),
                     growth == GROWTH_GROW ? 8 * MIB : (has_paging ? 0 : 4 * MIB));
    for (int i = 0; i < 3; i++)
        growth_give_back(&selection.backend->memory, spans[i], i == 1 ? 4 * MIB : 2 * MIB);
    assert_int_equal(free_on_gpu(), at_start);
    selection_close(&selection);
    unsetenv("RECURD_FAKE_CUDA_NO_VMM");
    assert_int_equal(fake_cuda_violations(), 0);
    assert_int_equal(fake_cuda_live_objects(), 0);
}

TEST(memory_follows_the_growth_policy)
{
    for (int has_paging = 0; has_paging < 2; has_paging++) {
        check_growth(GROWTH_GROW, has_paging);
        check_growth(GROWTH_RESERVE, has_paging);
    }
}

static void check_clearing(struct backend *backend)
{
    static const uint32_t secret[] = {1, 2, 3, 4}, zeros[COUNT_OF(secret)];
    uint32_t found[COUNT_OF(secret)];
    struct span first, second;
    struct error error;
    assert_succeeds(growth_take(&backend->memory, sizeof secret, &first, &error) &&
                    backend->upload(backend, first, secret, sizeof secret, &error) &&
                    backend->wait(backend, NULL, &error));
    growth_give_back(&backend->memory, first, sizeof secret);
    assert_succeeds(growth_take(&backend->memory, sizeof secret, &second, &error) &&
                    backend->download(backend, found, second, sizeof found, &error) &&
                    backend->wait(backend, NULL, &error));
    assert_memory_equal(&first, &second, sizeof first);
    assert_memory_equal(found, zeros, sizeof found);
    growth_give_back(&backend->memory, second, sizeof secret);
}

TEST(reserved_memory_is_cleared_for_its_next_owner)
{
    struct error error;
    /* The fake CUDA poisons a page that is mapped again, which would hide what it held. */
    setenv("RECURD_FAKE_CUDA_NO_VMM", "1", true);
    fake_cuda_reset();
    assert_succeeds(choose_gpu(GROWTH_RESERVE, 0, &error));
    check_clearing(selection.backend);
    selection_close(&selection);
    unsetenv("RECURD_FAKE_CUDA_NO_VMM");

    struct backend *cpu = cpu_open((struct cpu_options){1, 0}, &error);
    assert_succeeds(cpu && growth_start(&cpu->memory, GROWTH_RESERVE, MIB, &error));
    check_clearing(cpu);
    growth_stop(&cpu->memory);
    cpu->close(cpu);
}

/* Returns the kernels that its last step launched one by one. */
static size_t train_with(uint32_t speedups, struct contents *contents)
{
    struct test_graph test;
    struct error error;
    size_t launches = 0;
    fake_cuda_reset();
    assert_succeeds(choose_gpu(GROWTH_GROW, speedups, &error));
    assert_int_equal(selection.backend->speedups, speedups);
    assert_succeeds(test_graph_open(&test, selection.backend, &TRAINING_SPEC, &error));
    for (int step = 0; step < 4; step++) {
        launches = fake_cuda_kernel_launches();
        assert_succeeds(test_graph_step(&test, &error));
    }
    launches = fake_cuda_kernel_launches() - launches;
    *contents = contents_of(test.workspace);
    test_graph_close(&test);
    selection_close(&selection);
    assert_int_equal(fake_cuda_violations(), 0);
    return launches;
}

TEST(speedups_save_launches_and_change_no_result)
{
    struct contents plain, fast;
    size_t launches = train_with(0, &plain);
    assert_int_equal(fake_cuda_graph_launches(), 0);
    assert_int_equal(train_with(1u << FEATURE_FUSED_OPTIMIZER, &fast), launches - 8);
    assert_memory_equal(&plain, &fast, sizeof plain);
    /* The copies of its inputs and of its results. */
    assert_int_equal(
        train_with(DEFAULT_SPEEDUPS & ~(1u << FEATURE_PERSISTENT | 1u << FEATURE_SMALL_PRODUCTS |
                                        1u << FEATURE_PAIRS | 1u << FEATURE_PAIRED_PRODUCTS),
                   &fast),
        2);
    assert_true(fake_cuda_graph_launches() > 0);
    assert_memory_equal(&plain, &fast, sizeof plain);
    train_with(1u << FEATURE_TF32, &fast);
    assert_memory_not_equal(&plain, &fast, sizeof plain);
}

/* False if it failed. */
static bool train_once(bool starts_cleanly, const char *fault)
{
    struct test_graph test;
    struct error error;
    setenv("RECURD_FAKE_CUDA_FAULT", starts_cleanly ? "" : fault, true);
    fake_cuda_reset();
    if (!choose_gpu(GROWTH_GROW,
                    1u << FEATURE_VIRTUAL_MEMORY | (uint32_t)!starts_cleanly
                                                       << FEATURE_FUSED_OPTIMIZER,
                    &error))
        return false;
    selection.backend->speedups |= starts_cleanly ? DEFAULT_SPEEDUPS : 0;
    if (starts_cleanly) {
        setenv("RECURD_FAKE_CUDA_FAULT", fault, true);
        fake_cuda_reset();
    }
    bool ok = test_graph_open(&test, selection.backend, &TRAINING_SPEC, &error);
    for (int step = 0; ok && step < 3; step++)
        ok = test_graph_step(&test, &error);
    assert_true(ok || (error.statement[0] && error.hint[0]));
    test_graph_close(&test);
    assert_int_equal(account_device_bytes(&test.ledger.total), 0);
    selection_close(&selection);
    return ok;
}

#define SWEPT_CALLS 300

/* From the first call of start-up, and again over a run with every speed-up; with a fault that
 * passes (2, out of memory) and with one that sticks (700). Each try starts from the beginning, so
 * the self-check's later test graphs, which repeat the calls of its first and of a run, are
 * sampled. */
TEST(any_call_may_fail)
{
    for (int variant = 0; variant < 4; variant++) {
        int calls = 0;
        bool ok;
        do {
            char fault[32];
            calls += calls < SWEPT_CALLS ? 1 : 13;
            snprintf(fault, sizeof fault, "*:%d:%d", calls, variant % 2 ? 700 : 2);
            ok = train_once(variant / 2, fault);
            if (fake_cuda_live_objects() != 0)
                FAIL_TEST("%s leaked %zu objects", fault, (size_t)fake_cuda_live_objects());
            assert_int_equal(account_host_bytes(&ledger.total), 0);
        } while (fake_cuda_injected_faults() > 0);
        assert_true(ok && calls > 100);
        assert_true(variant < 2 || calls < SWEPT_CALLS);
    }
    unsetenv("RECURD_FAKE_CUDA_FAULT");
}

static int plans_to_pass_over;

static void expect_lstm_to_stay_off(const struct earlier_attempts *next)
{
    if (!next)
        return;
    plans_to_pass_over += next->failed_kinds != 0;
    assert_string_equal(next->faults[0][FEATURE_LSTM], "it crashed");
}

/* Whenever this process ends, even if `auto` then gives the whole GPU up. A fault under the other
 * driver says nothing of this one. */
TEST(a_feature_that_has_crashed_stays_off_in_every_later_worker)
{
    static struct selection again = {.plan_restart = expect_lstm_to_stay_off};
    text_copy(again.earlier.faults[0][FEATURE_LSTM], 20, "it crashed");
    text_copy(again.earlier.faults[DEVICE_OPENCL - DEVICE_CUDA][FEATURE_RECURRENT], 20, "it hung");
    struct error error;
    fake_cuda_reset();
    budget = local_budget(&ledger);
    struct device_request request = {DEVICE_AUTO, ANY_GPU, .cap_bytes = 8 * MIB};
    assert_succeeds(selection_open(&again, request, &budget.budget, &error));
    assert_int_equal(again.kind, DEVICE_CUDA);
    assert_true(plans_to_pass_over > 0);
    assert_false(is_on(again.backend, FEATURE_LSTM));
    assert_true(is_on(again.backend, FEATURE_RECURRENT));
    selection_close(&again);
}

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], CUDA_PROBE_COMMAND) == 0)
        return cuda_probe_main(argc - 2, argv + 2);
    const struct CMUnitTest tests[] = {
        ON_CUDA(without_a_mistake_nothing_is_caught),
        ON_CUDA(the_self_check_runs_every_kernel),
        ON_CUDA(arithmetic_that_does_not_wait_for_its_upload_is_caught),
        ON_CUDA(a_host_that_does_not_wait_for_its_results_is_caught),
        ON_CUDA(a_short_workspace_is_caught),
        ON_CUDA(a_host_pointer_is_caught),
        ON_CUDA(swapped_gates_are_caught),
        ON_CUDA(an_unzeroed_weight_gradient_is_caught),
        ON_CUDA(wrong_recurrent_kernels_refuse_the_layers_that_need_them),
        ON_CUDA(the_next_batch_is_copied_while_a_step_computes),
        ON_CUDA(a_snapshot_moves_to_the_cpu),
        cmocka_unit_test(memory_follows_the_growth_policy),
        cmocka_unit_test(reserved_memory_is_cleared_for_its_next_owner),
        cmocka_unit_test(speedups_save_launches_and_change_no_result),
        cmocka_unit_test(a_feature_that_has_crashed_stays_off_in_every_later_worker),
        cmocka_unit_test(any_call_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
