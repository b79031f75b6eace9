/* Start-up, error names, the devices and the primary context. */
#include <pthread.h>
#include <stdio.h>

#include "driver/driver.h"

#define DRIVER_VERSION 12090
#define MULTIPROCESSORS 108

#define REQUIRE_DEVICE(dev)                                                                        \
    SIM_REQUIRE((dev) >= 0 && (dev) < sim.device_count, CUDA_ERROR_INVALID_DEVICE,                 \
                "there is no device %d", dev)

#define NAMED(code) code, #code

static const struct {
    CUresult code;
    const char *name, *meaning;
} errors[] = {
    {NAMED(CUDA_SUCCESS), "success"},
    {NAMED(CUDA_ERROR_INVALID_VALUE), "an argument is invalid"},
    {NAMED(CUDA_ERROR_OUT_OF_MEMORY), "out of memory"},
    {NAMED(CUDA_ERROR_NOT_INITIALIZED), "the driver has not been started"},
    {NAMED(CUDA_ERROR_DEINITIALIZED), "the driver is stopping"},
    {NAMED(CUDA_ERROR_STUB_LIBRARY), "the driver is only a stub"},
    {NAMED(CUDA_ERROR_DEVICE_UNAVAILABLE), "the device is busy"},
    {NAMED(CUDA_ERROR_NO_DEVICE), "there is no device"},
    {NAMED(CUDA_ERROR_INVALID_DEVICE), "there is no such device"},
    {NAMED(CUDA_ERROR_INVALID_IMAGE), "the kernel image is invalid"},
    {NAMED(CUDA_ERROR_INVALID_CONTEXT), "the context is invalid"},
    {NAMED(CUDA_ERROR_NO_BINARY_FOR_GPU), "the image has no code for this device"},
    {NAMED(CUDA_ERROR_ECC_UNCORRECTABLE), "device memory is corrupt"},
    {NAMED(CUDA_ERROR_INVALID_PTX), "the PTX does not compile"},
    {NAMED(CUDA_ERROR_UNSUPPORTED_PTX_VERSION), "the PTX is newer than the driver"},
    {NAMED(CUDA_ERROR_OPERATING_SYSTEM), "a system call failed"},
    {NAMED(CUDA_ERROR_INVALID_HANDLE), "a handle is invalid"},
    {NAMED(CUDA_ERROR_ILLEGAL_STATE), "the object is in the wrong state"},
    {NAMED(CUDA_ERROR_NOT_FOUND), "the name was not found"},
    {NAMED(CUDA_ERROR_NOT_READY), "the work has not finished"},
    {NAMED(CUDA_ERROR_ILLEGAL_ADDRESS), "the device used an illegal address"},
    {NAMED(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES), "the launch needs too much"},
    {NAMED(CUDA_ERROR_LAUNCH_TIMEOUT), "a kernel ran too long"},
    {NAMED(CUDA_ERROR_CONTEXT_IS_DESTROYED), "the context no longer exists"},
    {NAMED(CUDA_ERROR_ASSERT), "a kernel's assertion failed"},
    {NAMED(CUDA_ERROR_HARDWARE_STACK_ERROR), "a kernel's stack is corrupt"},
    {NAMED(CUDA_ERROR_ILLEGAL_INSTRUCTION), "the device met an illegal instruction"},
    {NAMED(CUDA_ERROR_MISALIGNED_ADDRESS), "the device used a misaligned address"},
    {NAMED(CUDA_ERROR_INVALID_ADDRESS_SPACE), "the device used the wrong address space"},
    {NAMED(CUDA_ERROR_INVALID_PC), "a kernel jumped astray"},
    {NAMED(CUDA_ERROR_LAUNCH_FAILED), "a kernel failed"},
    {NAMED(CUDA_ERROR_NOT_SUPPORTED), "the operation is not supported"},
    {NAMED(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH), "the driver and its kernel module differ"},
    {NAMED(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED), "a capture forbids the operation"},
    {NAMED(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED), "an earlier error spoiled the capture"},
    {NAMED(CUDA_ERROR_STREAM_CAPTURE_ISOLATION), "a dependency would leave the capture"},
    {NAMED(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT), "the legacy stream would join a capture"},
    {NAMED(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD), "another thread began the capture"},
    {NAMED(CUDA_ERROR_UNKNOWN), "the cause is unknown"},
};

static char primary_context;

static CUresult describe_error(CUresult code, bool by_name, const char **text)
{
    if (!text)
        return CUDA_ERROR_INVALID_VALUE;
    *text = NULL;
    for (size_t i = 0; i < sizeof errors / sizeof *errors; i++)
        if (errors[i].code == code)
            *text = by_name ? errors[i].name : errors[i].meaning;
    return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult error, const char **pStr)
{
    return describe_error(error, true, pStr);
}

CUresult cuGetErrorString(CUresult error, const char **pStr)
{
    return describe_error(error, false, pStr);
}

static void object_to_fork(void)
{
    sim.call = "fork";
    sim_violation("the driver has been started, and is not safe to use in the child");
}

CUresult cuInit(unsigned int Flags)
{
    sim_prepare(__func__);
    SIM_ENTER(DRIVER, SIM_NEEDS_NOTHING);
    SIM_REQUIRE(Flags == 0, CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
    if (sim.start_error)
        return sim.start_error;
    if (!sim.initialised)
        pthread_atfork(NULL, NULL, object_to_fork);
    sim.initialised = true;
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *driverVersion)
{
    SIM_ENTER(DRIVER, SIM_NEEDS_NOTHING);
    SIM_REQUIRE(driverVersion, CUDA_ERROR_INVALID_VALUE, "the result pointer is null");
    *driverVersion = (int)sim_number_setting("RECURD_FAKE_CUDA_DRIVER", DRIVER_VERSION);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    SIM_ENTER(DRIVER, SIM_NEEDS_INIT);
    SIM_REQUIRE(count, CUDA_ERROR_INVALID_VALUE, "the result pointer is null");
    *count = sim.device_count;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    SIM_ENTER(DRIVER, SIM_NEEDS_INIT);
    SIM_REQUIRE(device, CUDA_ERROR_INVALID_VALUE, "the result pointer is null");
    if (ordinal < 0 || ordinal >= sim.device_count)
        return CUDA_ERROR_INVALID_DEVICE; /* a fair question, so no violation */
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev)
{
    SIM_ENTER(DRIVER, SIM_NEEDS_INIT);
    SIM_REQUIRE(name && len > 0, CUDA_ERROR_INVALID_VALUE, "there is no room for the name");
    REQUIRE_DEVICE(dev);
    int index = (int)(sim.devices[dev] - sim.gpus);
    if (index == 0)
        snprintf(name, len, "recurd fake CUDA (not a GPU)");
    else
        snprintf(name, len, "recurd fake CUDA %d (not a GPU)", index);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice dev)
{
    SIM_ENTER(DRIVER, SIM_NEEDS_INIT);
    SIM_REQUIRE(bytes, CUDA_ERROR_INVALID_VALUE, "the result pointer is null");
    REQUIRE_DEVICE(dev);
    *bytes = sim.devices[dev]->memory_bytes;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *pciBusId, int len, CUdevice dev)
{
    SIM_ENTER(DRIVER, SIM_NEEDS_INIT);
    SIM_REQUIRE(pciBusId && len >= (int)sizeof "0000:00:00.0", CUDA_ERROR_INVALID_VALUE,
                "there is no room for the bus id");
    REQUIRE_DEVICE(dev);
    snprintf(pciBusId, len, "0000:%02X:00.0", sim.devices[dev]->bus);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev)
{
    SIM_ENTER(DRIVER, SIM_NEEDS_INIT);
    SIM_REQUIRE(pi, CUDA_ERROR_INVALID_VALUE, "the result pointer is null");
    REQUIRE_DEVICE(dev);
    switch (attrib) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        *pi = sim.devices[dev]->major;
        return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
        *pi = sim.devices[dev]->minor;
        return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        *pi = MULTIPROCESSORS;
        return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
        *pi = sim.has_virtual_memory;
        return CUDA_SUCCESS;
    default:
        sim_unmodelled("attribute %d", (int)attrib);
        return CUDA_ERROR_NOT_SUPPORTED;
    }
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice dev, unsigned int flags)
{
    SIM_ENTER(DRIVER, SIM_NEEDS_INIT);
    REQUIRE_DEVICE(dev);
    SIM_MODELS(!(flags & ~CU_CTX_SCHED_MASK), CUDA_ERROR_NOT_SUPPORTED, "flags but for scheduling");
    sim.context_blocks = flags == CU_CTX_SCHED_BLOCKING_SYNC;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev)
{
    SIM_ENTER(DRIVER, SIM_NEEDS_INIT);
    SIM_REQUIRE(pctx, CUDA_ERROR_INVALID_VALUE, "the result pointer is null");
    REQUIRE_DEVICE(dev);
    if (sim.sticky_error)
        return sim.sticky_error;
    SIM_MODELS(sim.context_retains == 0 || sim.open_gpu == sim.devices[dev],
               CUDA_ERROR_NOT_SUPPORTED, "contexts on two GPUs at once");
    sim.open_gpu = sim.devices[dev];
    if (sim.context_retains == 0 && sim_is_crowded_out(SIM_CONTEXT_BYTES))
        return CUDA_ERROR_OUT_OF_MEMORY;
    sim.context_retains++;
    *pctx = (CUcontext)&primary_context;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice dev)
{
    SIM_ENTER_TO_DESTROY(DRIVER, SIM_NEEDS_INIT);
    REQUIRE_DEVICE(dev);
    SIM_REQUIRE(sim.context_retains > 0 && sim.open_gpu == sim.devices[dev],
                CUDA_ERROR_INVALID_CONTEXT, "the context is not retained");
    if (--sim.context_retains == 0) {
        sim_finish_all();
        sim.context_generation++;
    }
    return admission;
}

CUresult cuCtxSetCurrent(CUcontext ctx)
{
    SIM_ENTER(DRIVER, SIM_NEEDS_INIT);
    SIM_REQUIRE(!ctx || (ctx == (CUcontext)&primary_context && sim.context_retains > 0),
                CUDA_ERROR_INVALID_CONTEXT, "%p is not a retained context", (void *)ctx);
    sim_context_is_current = ctx != NULL;
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void)
{
    SIM_ENTER(DRIVER, SIM_NEEDS_CONTEXT);
    if (sim_forbid_in_capture(SIM_EVERY_STREAM, "synchronising"))
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    sim_finish_all();
    return sim.sticky_error;
}
