/* Virtual memory: address ranges, the pages that can stand behind them, and mappings. */
#include "driver/driver.h"

#define MAX_ALIGNMENT ((size_t)1 << 40)

#define ENTER_IF_SUPPORTED()                                                                       \
    SIM_ENTER(DRIVER, SIM_NEEDS_CONTEXT);                                                          \
    if (!sim.has_virtual_memory)                                                                   \
    return CUDA_ERROR_NOT_SUPPORTED

#define ENTER_TO_DESTROY_IF_SUPPORTED()                                                            \
    SIM_ENTER_TO_DESTROY(DRIVER, SIM_NEEDS_CONTEXT);                                               \
    if (!sim.has_virtual_memory)                                                                   \
    return CUDA_ERROR_NOT_SUPPORTED

#define REQUIRE(condition, ...) SIM_REQUIRE(condition, CUDA_ERROR_INVALID_VALUE, __VA_ARGS__)
#define REQUIRE_GRANULES(size)                                                                     \
    REQUIRE((size) > 0 && (size) % SIM_GRANULE_BYTES == 0,                                         \
            "the size, %zu, is not a positive multiple of the granularity", size)

/* They last until both released and unmapped. */
struct sim_pages {
    struct sim_object object;
    CUdeviceptr mapped_at; /* or 0 */
    bool released;
};

/* Whole granules of one reservation. */
struct range {
    struct sim_granule *first, *end;
    char *bytes;
};

static CUresult check_location(CUmemLocation location)
{
    REQUIRE(location.type != CU_MEM_LOCATION_TYPE_INVALID, "the location has no type");
    SIM_MODELS(location.type == CU_MEM_LOCATION_TYPE_DEVICE, CUDA_ERROR_NOT_SUPPORTED,
               "locations other than a device");
    SIM_REQUIRE(location.id >= 0 && location.id < sim.device_count &&
                    sim.devices[location.id] == sim.open_gpu,
                CUDA_ERROR_INVALID_DEVICE, "device %d is not the context's", location.id);
    return CUDA_SUCCESS;
}

static CUresult check_properties(const CUmemAllocationProp *prop)
{
    REQUIRE(prop, "the properties are null");
    REQUIRE(prop->type == CU_MEM_ALLOCATION_TYPE_PINNED, "the allocation type must be PINNED");
    REQUIRE(!prop->win32HandleMetaData, "win32HandleMetaData must be null");
    SIM_MODELS(!prop->requestedHandleTypes && !prop->allocFlags.compressionType &&
                   !prop->allocFlags.gpuDirectRDMACapable && !prop->allocFlags.usage,
               CUDA_ERROR_NOT_SUPPORTED, "shareable, compressed or special pages");
    return check_location(prop->location);
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *prop,
                                       CUmemAllocationGranularity_flags option)
{
    ENTER_IF_SUPPORTED();
    REQUIRE(granularity, "the result pointer is null");
    REQUIRE((unsigned)option <= CU_MEM_ALLOC_GRANULARITY_RECOMMENDED, "the option is unknown");
    CUresult error = check_properties(prop);
    if (!error)
        *granularity = SIM_GRANULE_BYTES;
    return error;
}

CUresult cuMemAddressReserve(CUdeviceptr *ptr, size_t size, size_t alignment, CUdeviceptr addr,
                             unsigned long long flags)
{
    ENTER_IF_SUPPORTED();
    REQUIRE(ptr, "the result pointer is null");
    REQUIRE(flags == 0, "the flags must be 0");
    REQUIRE_GRANULES(size);
    REQUIRE((alignment & (alignment - 1)) == 0 && alignment <= MAX_ALIGNMENT,
            "the alignment, %zu, is not a power of two", alignment);
    REQUIRE(addr % SIM_GRANULE_BYTES == 0, "the hint is not aligned"); /* nor ever taken */
    if (size > sim_number_setting("RECURD_FAKE_CUDA_ADDRESSES", SIZE_MAX))
        return CUDA_ERROR_OUT_OF_MEMORY;
    const struct sim_allocation *reservation =
        sim_reserve(size, alignment > SIM_GRANULE_BYTES ? alignment : SIM_GRANULE_BYTES);
    if (!reservation)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *ptr = reservation->object.address;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr ptr, size_t size)
{
    ENTER_TO_DESTROY_IF_SUPPORTED();
    struct sim_allocation *reservation = sim_find(SIM_RESERVATION, (void *)(uintptr_t)ptr);
    if (!reservation)
        return CUDA_ERROR_INVALID_VALUE;
    REQUIRE(size == reservation->object.span, "%zu bytes is not the size reserved", size);
    for (size_t i = 0; i < size / SIM_GRANULE_BYTES; i++)
        REQUIRE(!reservation->granules[i].pages, "part of the reservation is still mapped");
    sim_destroy(reservation);
    return admission;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *prop, unsigned long long flags)
{
    ENTER_IF_SUPPORTED();
    REQUIRE(handle, "the result pointer is null");
    REQUIRE(flags == 0, "the flags must be 0");
    REQUIRE_GRANULES(size);
    CUresult error = check_properties(prop);
    if (error)
        return error;
    if (sim_forbid_unsafe_call())
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (size > sim_free_bytes())
        return CUDA_ERROR_OUT_OF_MEMORY;
    *handle = (uintptr_t)sim_handle(sim_create(SIM_PAGES, sizeof(struct sim_pages), size));
    return CUDA_SUCCESS;
}

static struct sim_pages *find_pages(CUmemGenericAllocationHandle handle)
{
    struct sim_pages *pages = sim_find(SIM_PAGES, (void *)(uintptr_t)handle);
    SIM_REQUIRE(!pages || !pages->released, NULL, "the memory handle has been released");
    return pages;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    ENTER_TO_DESTROY_IF_SUPPORTED();
    struct sim_pages *pages = find_pages(handle);
    if (!pages)
        return CUDA_ERROR_INVALID_VALUE;
    pages->released = true;
    if (!pages->mapped_at)
        sim_destroy(pages);
    return admission;
}

static CUresult find_range(CUdeviceptr ptr, size_t size, struct range *range)
{
    struct sim_allocation *reservation = sim_find_spanning(SIM_RESERVATION, ptr);
    REQUIRE(reservation, "%#llx is in no reservation", ptr);
    REQUIRE(ptr % SIM_GRANULE_BYTES == 0, "the address is not a multiple of the granularity");
    REQUIRE_GRANULES(size);
    size_t offset = ptr - reservation->object.address;
    REQUIRE(size <= reservation->object.span - offset, "the range overruns its reservation");
    struct sim_granule *first = reservation->granules + offset / SIM_GRANULE_BYTES;
    *range = (struct range){first, first + size / SIM_GRANULE_BYTES, reservation->bytes + offset};
    return CUDA_SUCCESS;
}

/* Neighbouring mappings may be taken together, but none in part. */
static CUresult find_mappings(CUdeviceptr ptr, size_t size, struct range *range)
{
    CUresult error = find_range(ptr, size, range);
    if (error)
        return error;
    for (const struct sim_granule *granule = range->first; granule < range->end; granule++) {
        const struct sim_pages *pages = granule->pages;
        REQUIRE(pages, "part of the range is not mapped");
        REQUIRE(pages->mapped_at >= ptr && pages->mapped_at + pages->object.span <= ptr + size,
                "the range must consist of whole mappings");
    }
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags)
{
    ENTER_IF_SUPPORTED();
    REQUIRE(offset == 0 && flags == 0, "the offset and the flags must be 0");
    struct range range;
    struct sim_pages *pages = find_pages(handle);
    if (!pages || find_range(ptr, size, &range))
        return CUDA_ERROR_INVALID_VALUE;
    REQUIRE(size == pages->object.span, "a mapping must take the whole of its memory handle");
    SIM_MODELS(!pages->mapped_at, CUDA_ERROR_NOT_SUPPORTED, "pages mapped in two places");
    for (const struct sim_granule *granule = range.first; granule < range.end; granule++)
        REQUIRE(!granule->pages, "part of the range is already mapped");
    for (struct sim_granule *granule = range.first; granule < range.end; granule++)
        granule->pages = pages;
    pages->mapped_at = ptr;
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr ptr, size_t size, const CUmemAccessDesc *desc, size_t count)
{
    ENTER_IF_SUPPORTED();
    REQUIRE(desc && count > 0, "there is no access descriptor");
    SIM_MODELS(count == 1 && desc->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
               CUDA_ERROR_NOT_SUPPORTED, "access other than one device's reading and writing");
    struct range range;
    CUresult error = check_location(desc->location);
    if (!error)
        error = find_mappings(ptr, size, &range);
    if (error)
        return error;
    for (struct sim_granule *granule = range.first; granule < range.end; granule++) {
        char *bytes = range.bytes + (granule - range.first) * SIM_GRANULE_BYTES;
        if (!granule->accessible && !sim_open_pages(bytes, SIM_GRANULE_BYTES))
            return CUDA_ERROR_OUT_OF_MEMORY;
        granule->accessible = true;
    }
    return CUDA_SUCCESS;
}

/* Unlike a free, this is not promised to wait for anything. */
CUresult cuMemUnmap(CUdeviceptr ptr, size_t size)
{
    ENTER_TO_DESTROY_IF_SUPPORTED();
    struct range range;
    if (find_mappings(ptr, size, &range))
        return CUDA_ERROR_INVALID_VALUE;
    if (sim_forbid_unsafe_call())
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (sim_finish_users(ptr, size))
        sim_violation("unfinished work still uses the range");
    sim_close_pages(range.bytes, size);
    for (struct sim_granule *granule = range.first; granule < range.end;) {
        struct sim_pages *pages = granule->pages;
        for (size_t i = 0; i < pages->object.span / SIM_GRANULE_BYTES; i++)
            *granule++ = (struct sim_granule){0};
        pages->mapped_at = 0;
        if (pages->released)
            sim_destroy(pages);
    }
    return admission;
}
