/* Failures ordered through the environment. */
#include <cudnn.h>

#include "test/fixture.h"

TEST(the_nth_call_fails_once)
{
    CUdeviceptr buffer;
    OK(setenv("RECURD_FAKE_CUDA_FAULT", "cuMemAlloc:2:2", 1));
    OK(cuInit(0));
    device_floats(NULL, 1);
    OK(cuInit(0));
    assert_int_equal(cuMemAlloc(&buffer, 4), CUDA_ERROR_OUT_OF_MEMORY);
    device_floats(NULL, 1);
    assert_int_equal(fake_cuda_injected_faults(), 1);
}

TEST(faults_can_last_and_be_listed)
{
    set_variable("RECURD_FAKE_CUDA_FAULT", "cuInit:1+:100,*:3:999");
    assert_int_equal(cuInit(0), CUDA_ERROR_NO_DEVICE);
    assert_int_equal(cuInit(0), CUDA_ERROR_NO_DEVICE);
    assert_int_equal(cuCtxSynchronize(), CUDA_ERROR_UNKNOWN);
    OK(cuCtxSynchronize());
}

TEST(a_sticky_fault_reaches_every_library)
{
    CUdeviceptr buffer;
    cudnnHandle_t dnn;
    OK(cuMemAlloc(&buffer, 4));
    poke(buffer, 0, 1);
    set_variable("RECURD_FAKE_CUDA_FAULT", "cuStreamSynchronize:1:719");
    assert_int_equal(cuStreamSynchronize(stream), CUDA_ERROR_LAUNCH_FAILED);
    assert_int_equal(cuStreamSynchronize(stream), CUDA_ERROR_LAUNCH_FAILED);
    assert_int_equal(cudnnCreate(&dnn), CUDNN_STATUS_EXECUTION_FAILED);
    assert_int_equal(cuMemFree(buffer), CUDA_ERROR_LAUNCH_FAILED);
}

TEST(memory_runs_out)
{
    CUdeviceptr buffer;
    size_t available, total;
    set_variable("RECURD_FAKE_CUDA_MEMORY", "1000");
    device_floats(NULL, 200);
    OK(cuMemGetInfo(&available, &total));
    assert_int_equal(available, 200);
    assert_int_equal(cuMemAlloc(&buffer, 201), CUDA_ERROR_OUT_OF_MEMORY);
}

TEST(a_mistyped_setting_is_reported)
{
    set_variable("RECURD_FAKE_CUDA_FAULT", "cuMemAlloc:2");
    assert_violation("RECURD_FAKE_CUDA_FAULT");
    unsetenv("RECURD_FAKE_CUDA_FAULT");
    set_variable("RECURD_FAKE_CUDA_MEMORY", "4G");
    assert_violation("RECURD_FAKE_CUDA_MEMORY");
}

int run_fault_tests(void)
{
    const struct CMUnitTest faults[] = {
        CASE(the_nth_call_fails_once),
        CASE(faults_can_last_and_be_listed),
        CASE(a_sticky_fault_reaches_every_library),
        CASE(memory_runs_out),
        CASE(a_mistyped_setting_is_reported),
    };
    return cmocka_run_group_tests(faults, NULL, NULL);
}
