/* Steps on the executor's threads, on the CPU. */
#include "engine/backend/executor/executor.h"
#include "engine/runtime/step_cost.h"
#include "fixtures.h"

#include <semaphore.h>
#include <unistd.h>

#define CORES 3
#define MODELS 5
#define STEPS 6

/* Wide enough for its products and its time loop to be shared out. */
#define WIDE_SPEC                                                                                  \
    ((struct test_graph_spec){                                                                     \
        {INPUTS({"x", SHAPE(24, 8, 40)}, {"kernel", SHAPE(40, 256)},                               \
                {"recurrent", SHAPE(64, 256)}),                                                    \
         NODES(VARIABLE("bias"), NODE("lstm", "lstm", "x", "kernel", "recurrent", "bias"),         \
               NODE("squares", "square", "lstm"), NODE("loss", "sum", "squares"),                  \
               NODE("d", "gradient", "loss", "bias", "recurrent"),                                 \
               NODE("next", "subtract", "bias", "d"), NODE("keep", "assign", "bias", "next")),     \
         NAMES("loss", "d:1")},                                                                    \
        INPUTS({"bias", SHAPE(256)})})

static struct error error;
static sem_t has_begun, may_end;

static int open_backend(void **state)
{
    struct backend *backend = *state = cpu_open((struct cpu_options){.threads = CORES}, &error);
    assert_succeeds(backend);
    backend->speedups |= 1u << FEATURE_STREAMS;
    assert_succeeds(executor_open(backend, &error));
    sem_init(&has_begun, 0, 0);
    sem_init(&may_end, 0, 0);
    return 0;
}

static int close_with_executor(void **state)
{
    executor_close(*state);
    return close_backend(state);
}

static void open_model(struct test_graph *model, struct backend *backend)
{
    assert_succeeds(test_graph_open(model, backend, &TRAINING_SPEC, &error));
}

static void close_model(struct test_graph *model)
{
    test_graph_close(model);
    assert_int_equal(account_host_bytes(&model->ledger.total), 0);
}

/* As a step that is thought to take so long, among so many workspaces with work. */
static void submit(struct test_graph *model, uint64_t microseconds, int contenders)
{
    struct backend *backend = model->workspace->backend;
    timing_of(model->plan->program)->microseconds[EXTENT_WHOLE] = microseconds;
    backend->streams.contenders = contenders;
    assert_succeeds(workspace_submit(model->workspace, model->plan, &model->buffers, &error));
    backend->streams.contenders = 0;
}

/* Unlike a wait, it never runs the step itself. */
static void await_thread(struct test_graph *model)
{
    struct executor *executor = model->workspace->backend->streams.executor;
    for (executor_attend(executor); !step_buffers_poll(&model->buffers); executor_attend(executor))
        usleep(100);
}

static void await(struct test_graph *model)
{
    assert_succeeds(step_buffers_wait(&model->buffers, &error));
}

static bool linger(struct backend *copy, const void *arguments, struct error *failure)
{
    (void)copy, (void)failure, (void)arguments;
    sem_post(&has_begun);
    sem_wait(&may_end);
    return true;
}

/* Puts a call before the model's next step. */
static void put_first(struct test_graph *model, deferred_call *call)
{
    submit(model, 100, 2);
    await(model);
    device_stream_select(&model->workspace->stream);
    executor_defer(model->workspace->backend->streams.executor, call, NULL, 0);
}

static struct contents trained_alone(struct backend *backend, const struct test_graph_spec *spec,
                                     int steps)
{
    struct test_graph model;
    assert_succeeds(test_graph_open(&model, backend, spec, &error));
    for (int step = 0; step < steps; step++)
        assert_succeeds(test_graph_step(&model, &error));
    struct contents contents = contents_of(model.workspace);
    close_model(&model);
    return contents;
}

/* The cores are divided anew at each step, and some steps stay on this thread. */
TEST(models_at_once_get_the_bits_that_one_gets_alone)
{
    struct backend *backend = *state;
    const struct test_graph_spec specs[] = {TRAINING_SPEC, WIDE_SPEC};
    struct test_graph models[MODELS];
    for (int i = 0; i < MODELS; i++)
        assert_succeeds(test_graph_open(&models[i], backend, &specs[i > 0], &error));
    for (int step = 0; step < STEPS; step++) {
        backend->threads.divide_cores(backend, 1 + step % CORES, step % 2);
        for (int i = 0; i < MODELS; i++)
            submit(&models[i], 100, i == step ? 1 : MODELS);
        for (int i = 0; i < MODELS; i++) {
            if (i == 2)
                executor_help(backend->streams.executor);
            if (i % 2)
                await_thread(&models[i]);
            await(&models[i]);
        }
    }
    assert_int_equal(backend->counts.uses[FEATURE_STREAMS], MODELS * (STEPS - 1));
    backend->threads.divide_cores(backend, 1, 1);
    for (int i = 0; i < MODELS; i++) {
        assert_true(
            same_contents(models[i].workspace, trained_alone(backend, &specs[i > 0], STEPS)));
        close_model(&models[i]);
    }
}

TEST(a_lone_model_gets_a_thread_only_for_a_long_step)
{
    struct test_graph model;
    open_model(&model, *state);
    submit(&model, 5000, 1);
    assert_null(model.workspace->stream.calls);
    assert_true(step_buffers_poll(&model.buffers));
    submit(&model, 50000, 1);
    assert_non_null(model.workspace->stream.calls);
    await_thread(&model);
    assert_true(call_queue_take_microseconds(model.workspace->stream.calls) > 0);
    close_model(&model);
}

TEST(a_step_ends_while_long_ones_have_every_core)
{
    struct test_graph slow[CORES], quick;
    open_model(&quick, *state);
    for (int i = 0; i < CORES; i++) {
        open_model(&slow[i], *state);
        put_first(&slow[i], linger);
        submit(&slow[i], 50000, 1);
        sem_wait(&has_begun);
    }
    submit(&quick, 100, 1 + CORES);
    await_thread(&quick);
    close_model(&quick);
    for (int i = 0; i < CORES; i++)
        assert_false(step_buffers_poll(&slow[i].buffers));
    for (int i = 0; i < CORES; i++)
        sem_post(&may_end);
    for (int i = 0; i < CORES; i++)
        close_model(&slow[i]);
}

TEST(a_thread_is_on_the_ledger_and_is_taken_only_if_there_is_room)
{
    uint64_t bytes = call_queue_charge(*state).host_bytes;
    struct contents expected = trained_alone(*state, &TRAINING_SPEC, 2);
    for (uint64_t is_short = 0; is_short < 2; is_short++) {
        struct test_graph model;
        open_model(&model, *state);
        assert_succeeds(test_graph_step(&model, &error));
        uint64_t before = account_host_bytes(&model.ledger.total);
        model.ledger.host_limit = before + bytes - is_short;
        submit(&model, 50000, 1);
        assert_int_equal(account_host_bytes(&model.ledger.total) - before, is_short ? 0 : bytes);
        assert_int_equal(device_stream_evict(&model.workspace->stream), !is_short);
        assert_int_equal(account_host_bytes(&model.ledger.total), before);
        assert_true(same_contents(model.workspace, expected));
        close_model(&model);
    }
}

static bool refuse(struct backend *copy, const void *arguments, struct error *failure)
{
    (void)copy, (void)arguments;
    return FAIL(failure, ERROR_EXHAUSTED, NULL, "Refused");
}

TEST(a_failure_on_a_thread_stops_the_steps_behind_it_and_no_later_ones)
{
    struct test_graph model;
    open_model(&model, *state);
    put_first(&model, refuse);
    submit(&model, 100, 2);
    await_thread(&model);
    assert_false(step_buffers_wait(&model.buffers, &error));
    assert_string_equal(error.statement, "Refused");
    submit(&model, 100, 2);
    await(&model);
    assert_true(same_contents(model.workspace, trained_alone(*state, &TRAINING_SPEC, 2)));
    close_model(&model);
}

struct numbered {
    int *count, number;
    char filling[200];
};

static bool count_in_order(struct backend *copy, const void *arguments, struct error *failure)
{
    (void)copy;
    const struct numbered *call = arguments;
    return (*call->count)++ == call->number || FAIL(failure, ERROR_INTERNAL, NULL, "Out of order");
}

TEST(more_calls_than_a_queue_holds_are_made_in_order)
{
    struct backend *backend = *state;
    struct test_graph model;
    int count = 0;
    open_model(&model, backend);
    submit(&model, 100, 2);
    for (int i = 0; i < 5000; i++)
        executor_defer(backend->streams.executor, count_in_order,
                       &(struct numbered){&count, .number = i},
                       offsetof(struct numbered, filling) + (size_t)i % 200);
    assert_succeeds(backend->wait(backend, NULL, &error));
    assert_int_equal(count, 5000);
    close_model(&model);
}

#define WITH_EXECUTOR(test) cmocka_unit_test_setup_teardown(test, open_backend, close_with_executor)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_EXECUTOR(models_at_once_get_the_bits_that_one_gets_alone),
        WITH_EXECUTOR(a_lone_model_gets_a_thread_only_for_a_long_step),
        WITH_EXECUTOR(a_step_ends_while_long_ones_have_every_core),
        WITH_EXECUTOR(a_thread_is_on_the_ledger_and_is_taken_only_if_there_is_room),
        WITH_EXECUTOR(a_failure_on_a_thread_stops_the_steps_behind_it_and_no_later_ones),
        WITH_EXECUTOR(more_calls_than_a_queue_holds_are_made_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
