/* Plan, admit, allocate, seal. The linker sends the engine's allocations through this file. */
#include "engine/backend/executor/executor.h"
#include "engine/backend/selftest/selftest.h"
#include "engine/compiler/compile.h"
#include "engine/runtime/step_cost.h"
#include "fixtures.h"

#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <sys/mman.h>

static long allocations, failing_allocation = -1;

// NOLINTBEGIN(bugprone-reserved-identifier)
#define WRAP(name, refusal, parameters, arguments)                                                 \
    void *__real_##name parameters;                                                                \
    void *__wrap_##name parameters;                                                                \
    void *__wrap_##name parameters                                                                 \
    {                                                                                              \
        return allocations++ == failing_allocation ? (refusal) : __real_##name arguments;          \
    }
WRAP(malloc, NULL, (size_t bytes), (bytes))
WRAP(calloc, NULL, (size_t count, size_t bytes), (count, bytes))
WRAP(aligned_alloc, NULL, (size_t alignment, size_t bytes), (alignment, bytes))
WRAP(mmap, MAP_FAILED, (void *at, size_t bytes, int access, int flags, int file, off_t offset),
     (at, bytes, access, flags, file, offset))
int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
int __wrap_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *options, void *(*run)(void *),
                          void *argument)
{
    return allocations++ == failing_allocation
               ? EAGAIN
               : __real_pthread_create(thread, options, run, argument);
}
// NOLINTEND(bugprone-reserved-identifier)

TEST(after_the_first_step_a_step_allocates_nothing)
{
    struct test_graph test;
    struct error error;
    assert_succeeds(test_graph_open(&test, *state, &TRAINING_SPEC, &error) &&
                    test_graph_step(&test, &error));
    long before = allocations;
    struct account admitted = test.ledger.total;
    float first_loss = *(float *)test.buffers.outputs;
    for (int step = 0; step < 50; step++)
        assert_succeeds(step_buffers_fit(&test.buffers, test.plan->program, &error) &&
                        test_graph_step(&test, &error));
    assert_true(before > 0);
    assert_int_equal(allocations, before);
    assert_memory_equal(&admitted, &test.ledger.total, sizeof admitted);
    assert_true(*(float *)test.buffers.outputs < first_loss / 2);
    test_graph_close(&test);
}

TEST(any_allocation_may_fail)
{
    long failures = 0;
    for (bool ok = false; !ok; failures += !ok) {
        struct test_graph test;
        struct error error;
        failing_allocation = allocations + failures;
        ok = test_graph_open(&test, *state, &TRAINING_SPEC, &error) &&
             test_graph_step(&test, &error);
        assert_true(ok ? allocations <= failing_allocation : error.code == ERROR_EXHAUSTED);
        failing_allocation = -1;
        test_graph_close(&test);
        assert_int_equal(account_host_bytes(&test.ledger.total), 0);
    }
    assert_true(failures > 10);
}

#define MODELS_AT_ONCE 3

/* Each step is queued before any is waited for, and is made again if it is refused. */
static void step_at_once(struct backend *backend, struct test_graph *models)
{
    struct error error;
    backend->streams.contenders = MODELS_AT_ONCE;
    for (struct test_graph *model = models; model < models + MODELS_AT_ONCE; model++) {
        timing_of(model->plan->program)->microseconds[EXTENT_WHOLE] = 50000;
        if (workspace_submit(model->workspace, model->plan, &model->buffers, &error))
            continue;
        assert_true(error.is_out_of_memory);
        assert_succeeds(workspace_submit(model->workspace, model->plan, &model->buffers, &error));
    }
    for (int i = 0; i < MODELS_AT_ONCE; i++)
        assert_succeeds(step_buffers_wait(&models[i].buffers, &error));
}

TEST(a_model_that_is_refused_a_thread_takes_its_steps_without_one)
{
    struct error error;
    struct backend *backend = cpu_open((struct cpu_options){.threads = 2}, &error);
    assert_succeeds(backend);
    backend->speedups |= 1u << FEATURE_STREAMS;
    assert_succeeds(executor_open(backend, &error));
    struct contents expected;
    int without_thread = 0;
    /* The first round has no failure, and nor has the last. */
    for (long failure = -1, made = 0; failure <= made; failure++) {
        struct test_graph models[MODELS_AT_ONCE];
        for (int i = 0; i < MODELS_AT_ONCE; i++)
            assert_succeeds(test_graph_open(&models[i], backend, &TRAINING_SPEC, &error));
        long before = allocations;
        failing_allocation = before + failure;
        step_at_once(backend, models);
        step_at_once(backend, models);
        failing_allocation = -1;
        if (failure < 0) {
            made = allocations - before;
            expected = contents_of(models[0].workspace);
        }
        for (int i = 0; i < MODELS_AT_ONCE; i++) {
            without_thread += !models[i].workspace->stream.calls;
            assert_true(same_contents(models[i].workspace, expected));
            test_graph_close(&models[i]);
            assert_int_equal(account_host_bytes(&models[i].ledger.total), 0);
        }
    }
    assert_true(without_thread >= MODELS_AT_ONCE);
    executor_close(backend);
    backend->close(backend);
}

static bool run_batch(struct test_graph *test, int32_t rows, struct error *error)
{
    struct plan *plan = workspace_take_plan(test->workspace, 2, &SHAPE(rows, 64), 1, error);
    bool ok = plan && step_buffers_fit(&test->buffers, plan->program, error);
    if (ok)
        memset(test->buffers.inputs, 0, plan->program->input_block_bytes);
    ok = ok && workspace_submit(test->workspace, plan, &test->buffers, error);
    workspace_return_plan(test->workspace, plan);
    return ok;
}

TEST(a_free_axis_asks_the_ledger_again)
{
    struct test_graph test;
    struct error error;
    struct graph_spec spec = {INPUTS({"x", SHAPE(FREE_AXIS, 64)}),
                              NODES(NODE("a", "exp", "x"), NODE("b", "exp", "a"),
                                    NODE("c", "add", "a", "b"), NODE("d", "mean", "c")),
                              NAMES("d")};
    assert_succeeds(test_graph_open(&test, *state, &TRAINING_SPEC, &error));
    assert_succeeds(workspace_add_graph(test.workspace, 2, graph_create(&spec, &error),
                                        (const uint8_t *)"", 0, &error));
    test.ledger.device_limit = MIB;
    assert_succeeds(run_batch(&test, 1000, &error));
    assert_fails(run_batch(&test, 5000, &error), ERROR_EXHAUSTED, "One step needs");
    /* Ever more shapes replace old plans, but never one that is in use. */
    uint64_t held = 0;
    for (int32_t rows = 1; rows <= 4 * MAX_PLANS; rows++) {
        assert_succeeds(run_batch(&test, rows, &error));
        assert_true(fabs(*(float *)test.buffers.outputs - (1 + M_E)) < 1e-5);
        held = rows == MAX_PLANS ? account_host_bytes(&test.ledger.total) : held;
    }
    assert_int_equal(account_host_bytes(&test.ledger.total), held);
    assert_succeeds(workspace_delete_graph(test.workspace, 1, &error));
    assert_succeeds(step_buffers_fit(&test.buffers, test.plan->program, &error) &&
                    test_graph_step(&test, &error));
    assert_fails(workspace_take_plan(test.workspace, 2, &SHAPE(4, 63), 1, &error), ERROR_INVALID,
                 "Input \"x\" takes shape (None, 64), but was given shape (4, 63)");
    test_graph_close(&test);
    assert_int_equal(account_host_bytes(&test.ledger.total), 0);
}

TEST(an_arena_that_spans_buffers_gives_the_same_result)
{
    struct backend *backend = *state;
    struct test_graph tests[2];
    struct error error;
    size_t usual = backend->memory.max_buffer_bytes;
    struct contents contents[2];
    for (int i = 0; i < 2; i++) {
        assert_succeeds(test_graph_open(&tests[i], backend, &TRAINING_SPEC, &error));
        size_t arena_bytes = tests[i].plan->program->arena_bytes;
        for (int step = 0; step < 3; step++)
            assert_succeeds(test_graph_step(&tests[i], &error));
        assert_int_equal(tests[i].workspace->arena.parts[1].buffer != NULL, i);
        contents[i] = contents_of(tests[i].workspace);
        test_graph_close(&tests[i]);
        backend->memory.max_buffer_bytes = arena_bytes - MEMORY_ALIGNMENT;
    }
    backend->memory.max_buffer_bytes = usual;
    assert_memory_equal(&contents[0], &contents[1], sizeof contents[0]);
}

TEST(bad_data_is_refused_with_its_position)
{
    struct test_graph_spec spec = {{INPUTS({"x", SHAPE(2, 3, 4)}, {"y", IDS(2, 3)}),
                                    NODES(NODE("loss", "sparse_softmax_crossentropy", "x", "y")),
                                    NAMES("loss")},
                                   NONE};
    struct test_graph test;
    struct error error;
    int32_t count;
    assert_succeeds(test_graph_open(&test, *state, &spec, &error));
    int32_t *labels = (int32_t *)test_graph_input(&test, 1, &count);
    labels[4] = 4;
    assert_fails(test_graph_step(&test, &error), ERROR_INVALID,
                 "id 4 at [1, 1], but ids run from 0 to 3");
    labels[2] = -1;
    assert_fails(test_graph_step(&test, &error), ERROR_INVALID, "id -1 at [0, 2]");
    test_graph_input(&test, 0, &count)[23] = -INFINITY;
    assert_fails(test_graph_step(&test, &error), ERROR_INVALID,
                 "\"x\" holds infinity at [1, 2, 3]");
    test_graph_input(&test, 0, &count)[6] = NAN;
    assert_fails(test_graph_step(&test, &error), ERROR_INVALID, "\"x\" holds NaN at [0, 1, 2]");
    test_graph_close(&test);
}

static int count_instructions(const struct program *program, enum instruction_kind kind)
{
    int count = 0;
    for (const struct instruction *at = program->first; at; at = at->next)
        count += at->kind == kind;
    return count;
}

static struct program *compile_microbatched(struct test_graph *test, uint32_t parts,
                                            struct error *error)
{
    return program_compile_with(
        test->workspace->graphs[0].graph, (struct shape[]){SHAPE(4, 6, 3), SHAPE(4, 5)},
        &test->workspace->variables, (struct compile_options){.splits = parts}, error);
}

TEST(a_microbatched_step_runs_forward_once_and_any_of_its_allocations_may_fail)
{
    struct test_graph test;
    struct error error;
    struct program *microbatched = NULL;
    assert_succeeds(test_graph_open(&test, *state, &TRAINING_SPEC, &error));
    for (long failures = 0; !microbatched; failures++) {
        failing_allocation = allocations + failures;
        microbatched = compile_microbatched(&test, 4, &error);
        assert_true(microbatched ? allocations <= failing_allocation
                                 : error.code == ERROR_EXHAUSTED);
    }
    failing_allocation = -1;
    assert_int_equal(count_instructions(microbatched, INSTRUCTION_RECURRENT), 1);
    assert_int_equal(count_instructions(microbatched, INSTRUCTION_RECURRENT_GRADIENT), 1);
    program_destroy(microbatched);
    test_graph_close(&test);
}

static bool (*working_execute)(struct backend *, const struct instruction *, const struct span *,
                               struct span, struct error *);
static enum instruction_kind forgotten_kind;

/* Of the instructions that totals queue, which have no values. */
static bool forgetful_execute(struct backend *backend, const struct instruction *instruction,
                              const struct span *operands, struct span scratch, struct error *error)
{
    return (instruction->kind == forgotten_kind && !instruction->operands[0]) ||
           working_execute(backend, instruction, operands, scratch, error);
}

TEST(the_self_check_switches_off_totals_that_are_wrong)
{
    static const enum instruction_kind forgotten[] = {INSTRUCTION_VIEW, INSTRUCTION_ACCUMULATE,
                                                      INSTRUCTION_ASSIGN};
    for (size_t i = 0; i < COUNT_OF(forgotten); i++) {
        struct error error;
        struct backend *backend = cpu_open((struct cpu_options){.threads = 1}, &error);
        assert_succeeds(backend);
        working_execute = backend->execute;
        forgotten_kind = forgotten[i];
        backend->execute = forgetful_execute;
        backend->speedups_wanted = 1u << FEATURE_DEVICE_METRICS;
        assert_succeeds(selftest(backend, &error));
        assert_int_equal(uses_speedup(backend, FEATURE_DEVICE_METRICS),
                         forgotten_kind == INSTRUCTION_VIEW);
        backend->close(backend);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(after_the_first_step_a_step_allocates_nothing),
        cmocka_unit_test(any_allocation_may_fail),
        cmocka_unit_test(a_model_that_is_refused_a_thread_takes_its_steps_without_one),
        cmocka_unit_test(a_free_axis_asks_the_ledger_again),
        cmocka_unit_test(an_arena_that_spans_buffers_gives_the_same_result),
        cmocka_unit_test(bad_data_is_refused_with_its_position),
        cmocka_unit_test(a_microbatched_step_runs_forward_once_and_any_of_its_allocations_may_fail),
        cmocka_unit_test(the_self_check_switches_off_totals_that_are_wrong),
    };
    return cmocka_run_group_tests(tests, open_cpu, close_backend);
}
