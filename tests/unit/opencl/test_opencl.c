/* What is particular to the OpenCL back end. Faults are planted in its table of functions. */
#include "engine/backend/opencl/backend.h"
#include "engine/backend/opencl/cache.h"
#include "engine/backend/opencl/program.h"
#include "engine/backend/selection/selection.h"
#include "engine/backend/selftest/selftest.h"
#include "fixtures.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static struct ledger ledger = {.host_limit = UINT64_MAX};
static struct local_budget budget;
static struct opencl *cl;
static struct opencl_api honest;

/* What has passed through the table. */
static struct spied {
    int calls, failing_call;
    cl_int status;
    int buffers, events;
    uint64_t launches, launches_awaited, most_unfinished;
    cl_event last_marker;
    uint64_t launches_at_marker;
} spied;

static bool fails(void)
{
    return ++spied.calls == spied.failing_call;
}

static cl_mem create_buffer(cl_context context, cl_mem_flags flags, size_t bytes, void *host,
                            cl_int *status)
{
    assert_true(bytes <= cl->backend.memory.max_buffer_bytes);
    if (fails()) {
        *status = spied.status;
        return NULL;
    }
    spied.buffers++;
    return honest.clCreateBuffer(context, flags, bytes, host, status);
}

static cl_int release_buffer(cl_mem buffer)
{
    spied.buffers--;
    return honest.clReleaseMemObject(buffer);
}

static cl_int fill(cl_command_queue queue, cl_mem buffer, const void *pattern, size_t pattern_bytes,
                   size_t offset, size_t bytes, cl_uint count, const cl_event *list,
                   cl_event *event)
{
    if (fails())
        return spied.status;
    spied.events += event != NULL;
    return honest.clEnqueueFillBuffer(queue, buffer, pattern, pattern_bytes, offset, bytes, count,
                                      list, event);
}

static cl_int write_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t offset,
                           size_t bytes, const void *from, cl_uint count, const cl_event *list,
                           cl_event *event)
{
    return fails() ? spied.status
                   : honest.clEnqueueWriteBuffer(queue, buffer, blocks, offset, bytes, from, count,
                                                 list, event);
}

static cl_int read_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t offset,
                          size_t bytes, void *to, cl_uint count, const cl_event *list,
                          cl_event *event)
{
    return fails() ? spied.status
                   : honest.clEnqueueReadBuffer(queue, buffer, blocks, offset, bytes, to, count,
                                                list, event);
}

static cl_int launch(cl_command_queue queue, cl_kernel kernel, cl_uint rank, const size_t *offset,
                     const size_t *all, const size_t *threads, cl_uint count, const cl_event *list,
                     cl_event *event)
{
    if (fails())
        return spied.status;
    spied.launches++;
    spied.most_unfinished = GREATER(spied.most_unfinished, spied.launches - spied.launches_awaited);
    return honest.clEnqueueNDRangeKernel(queue, kernel, rank, offset, all, threads, count, list,
                                         event);
}

static cl_int mark(cl_command_queue queue, cl_uint count, const cl_event *list, cl_event *event)
{
    if (fails())
        return spied.status;
    cl_int status = honest.clEnqueueMarkerWithWaitList(queue, count, list, event);
    spied.events++;
    spied.last_marker = *event;
    spied.launches_at_marker = spied.launches;
    return status;
}

static cl_int wait_for_events(cl_uint count, const cl_event *events)
{
    if (events[0] == spied.last_marker)
        spied.launches_awaited = spied.launches_at_marker;
    return fails() ? spied.status : honest.clWaitForEvents(count, events);
}

static cl_int release_event(cl_event event)
{
    spied.events--;
    return honest.clReleaseEvent(event);
}

static cl_int retain_event(cl_event event)
{
    spied.events++;
    return honest.clRetainEvent(event);
}

static void forget_shared_mark(void)
{
    if (cl->shared_mark)
        release_event(cl->shared_mark);
    cl->shared_mark = NULL;
}

static int open_opencl(void **state)
{
    struct error error;
    budget = local_budget(&ledger);
    struct gpu_options options = {.budget = &budget.budget, .speedups = DEFAULT_SPEEDUPS};
    *state = cl = (struct opencl *)opencl_open(options, &error);
    assert_succeeds(cl && selftest(&cl->backend, &error));
    honest = cl->api;
    cl->api.clCreateBuffer = create_buffer;
    cl->api.clReleaseMemObject = release_buffer;
    cl->api.clEnqueueFillBuffer = fill;
    cl->api.clEnqueueWriteBuffer = write_buffer;
    cl->api.clEnqueueReadBuffer = read_buffer;
    cl->api.clEnqueueNDRangeKernel = launch;
    cl->api.clEnqueueMarkerWithWaitList = mark;
    cl->api.clWaitForEvents = wait_for_events;
    cl->api.clRetainEvent = retain_event;
    cl->api.clReleaseEvent = release_event;
    return 0;
}

static void start_spying(int failing_call, cl_int status)
{
    if (cl->end_of_last_run)
        honest.clReleaseEvent(cl->end_of_last_run);
    cl->end_of_last_run = NULL;
    cl->commands = cl->spare.commands = cl->commands_before_mark = 0;
    forget_shared_mark();
    cl->fault.code = ERROR_NONE;
    spied = (struct spied){.failing_call = failing_call, .status = status};
}

TEST(the_self_check_has_run_every_kernel_but_those_for_cuda)
{
    for (int kernel = 0; kernel < OPENCL_KERNEL_COUNT; kernel++)
        if ((cl->launches[kernel] == 0) != (kernel == KERNEL_recurrent_weights))
            FAIL_TEST("%s was not launched", opencl_kernel_names[kernel]);
    assert_int_equal(cl->backend.speedups, 1u << FEATURE_FUSED_OPTIMIZER |
                                               1u << FEATURE_DEVICE_METRICS |
                                               1u << FEATURE_STREAMS);
}

/* With a status that passes, and with one that must stick, so that the worker is replaced. */
TEST(any_call_may_fail)
{
    for (int sticks = 0; sticks < 2; sticks++) {
        int call = 0;
        do {
            start_spying(++call,
                         sticks ? CL_INVALID_COMMAND_QUEUE : CL_MEM_OBJECT_ALLOCATION_FAILURE);
            struct test_graph test;
            struct error error, later;
            bool ok = test_graph_open(&test, *state, &TRAINING_SPEC, &error) &&
                      test_graph_step(&test, &error);
            assert_int_equal(ok, spied.calls < call);
            assert_true(ok || error.hint[0]);
            assert_true(ok || error.code == ERROR_INTERNAL ||
                        (!sticks && error.code == ERROR_EXHAUSTED));
            if (!ok)
                assert_int_equal(cl->backend.wait(*state, NULL, &later),
                                 error.code == ERROR_EXHAUSTED);
            test_graph_close(&test);
            assert_int_equal(account_host_bytes(&test.ledger.total), 0);
            assert_int_equal(spied.buffers, 0);
            forget_shared_mark();
            assert_int_equal(spied.events, 0);
        } while (spied.calls >= call);
        assert_true(call > 50);
    }
    start_spying(0, CL_SUCCESS);
}

static uint64_t launches_for_a_layer(int32_t batch, int32_t steps)
{
    struct test_graph_spec spec = {
        {INPUTS({"x", SHAPE(batch, steps, 1)}, {"kernel", SHAPE(1, 4)}, {"recurrent", SHAPE(1, 4)}),
         NODES(NODE("lstm", "lstm", "x", "kernel", "recurrent")), NAMES("lstm:1")},
        NONE};
    struct test_graph test;
    struct error error;
    start_spying(0, CL_SUCCESS);
    assert_succeeds(test_graph_open(&test, &cl->backend, &spec, &error) &&
                    test_graph_step(&test, &error));
    test_graph_close(&test);
    return spied.launches;
}

TEST(a_small_layers_time_loop_is_one_launch)
{
    assert_int_equal(launches_for_a_layer(2, 3), launches_for_a_layer(2, 100));
}

TEST(a_long_step_does_not_pile_up_in_the_driver)
{
    assert_true(launches_for_a_layer(257, 1000) > 2000);
    assert_true(spied.most_unfinished <= 2 * (uint64_t)COMMANDS_IN_A_RUN);
}

TEST(small_buffers_force_microbatches_and_change_no_result)
{
    struct test_graph_spec spec = {
        {INPUTS({"x", SHAPE(16, 20, 2)}, {"step", COUNTER}),
         NODES({"kernel", "random_normal", NAMES("step"),
                WITH(NUMBER_ATTRIBUTE("seed", 2), INTEGERS_ATTRIBUTE("shape", 2, 32))},
               {"recurrent", "random_normal", NAMES("step"),
                WITH(NUMBER_ATTRIBUTE("seed", 8), INTEGERS_ATTRIBUTE("shape", 8, 32))},
               NODE("lstm", "lstm", "x", "kernel", "recurrent")),
         NAMES("lstm:1")},
        NONE};
    struct test_graph whole, microbatched;
    struct error error;
    size_t usual = cl->backend.memory.max_buffer_bytes;
    assert_succeeds(test_graph_open(&whole, *state, &spec, &error) &&
                    test_graph_step(&whole, &error));
    cl->backend.memory.max_buffer_bytes = 20 * KIB;
    assert_succeeds(test_graph_open(&microbatched, *state, &spec, &error) &&
                    test_graph_step(&microbatched, &error));
    assert_int_equal(whole.plan->program->microbatches, 1);
    assert_int_equal(microbatched.plan->program->microbatches, 4);
    assert_true(test_graph_difference(&microbatched, &whole) < 1e-6);
    test_graph_close(&microbatched);
    cl->backend.memory.max_buffer_bytes = usual;
    test_graph_close(&whole);
}

TEST(a_reservation_is_whole_and_wiped_although_it_takes_several_buffers)
{
    struct device_memory *memory = &cl->backend.memory;
    size_t usual = memory->max_buffer_bytes;
    struct error error;
    struct span spans[4];
    uint32_t words[2] = {1, 2};
    start_spying(0, CL_SUCCESS);
    memory->max_buffer_bytes = 4 * KIB;
    assert_succeeds(growth_start(memory, GROWTH_RESERVE, 11 * KIB, &error));
    assert_int_equal(spied.buffers, 3);
    for (int i = 0; i < 4; i++) {
        assert_succeeds(growth_take(memory, i < 3 ? 3 * KIB : KIB, &spans[i], &error));
        assert_int_equal(spans[i].offset, i < 3 ? 0 : 3 * KIB);
    }
    assert_int_equal(spied.buffers, 3);
    assert_true(spans[0].buffer != spans[1].buffer && spans[1].buffer != spans[2].buffer);
    assert_ptr_equal(spans[3].buffer, spans[0].buffer);
    struct span old = spans[1];
    assert_succeeds(cl->backend.upload(*state, old, words, sizeof words, &error));
    growth_give_back(memory, old, 3 * KIB);
    assert_succeeds(growth_take(memory, 3 * KIB, &spans[1], &error) &&
                    cl->backend.download(*state, words, spans[1], sizeof words, &error) &&
                    cl->backend.wait(*state, NULL, &error));
    assert_ptr_equal(spans[1].buffer, old.buffer);
    assert_int_equal(words[0] | words[1], 0);
    for (int i = 0; i < 4; i++)
        growth_give_back(memory, spans[i], i < 3 ? 3 * KIB : KIB);
    growth_stop(memory);
    assert_int_equal(spied.buffers, 0);
    memory->max_buffer_bytes = usual;
}

TEST(memory_that_is_the_hosts_is_charged_to_both_and_foreseen)
{
    bool usual = cl->backend.memory.shares_host_memory;
    uint64_t on_host[2], on_device = 0;
    for (int shares = 0; shares < 2; shares++) {
        struct test_graph test;
        struct error error;
        cl->backend.memory.shares_host_memory = shares;
        assert_succeeds(test_graph_open(&test, *state, &TRAINING_SPEC, &error) &&
                        test_graph_step(&test, &error));
        on_host[shares] = account_host_bytes(&test.ledger.total);
        on_device = account_device_bytes(&test.ledger.total);
        struct account foreseen =
            workspace_footprint(test.workspace, test.plan->program, (struct step_request){0});
        assert_int_equal(foreseen.host_bytes[USE_STAGING],
                         MAX_STEPS_IN_FLIGHT * test.ledger.total.host_bytes[USE_STAGING]);
        test_graph_close(&test);
    }
    assert_int_equal(on_host[1] - on_host[0], on_device);
    cl->backend.memory.shares_host_memory = usual;
}

static bool is_cached(const char *version, const char *source)
{
    struct cache_entry entry;
    size_t bytes;
    cache_locate(&entry, "model", version, source);
    unsigned char *contents = cache_read(&entry, &bytes);
    bool found = contents != NULL;
    assert_true(!found || (bytes == 6 && memcmp(contents, "binary", bytes) == 0));
    free(contents);
    return found;
}

TEST(the_cache_returns_only_what_is_current_whole_and_private)
{
    char home[] = "/tmp/recurd-cache-XXXXXX";
    assert_non_null(mkdtemp(home));
    setenv("CACHE_DIRECTORY", home, true);
    struct cache_entry entry;
    cache_locate(&entry, "model", "1", "source");
    assert_false(is_cached("1", "source"));
    assert_true(cache_write(&entry, (const unsigned char *)"binary", 6));
    assert_true(is_cached("1", "source"));
    assert_false(is_cached("2", "source") || is_cached("1", "sourcE"));
    chmod(entry.path, 0620);
    assert_false(is_cached("1", "source"));
    chmod(entry.path, 0600);
    struct stat facts;
    assert_int_equal(stat(entry.path, &facts), 0);
    for (off_t bytes = facts.st_size + 1; bytes >= 0; bytes--) {
        assert_int_equal(truncate(entry.path, bytes), 0);
        assert_int_equal(is_cached("1", "source"), bytes == facts.st_size);
    }
    unlink(entry.path);
    *strrchr(entry.path, '/') = '\0';
    assert_int_equal(rmdir(entry.path) + rmdir(home), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_self_check_has_run_every_kernel_but_those_for_cuda),
        cmocka_unit_test(any_call_may_fail),
        cmocka_unit_test(a_small_layers_time_loop_is_one_launch),
        cmocka_unit_test(a_long_step_does_not_pile_up_in_the_driver),
        cmocka_unit_test(small_buffers_force_microbatches_and_change_no_result),
        cmocka_unit_test(a_reservation_is_whole_and_wiped_although_it_takes_several_buffers),
        cmocka_unit_test(memory_that_is_the_hosts_is_charged_to_both_and_foreseen),
        cmocka_unit_test(the_cache_returns_only_what_is_current_whole_and_private),
    };
    int failures = cmocka_run_group_tests(tests, open_opencl, close_backend);
    return failures + (account_host_bytes(&ledger.total) != 0);
}
