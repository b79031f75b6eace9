/* Allocating and freeing device and pinned memory. */
#include "driver/driver.h"

CUresult cuMemGetInfo(size_t *free, size_t *total)
{
    SIM_ENTER(DRIVER, SIM_NEEDS_CONTEXT);
    SIM_REQUIRE(free && total, CUDA_ERROR_INVALID_VALUE, "a result pointer is null");
    *free = sim_free_bytes();
    *total = sim.open_gpu->memory_bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize)
{
    SIM_ENTER(DRIVER, SIM_NEEDS_CONTEXT);
    SIM_REQUIRE(dptr, CUDA_ERROR_INVALID_VALUE, "the result pointer is null");
    SIM_REQUIRE(bytesize > 0, CUDA_ERROR_INVALID_VALUE, "the size is 0");
    if (sim_forbid_unsafe_call())
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    const struct sim_allocation *allocation =
        bytesize <= sim_free_bytes() ? sim_allocate(SIM_DEVICE_MEMORY, bytesize) : NULL;
    if (!allocation)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *dptr = allocation->object.address;
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **pp, size_t bytesize, unsigned int Flags)
{
    SIM_ENTER(DRIVER, SIM_NEEDS_CONTEXT);
    const unsigned known =
        CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;
    SIM_REQUIRE(pp, CUDA_ERROR_INVALID_VALUE, "the result pointer is null");
    SIM_REQUIRE(!(Flags & ~known), CUDA_ERROR_INVALID_VALUE, "unknown flags %#x", Flags);
    SIM_MODELS(!(Flags & CU_MEMHOSTALLOC_DEVICEMAP), CUDA_ERROR_NOT_SUPPORTED, "mapped memory");
    SIM_MODELS(bytesize > 0, CUDA_ERROR_NOT_SUPPORTED, "a size of 0");
    if (sim_forbid_unsafe_call())
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    const struct sim_allocation *allocation = sim_allocate(SIM_PINNED_MEMORY, bytesize);
    if (!allocation)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *pp = allocation->bytes;
    return CUDA_SUCCESS;
}

/* Freeing waits for the work that uses the memory. That it waits for more is not promised. */
static CUresult free_allocation(enum sim_kind kind, const void *address, int admission)
{
    if (!address)
        return admission;
    struct sim_allocation *allocation = sim_find(kind, address);
    if (!allocation)
        return CUDA_ERROR_INVALID_VALUE;
    if (sim_forbid_unsafe_call())
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    sim_finish_users(allocation->object.address, allocation->object.span);
    if (!sim_margins_are_intact(allocation))
        sim_violation("something wrote just outside the allocation at %p", address);
    sim_destroy(allocation);
    return admission ? (CUresult)admission : sim.sticky_error;
}

CUresult cuMemFree(CUdeviceptr dptr)
{
    SIM_ENTER_TO_DESTROY(DRIVER, SIM_NEEDS_CONTEXT);
    return free_allocation(SIM_DEVICE_MEMORY, (void *)(uintptr_t)dptr, admission);
}

CUresult cuMemFreeHost(void *p)
{
    SIM_ENTER_TO_DESTROY(DRIVER, SIM_NEEDS_CONTEXT);
    return free_allocation(SIM_PINNED_MEMORY, p, admission);
}
