#include "engine/backend/cuda/memory.h"

#include "base/util.h"
#include "engine/backend/cuda/nvml.h"
#include "engine/backend/cuda/status.h"

static void *allocate(struct device_memory *memory, size_t bytes, struct error *error)
{
    struct cuda *cuda = (struct cuda *)memory;
    CUdeviceptr address;
    if (DRIVER(cuda, error, cuMemAlloc, &address, bytes))
        return (void *)address; // NOLINT(performance-no-int-to-ptr)
    error_prefix(error, "Cannot take %s on the card", text_bytes(bytes).text);
    return NULL;
}

static void release(struct device_memory *memory, void *buffer, size_t bytes)
{
    (void)bytes;
    struct cuda *cuda = (struct cuda *)memory;
    cuda->api.cuMemFree((CUdeviceptr)buffer);
}

static void *allocate_pinned(struct backend *backend, size_t bytes, struct error *error)
{
    struct cuda *cuda = (struct cuda *)backend;
    void *memory;
    CUresult result = cuda->api.cuMemHostAlloc(&memory, bytes, 0);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        error_set(error, ERROR_EXHAUSTED, "Use a smaller batch, or free memory on the host.",
                  "The driver refused, with CUDA_ERROR_OUT_OF_MEMORY");
    else if (driver_succeeded(cuda, result, "cuMemHostAlloc", error))
        return memory;
    error_prefix(error, "Cannot pin %s of host memory", text_bytes(bytes).text);
    return NULL;
}

static void release_pinned(struct backend *backend, void *memory, size_t bytes)
{
    (void)bytes;
    ((struct cuda *)backend)->api.cuMemFreeHost(memory);
}

/* Where streams overlap, only the span's owner has been waited for, and the selected stream may be
 * another's. After a fault these fail, and the worker exits before the memory can be used again. */
static void wipe(struct device_memory *memory, struct span span, size_t bytes)
{
    struct cuda *cuda = (struct cuda *)memory;
    bool has_settled = memory->settle && uses_speedup(&cuda->backend, FEATURE_STREAMS);
    CUstream stream = has_settled ? cuda->transfer : cuda->compute;
    cuda->api.cuMemsetD32Async(device_address(span), 0, bytes / ELEMENT_BYTES, stream);
    cuda->api.cuStreamSynchronize(stream);
}

/* Fails, naming the GPU's other users, unless `needed` is free beyond the headroom. */
static bool measure_room(struct cuda *cuda, size_t needed, uint64_t *room, struct error *error)
{
    size_t free_bytes, total_bytes;
    if (!DRIVER(cuda, error, cuMemGetInfo, &free_bytes, &total_bytes))
        return false;
    if (gpu_check_room(&cuda->backend, needed, free_bytes, total_bytes, room, error))
        return true;
    explain_full_gpu(cuda, error);
    return false;
}

static bool check_room(struct device_memory *memory, size_t bytes, struct error *error)
{
    uint64_t room;
    return measure_room((struct cuda *)memory, bytes, &room, error);
}

static bool usable_bytes(struct backend *backend, uint64_t *bytes, struct diagnosis *diagnosis,
                         struct error *error)
{
    struct cuda *cuda = (struct cuda *)backend;
    if (!measure_room(cuda, 2 * MIB, bytes, error))
        return false;
    char processes[256];
    nvml_describe_processes(cuda->pci_address, processes, sizeof processes);
    diagnosis_note(diagnosis, "device memory", "%s can be taken on %s, beyond %s of headroom; %s",
                   text_bytes(*bytes).text, backend->name, text_bytes(cuda->headroom_bytes).text,
                   processes[0] ? processes : "no other process is known to hold any");
    return true;
}

static bool spare_bytes(struct backend *backend, uint64_t *bytes)
{
    size_t free_bytes, total_bytes;
    struct error ignored;
    return ((struct cuda *)backend)->api.cuMemGetInfo(&free_bytes, &total_bytes) == CUDA_SUCCESS &&
           gpu_check_room(backend, 0, free_bytes, total_bytes, bytes, &ignored);
}

static CUmemAllocationProp page_properties(const struct cuda *cuda)
{
    return (CUmemAllocationProp){
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = cuda->device}};
}

static void *reserve_range(struct device_memory *memory, size_t bytes, struct error *error)
{
    CUdeviceptr range;
    if (!DRIVER((struct cuda *)memory, error, cuMemAddressReserve, &range, bytes,
                memory->page_bytes, 0, 0))
        return NULL;
    return (void *)range;
}

static void free_range(struct device_memory *memory, void *range, size_t bytes)
{
    ((struct cuda *)memory)->api.cuMemAddressFree((CUdeviceptr)range, bytes);
}

static bool create_page(struct device_memory *memory, uint64_t *page, struct error *error)
{
    struct cuda *cuda = (struct cuda *)memory;
    CUmemAllocationProp properties = page_properties(cuda);
    CUmemGenericAllocationHandle handle;
    if (!DRIVER(cuda, error, cuMemCreate, &handle, memory->page_bytes, &properties, 0))
        return false;
    *page = handle;
    return true;
}

static void destroy_page(struct device_memory *memory, uint64_t page)
{
    ((struct cuda *)memory)->api.cuMemRelease(page);
}

static void unmap_page(struct device_memory *memory, struct span at)
{
    ((struct cuda *)memory)->api.cuMemUnmap(device_address(at), memory->page_bytes);
}

static bool map_page(struct device_memory *memory, struct span at, uint64_t page,
                     struct error *error)
{
    struct cuda *cuda = (struct cuda *)memory;
    CUmemAccessDesc access = {page_properties(cuda).location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    if (!DRIVER(cuda, error, cuMemMap, device_address(at), memory->page_bytes, 0, page, 0))
        return false;
    if (DRIVER(cuda, error, cuMemSetAccess, device_address(at), memory->page_bytes, &access, 1))
        return true;
    unmap_page(memory, at);
    return false;
}

bool cuda_open_memory(struct cuda *cuda, struct error *error)
{
    static const struct paging paging = {reserve_range, free_range, create_page,
                                         destroy_page,  map_page,   unmap_page};
    struct backend *backend = &cuda->backend;
    backend->memory = (struct device_memory){false, (size_t)1 << 46,         allocate, release,
                                             wipe,  .check_room = check_room};
    backend->usable_bytes = usable_bytes;
    backend->spare_bytes = spare_bytes;
    backend->measure_load = cuda_measure_load;
    backend->allocate_pinned = allocate_pinned;
    backend->release_pinned = release_pinned;
    size_t total_bytes;
    int has_paging;
    if (!DRIVER(cuda, error, cuDeviceTotalMem, &total_bytes, cuda->device) ||
        !DRIVER(cuda, error, cuDeviceGetAttribute, &has_paging,
                CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, cuda->device))
        return false;
    cuda->headroom_bytes = gpu_headroom(total_bytes);
    if (!has_paging)
        backend->speedups_wanted &= ~(1u << FEATURE_VIRTUAL_MEMORY);
    if (!has_feature(backend, FEATURE_VIRTUAL_MEMORY))
        return true;
    /* With no size of page, the self-check switches virtual memory off. */
    CUmemAllocationProp properties = page_properties(cuda);
    if (cuda->api.cuMemGetAllocationGranularity(&backend->memory.page_bytes, &properties,
                                                CU_MEM_ALLOC_GRANULARITY_RECOMMENDED) ==
        CUDA_SUCCESS)
        backend->memory.paging = &paging;
    return true;
}
