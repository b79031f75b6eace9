/* The device, its memory, contexts and launches. */
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engine/backend/kernels/abi.h"
#include "test/fixture.h"

TEST(device_says_what_it_is)
{
    char name[64];
    const char *error;
    int major;
    size_t available, total;
    OK(cuDeviceGetName(name, sizeof name, 0));
    assert_non_null(strstr(name, "fake CUDA"));
    OK(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0));
    assert_int_equal(major, 8);
    OK(cuMemGetInfo(&available, &total));
    assert_int_equal(total, (size_t)4 << 30);
    OK(cuGetErrorName(CUDA_ERROR_OUT_OF_MEMORY, &error));
    assert_string_equal(error, "CUDA_ERROR_OUT_OF_MEMORY");
    assert_int_equal(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_WARP_SIZE, 0),
                     CUDA_ERROR_NOT_SUPPORTED);
}

TEST(host_faults_on_a_device_address)
{
    const volatile float *address = as_pointer(device_floats(NULL, 1));
    pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        signal(SIGSEGV, SIG_DFL);
        signal(SIGBUS, SIG_DFL);
        _exit(*address > 0);
    }
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    /* On x86, which signal it is depends on the register that held the address. */
    assert_true(WIFSIGNALED(status));
    assert_true(WTERMSIG(status) == SIGSEGV || WTERMSIG(status) == SIGBUS);
}

TEST(fresh_memory_is_poisoned)
{
    const size_t count = (size_t)1 << 26;
    CUdeviceptr large = device_floats(NULL, count);
    poke(large, 0, 1);
    assert_true(isnan(peek(large, count / 2)) && isnan(peek(large, count - 1)));
    assert_true(isnan(pinned_floats(3)[2]));
}

TEST(copies_check_both_ends)
{
    const CUresult invalid = CUDA_ERROR_INVALID_VALUE;
    float host[5] = {0}, *pinned = pinned_floats(2);
    CUdeviceptr buffer = device_floats(NULL, 4), freed;
    OK(cuMemAlloc(&freed, 16));
    OK(cuMemFree(freed));
    assert_refused(cuMemcpyHtoDAsync(buffer, host, 20, stream), invalid, "overruns");
    assert_refused(cuMemcpyDtoHAsync(pinned, buffer, 12, stream), invalid, "pinned allocation");
    assert_refused(cuMemcpyHtoDAsync(freed, host, 4, stream), invalid, "freed");
    assert_refused(cuMemcpyDtoHAsync(host, (uintptr_t)pinned, 4, stream), invalid, "not a device");
    assert_refused(cuMemcpyHtoDAsync(buffer, as_pointer(buffer), 4, stream), invalid, "not a host");
    assert_refused(cuMemsetD32Async(buffer + 2, 0, 1, stream), invalid, "aligned");
    assert_refused(cuMemsetD32Async(buffer, 0, 5, stream), invalid, "overruns");
    assert_refused(cuMemFree(freed), invalid, "not a live");
    assert_refused(cuMemFree(buffer + 4), invalid, "not a live");
}

TEST(writing_past_pinned_memory_is_noticed)
{
    void *pinned;
    OK(cuMemHostAlloc(&pinned, 10, 0));
    memset(pinned, 0, 11);
    assert_refused(cuMemFreeHost(pinned), CUDA_SUCCESS, "just outside");
}

static void *synchronise(void *result)
{
    *(CUresult *)result = cuCtxSynchronize();
    return NULL;
}

TEST(each_thread_needs_the_context)
{
    pthread_t thread;
    CUresult result = CUDA_SUCCESS;
    OK(pthread_create(&thread, NULL, synchronise, &result));
    OK(pthread_join(thread, NULL));
    assert_refused(result, CUDA_ERROR_INVALID_CONTEXT, "no context");
}

TEST(a_leak_outlives_its_context)
{
    CUdeviceptr leaked;
    fake_cuda_reset();
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    OK(cuMemAlloc(&leaked, 4));
    OK(cuDevicePrimaryCtxRelease(0));
    assert_int_equal(fake_cuda_live_objects(), 1);
    assert_refused(cuCtxSynchronize(), CUDA_ERROR_CONTEXT_IS_DESTROYED, "released");
    recover();
    assert_int_equal(fake_cuda_live_objects(), 0);
}

TEST(modules_are_checked)
{
    const uint32_t fatbin[] = {0xba55ed50};
    CUmodule module;
    CUfunction function;
    assert_refused(cuModuleLoadData(&module, "not a fatbin"), CUDA_ERROR_INVALID_IMAGE, "fatbin");
    OK(cuModuleLoadData(&module, fatbin));
    assert_refused(cuModuleGetFunction(&function, module, "fill"), CUDA_ERROR_NOT_FOUND, "fill");
    OK(cuModuleGetFunction(&function, module, "recurd_optimize"));
    OK(cuModuleUnload(module));
    assert_refused(cuLaunchKernel(function, 1, 1, 1, GROUP_THREADS, 1, 1, 0, stream, NULL, NULL),
                   CUDA_ERROR_INVALID_HANDLE, "loaded module");
}

TEST(a_kernel_runs_in_every_group)
{
    float values[1001];
    CUdeviceptr buffer = device_floats(NULL, COUNT(values));
    OK(launch_fill(stream, buffer, sizeof(float), 1000, GROUP_THREADS));
    download(values, buffer, COUNT(values));
    assert_true(isnan(values[0]));
    for (size_t i = 1; i < COUNT(values); i++)
        assert_near(values[i], 1, 0);
}

TEST(launches_are_checked)
{
    float host;
    CUdeviceptr buffer = device_floats(NULL, 4), other = device_floats(NULL, 4);
    assert_refused(launch_fill(stream, buffer, 0, 4, 128), CUDA_ERROR_INVALID_VALUE, "block");
    assert_refused(launch_fill(stream, (uintptr_t)&host, 0, 1, GROUP_THREADS),
                   CUDA_ERROR_ILLEGAL_ADDRESS, "not a device");
    assert_int_equal(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
    recover();
    assert_refused(launch_fill(stream, buffer, other - buffer, 1, GROUP_THREADS),
                   CUDA_ERROR_ILLEGAL_ADDRESS, "leaves its buffer");
    recover();
    assert_refused(launch_fill(stream, buffer, 2, 1, GROUP_THREADS), CUDA_ERROR_MISALIGNED_ADDRESS,
                   "aligned");
}

TEST(a_kernel_that_overruns_ruins_the_context)
{
    CUdeviceptr buffer = device_floats(NULL, 7);
    for (int attempt = 0; attempt < 2; attempt++) {
        OK(launch_fill(stream, buffer, 0, 8, GROUP_THREADS));
        assert_refused(cuStreamSynchronize(stream), CUDA_ERROR_ILLEGAL_ADDRESS, "recurd_fill");
        assert_int_equal(cuMemsetD32Async(buffer, 0, 1, stream), CUDA_ERROR_ILLEGAL_ADDRESS);
        recover();
    }
}

int run_driver_tests(void)
{
    const struct CMUnitTest driver[] = {
        CASE(device_says_what_it_is),
        CASE(host_faults_on_a_device_address),
        CASE(fresh_memory_is_poisoned),
        CASE(copies_check_both_ends),
        CASE(writing_past_pinned_memory_is_noticed),
        CASE(each_thread_needs_the_context),
        cmocka_unit_test(a_leak_outlives_its_context),
        CASE(modules_are_checked),
        CASE(a_kernel_runs_in_every_group),
        CASE(launches_are_checked),
        CASE(a_kernel_that_overruns_ruins_the_context),
    };
    return cmocka_run_group_tests(driver, NULL, NULL);
}
