#include "test/fixture.h"

#include "engine/backend/kernels/abi.h"

CUcontext context;
CUstream stream;

static CUmodule module;
static CUdeviceptr device_buffers[256];
static void *pinned_buffers[8];
static size_t device_buffer_count, pinned_buffer_count;
static int claimed_violations;

int open_device(void **state)
{
    (void)state;
    static const uint32_t fatbin[] = {0xba55ed50};
    fake_cuda_reset();
    claimed_violations = 0;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    OK(cuModuleLoadData(&module, fatbin));
    return 0;
}

int close_device(void **state)
{
    (void)state;
    clear_variables();
    recover();
    while (device_buffer_count)
        OK(cuMemFree(device_buffers[--device_buffer_count]));
    while (pinned_buffer_count)
        OK(cuMemFreeHost(pinned_buffers[--pinned_buffer_count]));
    OK(cuModuleUnload(module));
    OK(cuStreamDestroy(stream));
    OK(cuDevicePrimaryCtxRelease(0));
    assert_int_equal(fake_cuda_violations(), 0);
    assert_int_equal(fake_cuda_live_objects(), 0);
    return 0;
}

bool claim_violation(const char *words)
{
    int fresh = fake_cuda_violations() - claimed_violations;
    claimed_violations += fresh;
    if (fresh == 1 && strstr(fake_cuda_last_violation(), words))
        return true;
    print_error("wanted one violation about \"%s\"; had %d, the last \"%s\"\n", words, fresh,
                fake_cuda_last_violation());
    return false;
}

bool is_near(double actual, double expected, double tolerance)
{
    if (fabs(actual - expected) <= tolerance)
        return true;
    print_error("%.9g is not within %g of %.9g\n", actual, tolerance, expected);
    return false;
}

void recover(void)
{
    assert_int_equal(fake_cuda_violations(), claimed_violations);
    fake_cuda_reset();
    claimed_violations = 0;
}

void clear_variables(void)
{
    static const char *const names[] = {
        "CUDA_VISIBLE_DEVICES",           "RECURD_FAKE_CUDA_GPUS",
        "RECURD_FAKE_CUDA_CUDNN",         "RECURD_FAKE_CUDA_CUDNN_CUDA",
        "RECURD_FAKE_CUDA_DRIVER",        "RECURD_FAKE_CUDA_FAULT",
        "RECURD_FAKE_CUDA_FAULT_FILE",    "RECURD_FAKE_CUDA_MEMORY",
        "RECURD_FAKE_CUDA_NO_SUBLIBRARY", "RECURD_FAKE_CUDA_NO_VMM",
        "RECURD_FAKE_CUDA_OCCUPIED",      "RECURD_FAKE_CUDA_WRONG",
    };
    for (size_t i = 0; i < COUNT(names); i++)
        unsetenv(names[i]);
}

void set_variable(const char *name, const char *value)
{
    OK(setenv(name, value, 1));
    recover();
}

CUdeviceptr device_floats(const float *values, size_t count)
{
    CUdeviceptr buffer = 0;
    if (device_buffer_count >= COUNT(device_buffers))
        abort();
    OK(cuMemAlloc(&buffer, count * sizeof(float)));
    device_buffers[device_buffer_count++] = buffer;
    if (values)
        upload(buffer, values, count);
    return buffer;
}

float *pinned_floats(size_t count)
{
    void *buffer = NULL;
    if (pinned_buffer_count >= COUNT(pinned_buffers))
        abort();
    OK(cuMemHostAlloc(&buffer, count * sizeof(float), 0));
    pinned_buffers[pinned_buffer_count++] = buffer;
    return buffer;
}

void upload(CUdeviceptr to, const float *values, size_t count)
{
    OK(cuMemcpyHtoDAsync(to, values, count * sizeof *values, stream));
}

void download(float *values, CUdeviceptr from, size_t count)
{
    OK(cuMemcpyDtoHAsync(values, from, count * sizeof *values, stream));
    OK(cuStreamSynchronize(stream));
}

float peek(CUdeviceptr buffer, size_t index)
{
    float value = 0;
    download(&value, buffer + index * sizeof value, 1);
    return value;
}

void poke(CUdeviceptr buffer, size_t index, float value)
{
    upload(buffer + index * sizeof value, &value, 1);
}

void *as_pointer(CUdeviceptr address)
{
    return (void *)(uintptr_t)address;
}

CUresult launch_fill(CUstream on, CUdeviceptr buffer, uint64_t offset, int64_t count,
                     unsigned lanes)
{
    CUfunction fill;
    OK(cuModuleGetFunction(&fill, module, "recurd_fill"));
    struct kernel_args args = {
        .offsets = {offset}, .count = count, .params.fill.first = 0x3f800000};
    CUdeviceptr none = 0;
    void *parameters[1 + KERNEL_TENSORS] = {&args, &buffer};
    for (size_t i = 2; i < COUNT(parameters); i++)
        parameters[i] = &none;
    return cuLaunchKernel(fill, 3, 1, 1, lanes, 1, 1, 0, on, parameters, NULL);
}
