/* Work is done only when something waits for it. */
#include "engine/backend/kernels/abi.h"
#include "test/fixture.h"

static CUstream copier;
static CUevent event;

static int open_two_streams(void **state)
{
    open_device(state);
    OK(cuStreamCreate(&copier, CU_STREAM_NON_BLOCKING));
    OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    return 0;
}

static int close_two_streams(void **state)
{
    OK(cuEventDestroy(event));
    OK(cuStreamDestroy(copier));
    return close_device(state);
}

static float *pinned_value(float value)
{
    float *pinned = pinned_floats(1);
    *pinned = value;
    return pinned;
}

TEST(a_pinned_result_is_poison_until_waited_for)
{
    float *result = pinned_value(0);
    OK(cuMemcpyDtoHAsync(result, device_floats((float[]){7}, 1), 4, stream));
    OK(cuStreamSynchronize(copier));
    OK(cuEventSynchronize(event));
    assert_true(isnan(*result));
    OK(cuStreamSynchronize(stream));
    assert_near(*result, 7, 0);
}

TEST(an_event_covers_only_what_came_before_it)
{
    float *results = pinned_floats(3);
    CUdeviceptr seven = device_floats((float[]){7}, 1);
    OK(cuMemcpyDtoHAsync(results, seven, 4, stream));
    OK(cuMemcpyDtoHAsync(results + 2, seven, 4, stream));
    OK(cuEventRecord(event, stream));
    OK(cuMemcpyDtoHAsync(results + 1, seven, 4, stream));
    OK(cuMemcpyDtoHAsync(results + 2, seven, 4, stream));
    assert_int_equal(cuEventQuery(event), CUDA_ERROR_NOT_READY);
    OK(cuEventQuery(event));
    assert_near(results[0], 7, 0);
    assert_true(isnan(results[1]) && isnan(results[2]));
}

TEST(a_pinned_source_must_be_left_alone)
{
    float *source = pinned_value(1);
    CUdeviceptr buffer = device_floats(NULL, 1);
    upload(buffer, source, 1);
    *source = 2;
    assert_near(peek(buffer, 0), 2, 0);
    assert_violation("pinned source changed");
}

TEST(a_stream_may_pass_data_through_pinned_memory)
{
    float *relay = pinned_value(1);
    CUdeviceptr first = device_floats(NULL, 1), second = device_floats(NULL, 1);
    upload(first, relay, 1);
    OK(cuMemcpyDtoHAsync(relay, device_floats((float[]){2}, 1), 4, stream));
    upload(second, relay, 1);
    assert_near(peek(first, 0), 1, 0);
    assert_near(peek(second, 0), 2, 0);
}

TEST(pageable_memory_is_free_on_return)
{
    float value = 1;
    CUdeviceptr buffer = device_floats(&value, 1);
    value = 2;
    OK(cuMemcpyDtoHAsync(&value, buffer, 4, stream));
    assert_near(value, 1, 0);
}

TEST(streams_are_ordered_only_by_a_wait)
{
    CUdeviceptr buffer = device_floats(NULL, 1);
    OK(cuMemcpyHtoDAsync(buffer, pinned_value(5), 4, copier));
    OK(cuEventRecord(event, copier));
    assert_true(isnan(peek(buffer, 0)));
    assert_violation("races");
    OK(cuStreamWaitEvent(stream, event, 0));
    assert_near(peek(buffer, 0), 5, 0);
}

TEST(an_upload_overtakes_work_it_does_not_wait_for)
{
    float *seen = pinned_floats(1);
    CUdeviceptr slot = device_floats((float[]){1}, 1);
    OK(cuStreamSynchronize(stream));
    OK(cuMemcpyDtoHAsync(seen, slot, 4, stream));
    assert_refused(cuMemcpyHtoDAsync(slot, pinned_value(2), 4, copier), CUDA_SUCCESS, "races");
    OK(cuCtxSynchronize());
    assert_near(*seen, 2, 0);
}

TEST(the_default_stream_orders_only_blocking_streams)
{
    CUstream blocking;
    CUdeviceptr buffer = device_floats(NULL, 1);
    float value = 0;
    OK(cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
    OK(launch_fill(NULL, buffer, 0, 1, GROUP_THREADS));
    assert_true(isnan(peek(buffer, 0)));
    OK(cuMemcpyDtoHAsync(&value, buffer, 4, blocking));
    assert_near(value, 1, 0);
    OK(cuStreamDestroy(blocking));
    assert_refused(cuStreamSynchronize(blocking), CUDA_ERROR_INVALID_HANDLE, "not a live stream");
}

TEST(freeing_waits_only_for_its_own_users)
{
    float *results = pinned_floats(2);
    CUdeviceptr doomed;
    OK(cuMemAlloc(&doomed, 4));
    poke(doomed, 0, 3);
    OK(cuMemcpyDtoHAsync(results, doomed, 4, stream));
    OK(cuMemcpyDtoHAsync(results + 1, device_floats((float[]){4}, 1), 4, stream));
    OK(cuMemFree(doomed));
    assert_near(results[0], 3, 0);
    assert_true(isnan(results[1]));
}

TEST(overlapped_uploads_are_counted)
{
    float *source = pinned_value(1);
    CUdeviceptr slot = device_floats(NULL, 1);
    OK(launch_fill(stream, device_floats(NULL, 1), 0, 1, GROUP_THREADS));
    OK(cuMemcpyHtoDAsync(slot, source, 4, copier));
    assert_int_equal(fake_cuda_overlapped_copies(), 1);
    OK(cuMemcpyHtoDAsync(slot, (float[]){1}, 4, copier));
    OK(cuEventRecord(event, stream));
    OK(cuStreamWaitEvent(copier, event, 0));
    OK(cuMemcpyHtoDAsync(slot, source, 4, copier));
    assert_int_equal(fake_cuda_overlapped_copies(), 1);
}

#define TWO_STREAMS(name) cmocka_unit_test_setup_teardown(name, open_two_streams, close_two_streams)

int run_ordering_tests(void)
{
    const struct CMUnitTest ordering[] = {
        TWO_STREAMS(a_pinned_result_is_poison_until_waited_for),
        TWO_STREAMS(an_event_covers_only_what_came_before_it),
        CASE(a_pinned_source_must_be_left_alone),
        CASE(a_stream_may_pass_data_through_pinned_memory),
        CASE(pageable_memory_is_free_on_return),
        TWO_STREAMS(streams_are_ordered_only_by_a_wait),
        TWO_STREAMS(an_upload_overtakes_work_it_does_not_wait_for),
        CASE(the_default_stream_orders_only_blocking_streams),
        CASE(freeing_waits_only_for_its_own_users),
        TWO_STREAMS(overlapped_uploads_are_counted),
    };
    return cmocka_run_group_tests(ordering, NULL, NULL);
}
