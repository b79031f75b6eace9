/* What layers share on CUDA: a call of cuDNN for a stack, its weights from step to step, and a call
 * of cuBLAS for two directions. */
#include "engine/runtime/step_groups.h"
#include "planted_cudnn.h"

#define TOLERANCE 1e-5f

static struct calls {
    const struct cuda *cuda;
    int conversions, batched_products;
    bool drops_kept_updates, forgets_stride;
} seen;

static CUresult watch_launch(CUfunction f, unsigned x, unsigned y, unsigned z, unsigned threads,
                             unsigned threads_y, unsigned threads_z, unsigned bytes,
                             CUstream stream, void **parameters, void **extra)
{
    seen.conversions += f == seen.cuda->kernels[KERNEL_recurrent_weights];
    if (seen.drops_kept_updates && f == seen.cuda->kernels[KERNEL_optimize_kept])
        return CUDA_SUCCESS;
    return honest.cuLaunchKernel(f, x, y, z, threads, threads_y, threads_z, bytes, stream,
                                 parameters, extra);
}

/* Without replay, each step makes its calls anew. */
static struct backend *watch(struct cuda *cuda, uint32_t speedups)
{
    seen = (struct calls){.cuda = cuda};
    cuda->api.cuLaunchKernel = watch_launch;
    return plant(cuda, speedups & ~(1u << FEATURE_REPLAY), (struct plan_of_cudnn){0});
}

/* What a graph does with two layers of 5 units. */
enum form {
    PLAIN,
    WITH_STATES,  /* one starts from a state, and the other's last states are read */
    BRANCHED,     /* the lower one's sequence is read elsewhere too */
    STATE_HANDED, /* the upper one starts from the lower one's last state */
    TIED,         /* they have the same recurrent kernel */
    CLIPPED,      /* the gradients do not go straight to the optimizers */
    ASSIGNED,     /* something other than an optimizer writes a weight */
    LOWER_FROZEN,
    FORM_COUNT,
};

#define WEIGHTS_1 "kernel 1", "recurrent 1", "bias 1"
#define DESCEND(weight, gradient)                                                                  \
    NODE("train " weight, "sgd", weight, gradient, "rate", weight "/velocity")
#define TRAINED(weight) VARIABLE(weight), VARIABLE(weight "/velocity")
#define WITH_SLOT(weight, shape)                                                                   \
    {weight, shape},                                                                               \
    {                                                                                              \
        weight "/velocity", shape                                                                  \
    }

static void open_layers(struct test_graph *test, struct backend *backend, enum cell kind,
                        enum form form, uint32_t splits)
{
    const char *cell = kind == CELL_LSTM ? "lstm" : "gru";
    const char *recurrent = form == TIED ? "recurrent 1" : "recurrent 2";
    const char *state = form == WITH_STATES ? "state" : form == STATE_HANDED ? "lower:1" : "";
    const char *other = form == BRANCHED ? "lower" : form == WITH_STATES ? "lower:2" : "state";
    int32_t width = kind == CELL_LSTM ? 20 : 15;
    struct shape bias = kind == CELL_GRU ? SHAPE(2, width) : SHAPE(width);
    struct node_spec nodes[] = {
        TRAINED("kernel 1"),
        TRAINED("recurrent 1"),
        TRAINED("bias 1"),
        TRAINED("kernel 2"),
        TRAINED("recurrent 2"),
        TRAINED("bias 2"),
        {"rate", "constant", NONE, WITH(NUMBER_ATTRIBUTE("value", 0.1))},
        NODE("lower", cell, "x", WEIGHTS_1),
        NODE("upper", cell, "lower", "kernel 2", recurrent, "bias 2", state),
        NODE("errors", "mse", "upper:1", "y"),
        NODE("mean", "mean", "errors"),
        NODE("rest", "mean", other),
        NODE("loss", "add", "mean", "rest"),
        NODE("d", "gradient", "loss", WEIGHTS_1, "kernel 2", "recurrent 2", "bias 2", "state"),
        NODE("clipped", "clip_by_norm", "rate", "d:3"),
        DESCEND("kernel 2", form == CLIPPED ? "clipped" : "d:3"),
        DESCEND("recurrent 2", "d:4"),
        NODE("shrunk", "multiply", "bias 2", "rate"),
        form == ASSIGNED ? (struct node_spec)NODE("shrink", "update", "bias 2", "shrunk")
                         : (struct node_spec)DESCEND("bias 2", "d:5"),
        DESCEND("kernel 1", "d"),
        DESCEND("recurrent 1", "d:1"),
        DESCEND("bias 1", "d:2")};
    struct test_graph_spec spec = {
        {INPUTS({"x", SHAPE(4, 3, 2)}, {"y", SHAPE(4, 5)}, {"state", SHAPE(4, 5)}),
         COUNT_OF(nodes) - (form == LOWER_FROZEN ? 3 : 0), nodes,
         NAMES("mean", "upper:1", "d:3", "d:6")},
        INPUTS(WITH_SLOT("kernel 1", SHAPE(2, width)), WITH_SLOT("recurrent 1", SHAPE(5, width)),
               WITH_SLOT("bias 1", bias), WITH_SLOT("kernel 2", SHAPE(5, width)),
               WITH_SLOT("recurrent 2", SHAPE(5, width)), WITH_SLOT("bias 2", bias))};
    struct error error;
    assert_succeeds(test_graph_open_with(test, backend, &spec,
                                         (struct compile_options){.splits = splits}, &error) &&
                    test_graph_draw_variables(test, 0, &error));
}

TEST(a_later_step_calls_cudnn_once_and_converts_nothing)
{
    static const struct {
        int calls, conversions;
    } expected[FORM_COUNT] = {
        [PLAIN] = {1, 0}, [WITH_STATES] = {1, 0}, [BRANCHED] = {2, 0}, [STATE_HANDED] = {2, 0},
        [TIED] = {1, 4},  [CLIPPED] = {1, 2},     [ASSIGNED] = {1, 4}, [LOWER_FROZEN] = {2, 0}};
    struct backend *backend = watch(*state, ON_CUDNN);
    for (enum form form = 0; form < FORM_COUNT; form++) {
        struct test_graph test;
        struct error error;
        open_layers(&test, backend, CELL_LSTM, form, 0);
        assert_succeeds(test_graph_step(&test, &error));
        seen.conversions = 0;
        backend->counts = (struct device_counts){0};
        assert_succeeds(test_graph_step(&test, &error));
        /* Both passes count, but a frozen layer has no backward one. */
        assert_int_equal(DIVIDE_UP(backend->counts.uses[FEATURE_LSTM], 2), expected[form].calls);
        assert_int_equal(seen.conversions, expected[form].conversions);
        test_graph_close(&test);
    }
}

enum event {
    STEP,
    WRITE,
    HALT,
    OTHER_PLAN, /* which trains too, in the same arena */
    HOLD,       /* a step is held, and resumed after the arena has been used again */
    GROUP,
    EVENT_COUNT,
};

static void step_and_halt(struct test_graph *test)
{
    struct error error;
    int32_t count;
    float *y = test_graph_input(test, 1, &count), kept = *y;
    struct contents before = contents_of(test->workspace);
    *y = 1e25f;
    assert_succeeds(test_graph_step(test, &error));
    assert_true(*test->buffers.halted && same_contents(test->workspace, before));
    *y = kept;
    assert_succeeds(workspace_clear_halt(test->workspace, &error));
}

static void step_on_other_plan(struct test_graph *test)
{
    struct error error;
    struct workspace *workspace = test->workspace;
    const struct shape shapes[] = {SHAPE(4, 3, 2), SHAPE(4, 5), SHAPE(4, 5)};
    struct program *program = program_compile(workspace_graph_entry(workspace, 1)->graph, shapes,
                                              &workspace->variables, &error);
    struct plan *plan = program ? workspace_adopt_plan(workspace, 1, program, &error) : NULL;
    assert_succeeds(plan && workspace_submit(workspace, plan, &test->buffers, &error) &&
                    step_buffers_wait(&test->buffers, &error));
    workspace_return_plan(workspace, plan);
}

static void hold_and_resume(struct test_graph *test)
{
    struct error error;
    struct workspace *workspace = test->workspace;
    for (uint64_t handle = 1; handle <= 2; handle++)
        assert_succeeds(workspace_hold(workspace, handle, test->plan, &test->buffers, &error) &&
                        step_buffers_wait(&test->buffers, &error));
    struct hold *first = workspace_find_hold(workspace, 1, &error);
    assert_succeeds(workspace_resume(workspace, first, &test->buffers, &error) &&
                    step_buffers_wait(&test->buffers, &error));
    /* The workspace goes on in the arena of the one that did not train. */
    workspace_drop_hold(workspace, workspace_find_hold(workspace, 2, &error));
    workspace_drop_hold(workspace, first);
}

static void step_in_group(struct test_graph *test)
{
    struct error error;
    struct workspace *workspace = test->workspace;
    if (workspace->backend->is_cpu) {
        assert_succeeds(test_graph_step(test, &error));
        return;
    }
    struct step_buffers group = step_buffers_empty(workspace->backend, workspace->budget);
    assert_true(step_group_fit(&group, test->plan, false, true));
    memcpy(group.inputs, test->buffers.inputs, test->plan->program->input_block_bytes);
    assert_succeeds(step_group_submit(workspace, test->plan, &group, 1, &error) &&
                    step_buffers_wait(&group, &error));
    step_buffers_release(&group);
}

static void undergo(struct test_graph *test, enum event event, uint32_t seed)
{
    struct error error;
    if (event == WRITE || event == GROUP)
        assert_succeeds(test_graph_draw_variables(test, seed, &error));
    if (event == HALT)
        step_and_halt(test);
    if (event == OTHER_PLAN)
        step_on_other_plan(test);
    if (event == HOLD)
        hold_and_resume(test);
    if (event == GROUP)
        step_in_group(test);
    assert_succeeds(test_graph_step(test, &error));
    assert_false(*test->buffers.halted);
}

/* Every event comes in turn, after which each step must agree with the CPU's. */
static void follow_cpu(struct backend *backend, struct backend *cpu, enum cell cell, enum form form,
                       uint32_t splits)
{
    struct test_graph test, expected;
    open_layers(&test, backend, cell, form, splits);
    open_layers(&expected, cpu, cell, form, splits);
    for (uint32_t step = 0; step < 3 * EVENT_COUNT; step++) {
        enum event event = step % 3 == 2 ? step / 3 : STEP;
        undergo(&test, event, step);
        undergo(&expected, event, step);
        float difference = test_graph_difference(&test, &expected);
        if (difference > TOLERANCE)
            FAIL_TEST("cell %d, form %d, %u splits: step %u is off by %g", cell, form, splits, step,
                      difference);
    }
    test_graph_close(&test);
    test_graph_close(&expected);
    assert_int_equal(fake_cuda_violations(), 0);
}

static void sweep(struct backend *backend)
{
    void *cpu;
    open_cpu(&cpu);
    for (enum cell cell = CELL_LSTM; cell <= CELL_GRU; cell++)
        for (enum form form = 0; form < FORM_COUNT; form++)
            for (uint32_t splits = 0; splits <= 2; splits += 2)
                follow_cpu(backend, cpu, cell, form, splits);
    close_backend(&cpu);
}

TEST(kept_weights_follow_every_change)
{
    static const uint32_t without[] = {0, 1u << FEATURE_STACKED_LAYERS,
                                       1u << FEATURE_FUSED_OPTIMIZER};
    for (size_t i = 0; i < COUNT_OF(without); i++) {
        struct backend *backend = plant(*state, ON_CUDNN & ~without[i], (struct plan_of_cudnn){0});
        sweep(backend);
        assert_true(backend->counts.uses[FEATURE_KEPT_WEIGHTS] > 0);
        assert_true(backend->counts.uses[FEATURE_REPLAY] > 0);
    }
}

static void compare_steps_with_cpu(struct backend *backend, const struct test_graph_spec *spec)
{
    void *cpu;
    open_cpu(&cpu);
    struct test_graph tests[2];
    struct error error;
    for (int i = 0; i < 2; i++) {
        assert_succeeds(test_graph_open(&tests[i], i ? cpu : backend, spec, &error) &&
                        test_graph_draw_variables(&tests[i], 0, &error));
        struct workspace *workspace = tests[i].workspace;
        const struct variable *squares = variables_lookup(&workspace->variables, "squares");
        assert_succeeds(!squares || workspace_write(workspace, squares, 0, NULL,
                                                    shape_bytes(squares->shape), &error));
        assert_succeeds(test_graph_step(&tests[i], &error) && test_graph_step(&tests[i], &error));
    }
    assert_true(test_graph_difference(&tests[0], &tests[1]) <= TOLERANCE);
    test_graph_close(&tests[0]);
    test_graph_close(&tests[1]);
    close_backend(&cpu);
}

TEST(a_kept_weight_gets_adams_late_epsilon)
{
    struct test_graph_spec spec = {
        {INPUTS({"x", SHAPE(4, 3, 5)}),
         NODES(VARIABLE("kernel"), VARIABLE("recurrent"), VARIABLE("means"), VARIABLE("squares"),
               VARIABLE("count"), {"rate", "constant", NONE, WITH(NUMBER_ATTRIBUTE("value", 0.1))},
               NODE("layer", "lstm", "x", "kernel", "recurrent"), NODE("loss", "mean", "layer"),
               NODE("d", "gradient", "loss", "kernel"),
               {"train", "adam", NAMES("kernel", "means", "squares", "d", "rate", "count"),
                WITH(NUMBER_ATTRIBUTE("epsilon", 0.5), NUMBER_ATTRIBUTE("late_epsilon", 1))}),
         NAMES("loss")},
        INPUTS({"kernel", SHAPE(5, 20)}, {"recurrent", SHAPE(5, 20)}, {"means", SHAPE(5, 20)},
               {"squares", SHAPE(5, 20)}, {"count", COUNTER})};
    struct backend *backend = watch(*state, ON_CUDNN);
    compare_steps_with_cpu(backend, &spec);
    assert_true(backend->counts.uses[FEATURE_KEPT_WEIGHTS] > 0);
}

TEST(a_layer_that_follows_a_gradient_is_not_stacked_on_one_that_does_not)
{
    struct test_graph_spec spec = {
        {INPUTS({"x", SHAPE(4, 3, 5)}, {"state", SHAPE(4, 5)}),
         NODES(VARIABLE("kernel"), VARIABLE("recurrent"), NODE("squared", "square", "state"),
               NODE("loss", "mean", "squared"), NODE("d", "gradient", "loss", "state"),
               NODE("lower", "lstm", "x", "kernel", "recurrent"),
               NODE("upper", "lstm", "lower", "kernel", "recurrent", "", "d")),
         NAMES("loss", "upper")},
        INPUTS({"kernel", SHAPE(5, 20)}, {"recurrent", SHAPE(5, 20)})};
    struct backend *backend = watch(*state, ON_CUDNN);
    compare_steps_with_cpu(backend, &spec);
    assert_int_equal(backend->counts.uses[FEATURE_STACKED_LAYERS], 0);
}

TEST(a_stack_may_be_refused_at_any_call)
{
    for (uint32_t passes = DESCRIBING; passes <= 2 * BACKWARD_WEIGHTS; passes *= 2) {
        bool is_any = passes > BACKWARD_WEIGHTS;
        struct backend *backend =
            plant(*state, ON_CUDNN, (struct plan_of_cudnn){passes - is_any, .seed = is_any});
        sweep(backend);
        assert_true(backend->counts.fallbacks > 0);
    }
}

/* A huge input saturates nothing behind a kernel of zeros, so only that kernel's gradient is large.
 */
TEST(a_gradient_in_cudnns_layout_is_checked)
{
    struct backend *backend = watch(*state, ON_CUDNN);
    struct test_graph test;
    struct error error;
    int32_t count;
    open_layers(&test, backend, CELL_GRU, PLAIN, 0);
    const struct variable *kernel = variables_lookup(&test.workspace->variables, "kernel 1");
    assert_succeeds(
        workspace_write(test.workspace, kernel, 0, NULL, shape_bytes(kernel->shape), &error));
    *test_graph_input(&test, 0, &count) = 1e30f;
    assert_succeeds(test_graph_step(&test, &error));
    assert_true(isfinite(*test_graph_output(&test, 0, &count)));
    assert_true(*test.buffers.halted);
    test_graph_close(&test);
}

static cudnnStatus_t first_layers_weights(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn,
                                          int32_t layer, size_t bytes, const void *space,
                                          int32_t id, cudnnTensorDescriptor_t matrix_type,
                                          void **matrix, cudnnTensorDescriptor_t bias_type,
                                          void **bias)
{
    (void)layer;
    return honest.cudnnGetRNNWeightParams(handle, rnn, 0, bytes, space, id, matrix_type, matrix,
                                          bias_type, bias);
}

static cublasStatus_t count_batches(cublasHandle_t handle, cublasOperation_t on_a,
                                    cublasOperation_t on_b, int m, int n, int k, const float *alpha,
                                    const float *a, int lda, long long a_stride, const float *b,
                                    int ldb, long long b_stride, const float *beta, float *c,
                                    int ldc, long long c_stride, int count)
{
    seen.batched_products++;
    /* Only the two directions' products share a factor. */
    bool errs = seen.forgets_stride && b_stride == 0;
    return honest.cublasSgemmStridedBatched(handle, on_a, on_b, m, n, k, alpha, a, lda,
                                            errs ? 0 : a_stride, b, ldb, b_stride, beta, c, ldc,
                                            c_stride, count);
}

TEST(the_self_check_switches_off_only_what_errs)
{
    struct cuda *cuda = *state;
    struct backend *backend = watch(cuda, DEFAULT_SPEEDUPS);
    cuda->api.cudnnGetRNNWeightParams = first_layers_weights;
    assert_switched_off(cuda, FEATURE_STACKED_LAYERS, "differ from the CPU");
    assert_true(is_on(backend, FEATURE_LSTM) && uses_speedup(backend, FEATURE_KEPT_WEIGHTS));

    cuda->api = honest;
    watch(cuda, DEFAULT_SPEEDUPS);
    cuda->api.cublasSgemmStridedBatched = count_batches;
    seen.drops_kept_updates = seen.forgets_stride = true;
    assert_switched_off(cuda, FEATURE_KEPT_WEIGHTS, "differ from the CPU");
    assert_false(is_on(backend, FEATURE_PAIRED_PRODUCTS));
    assert_true(uses_speedup(backend, FEATURE_STACKED_LAYERS) &&
                uses_speedup(backend, FEATURE_PAIRS));
}

/* Where the weights lie may change when a model is parked, and must not decide how they are
 * multiplied. */
TEST(two_directions_share_their_products_in_either_order)
{
    struct cuda *cuda = *state;
    struct backend *backend = watch(cuda, DEFAULT_SPEEDUPS & ~(1u << FEATURE_SMALL_PRODUCTS));
    cuda->api.cublasSgemmStridedBatched = count_batches;
    for (int swapped = 0; swapped < 2; swapped++) {
        struct test_graph_spec spec = {
            {INPUTS({"x", SHAPE(3, 4, 5)}, {"recurrent", SHAPE(6, 18)}),
             NODES(VARIABLE("a"), VARIABLE("b"), NODE("forth", "gru", "x", "a", "recurrent"),
                   {"back", "gru", NAMES("x", "b", "recurrent"),
                    WITH(TEXT_ATTRIBUTE("direction", "backward_aligned"))},
                   NODE("both", "multiply", "forth", "back"), NODE("loss", "sum", "both"),
                   NODE("d", "gradient", "loss", "x", "a", "b", "recurrent")),
             NAMES("d", "d:1", "d:2", "d:3")},
            INPUTS({swapped ? "b" : "a", SHAPE(5, 18)}, {swapped ? "a" : "b", SHAPE(5, 18)})};
        struct test_graph test;
        struct error error;
        seen.batched_products = 0;
        assert_succeeds(test_graph_open(&test, backend, &spec, &error) &&
                        test_graph_step(&test, &error));
        /* The inputs' projection, and the gradients of x, the kernel and two runs of gates. */
        assert_int_equal(seen.batched_products, 5);
        test_graph_close(&test);
    }
    assert_int_equal(fake_cuda_violations(), 0);
}

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], CUDA_PROBE_COMMAND) == 0)
        return cuda_probe_main(argc - 2, argv + 2);
    const struct CMUnitTest tests[] = {
        ON_CUDA(a_later_step_calls_cudnn_once_and_converts_nothing),
        ON_CUDA(kept_weights_follow_every_change),
        ON_CUDA(a_kept_weight_gets_adams_late_epsilon),
        ON_CUDA(a_layer_that_follows_a_gradient_is_not_stacked_on_one_that_does_not),
        ON_CUDA(a_stack_may_be_refused_at_any_call),
        ON_CUDA(a_gradient_in_cudnns_layout_is_checked),
        ON_CUDA(the_self_check_switches_off_only_what_errs),
        ON_CUDA(two_directions_share_their_products_in_either_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
