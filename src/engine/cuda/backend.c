/* The card, its memory and its queues. */
#include "base/util.h"
#include "engine/cuda/device.h"

#include <stdio.h>
#include <stdlib.h>

/* Host memory that the context, cuBLAS and cuDNN take for themselves: a cautious estimate. */
#define LIBRARY_ALLOWANCE ((struct charge){USE_PROCESSES, 384 * MIB, 0})
/* Left free on the card, for cuDNN's own allocations and for other programs. */
#define HEADROOM_BYTES (512 * MIB)
/* What cuBLAS asks for on Hopper; it would otherwise allocate during a step. */
#define CUBLAS_WORKSPACE_BYTES (32 * MIB)

extern const unsigned char recurd_fatbin[];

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
    cuda->api.cuStreamSynchronize(cuda->compute);
    cuda->api.cuMemFree((CUdeviceptr)buffer);
}

static void *allocate_pinned(struct backend *backend, size_t bytes, struct error *error)
{
    struct cuda *cuda = (struct cuda *)backend;
    void *memory;
    if (DRIVER(cuda, error, cuMemHostAlloc, &memory, bytes, 0))
        return memory;
    error_prefix(error, "Cannot pin %s of host memory", text_bytes(bytes).text);
    return NULL;
}

static void release_pinned(struct backend *backend, void *memory, size_t bytes)
{
    (void)bytes;
    ((struct cuda *)backend)->api.cuMemFreeHost(memory);
}

static bool upload(struct backend *backend, struct span to, const void *from, size_t bytes,
                   struct error *error)
{
    struct cuda *cuda = (struct cuda *)backend;
    if (DRIVER(cuda, error, cuMemcpyHtoDAsync, device_address(to), from, bytes, cuda->transfer) &&
        DRIVER(cuda, error, cuEventRecord, cuda->uploaded, cuda->transfer) &&
        DRIVER(cuda, error, cuStreamWaitEvent, cuda->compute, cuda->uploaded, 0))
        return true;
    /* No fence would cover a copy that did start. */
    cuda->api.cuStreamSynchronize(cuda->transfer);
    return false;
}

static bool download(struct backend *backend, void *to, struct span from, size_t bytes,
                     struct error *error)
{
    struct cuda *cuda = (struct cuda *)backend;
    return DRIVER(cuda, error, cuMemcpyDtoHAsync, to, device_address(from), bytes, cuda->compute);
}

static bool clear(struct backend *backend, struct span span, size_t bytes, struct error *error)
{
    struct cuda *cuda = (struct cuda *)backend;
    return DRIVER(cuda, error, cuMemsetD32Async, device_address(span), 0, bytes / ELEMENT_BYTES,
                  cuda->compute);
}

static bool create_fence(struct backend *backend, void **fence, struct error *error)
{
    struct cuda *cuda = (struct cuda *)backend;
    CUevent event;
    if (!DRIVER(cuda, error, cuEventCreate, &event, CU_EVENT_DISABLE_TIMING))
        return false;
    *fence = event;
    return true;
}

static void destroy_fence(struct backend *backend, void *fence)
{
    ((struct cuda *)backend)->api.cuEventDestroy(fence);
}

static bool place_fence(struct backend *backend, void *fence, struct error *error)
{
    struct cuda *cuda = (struct cuda *)backend;
    return DRIVER(cuda, error, cuEventRecord, fence, cuda->compute);
}

static bool wait_for(struct backend *backend, void *fence, struct error *error)
{
    struct cuda *cuda = (struct cuda *)backend;
    return fence ? DRIVER(cuda, error, cuEventSynchronize, fence)
                 : DRIVER(cuda, error, cuStreamSynchronize, cuda->compute);
}

static bool prepare(struct backend *backend, struct instruction *instruction, struct error *error)
{
    bool recurrent = instruction->kind == INSTRUCTION_RECURRENT ||
                     instruction->kind == INSTRUCTION_RECURRENT_GRADIENT;
    return !recurrent || cuda_prepare_recurrent((struct cuda *)backend, instruction, error);
}

static void close_cuda(struct backend *backend)
{
    struct cuda *cuda = (struct cuda *)backend;
    const struct nvidia *api = &cuda->api;
    if (cuda->compute)
        api->cuStreamSynchronize(cuda->compute);
    if (cuda->no_dropout)
        api->cudnnDestroyDropoutDescriptor(cuda->no_dropout);
    if (cuda->cudnn)
        api->cudnnDestroy(cuda->cudnn);
    if (cuda->cublas)
        api->cublasDestroy(cuda->cublas);
    if (cuda->cublas_workspace)
        api->cuMemFree(cuda->cublas_workspace);
    if (cuda->module)
        api->cuModuleUnload(cuda->module);
    if (cuda->uploaded)
        api->cuEventDestroy(cuda->uploaded);
    if (cuda->transfer)
        api->cuStreamDestroy(cuda->transfer);
    if (cuda->compute)
        api->cuStreamDestroy(cuda->compute);
    if (cuda->context)
        api->cuDevicePrimaryCtxRelease(cuda->device);
    if (cuda->budget)
        cuda->budget->release(cuda->budget, LIBRARY_ALLOWANCE);
    free(cuda);
}

static bool find_card(struct cuda *cuda, int ordinal, struct error *error)
{
    int count = 0;
    CUresult started = cuda->api.cuInit(0);
    if (started != CUDA_ERROR_NO_DEVICE && (!driver_succeeded(cuda, started, "cuInit", error) ||
                                            !DRIVER(cuda, error, cuDeviceGetCount, &count)))
        return false;
    if (ordinal >= count)
        return FAIL(error, ERROR_NOT_FOUND, "Check nvidia-smi and CUDA_VISIBLE_DEVICES.",
                    "There is no %s: the driver shows %d cards", cuda->backend.name, count);
    return DRIVER(cuda, error, cuDeviceGet, &cuda->device, ordinal);
}

static bool open_queues(struct cuda *cuda, struct error *error)
{
#define KERNEL_NAME(name) "recurd_" #name,
    static const char *const names[] = {KERNEL_LIST(KERNEL_NAME)};
    bool ok = DRIVER(cuda, error, cuDevicePrimaryCtxRetain, &cuda->context, cuda->device) &&
              DRIVER(cuda, error, cuCtxSetCurrent, cuda->context) &&
              DRIVER(cuda, error, cuStreamCreate, &cuda->compute, CU_STREAM_NON_BLOCKING) &&
              DRIVER(cuda, error, cuStreamCreate, &cuda->transfer, CU_STREAM_NON_BLOCKING) &&
              DRIVER(cuda, error, cuEventCreate, &cuda->uploaded, CU_EVENT_DISABLE_TIMING) &&
              DRIVER(cuda, error, cuModuleLoadData, &cuda->module, recurd_fatbin);
    for (int i = 0; ok && i < KERNEL_COUNT; i++)
        ok = DRIVER(cuda, error, cuModuleGetFunction, &cuda->kernels[i], cuda->module, names[i]);
    return ok;
}

/* Setting cuBLAS's stream resets its workspace, so that comes second. Its default mathematics is
 * true float32. */
static bool open_handles(struct cuda *cuda, struct error *error)
{
    return CUBLAS(cuda, error, cublasCreate, &cuda->cublas) &&
           CUBLAS(cuda, error, cublasSetStream, cuda->cublas, cuda->compute) &&
           CUBLAS(cuda, error, cublasSetMathMode, cuda->cublas, CUBLAS_DEFAULT_MATH) &&
           DRIVER(cuda, error, cuMemAlloc, &cuda->cublas_workspace, CUBLAS_WORKSPACE_BYTES) &&
           CUBLAS(cuda, error, cublasSetWorkspace, cuda->cublas,
                  (void *)cuda->cublas_workspace, // NOLINT(performance-no-int-to-ptr)
                  CUBLAS_WORKSPACE_BYTES) &&
           CUDNN(cuda, error, cudnnCreate, &cuda->cudnn) &&
           CUDNN(cuda, error, cudnnSetStream, cuda->cudnn, cuda->compute) &&
           CUDNN(cuda, error, cudnnCreateDropoutDescriptor, &cuda->no_dropout) &&
           CUDNN(cuda, error, cudnnSetDropoutDescriptor, cuda->no_dropout, cuda->cudnn, 0, NULL, 0,
                 0);
}

static bool describe(struct cuda *cuda, int driver_version, struct error *error)
{
    char card[80];
    size_t free_bytes, total_bytes, cudnn = cuda->api.cudnnGetVersion();
    if (!DRIVER(cuda, error, cuDeviceGetName, card, sizeof card, cuda->device) ||
        !DRIVER(cuda, error, cuMemGetInfo, &free_bytes, &total_bytes))
        return false;
    text_append(cuda->backend.description, sizeof cuda->backend.description,
                "%s, driver for CUDA %d.%d, cuDNN %zu.%zu, cuBLAS %zu", card, driver_version / 1000,
                driver_version % 1000 / 10, cudnn / 10000, cudnn % 10000 / 100,
                cuda->api.cudnnGetCudartVersion() / 1000);
    text_make_printable(cuda->backend.description);
    cuda->backend.usable_bytes = free_bytes - LESSER(free_bytes / 2, HEADROOM_BYTES);
    return true;
}

static bool start(struct cuda *cuda, int ordinal, struct budget *budget, struct error *error)
{
    int version;
    if (!load_driver(&cuda->api, error) || !budget->reserve(budget, LIBRARY_ALLOWANCE, error))
        return false;
    cuda->budget = budget;
    return find_card(cuda, ordinal, error) && DRIVER(cuda, error, cuDriverGetVersion, &version) &&
           load_libraries(&cuda->api, version, error) && open_queues(cuda, error) &&
           open_handles(cuda, error) && describe(cuda, version, error);
}

struct backend *cuda_open(int ordinal, struct budget *budget, struct error *error)
{
    struct cuda *cuda = calloc(1, sizeof *cuda);
    if (!cuda) {
        (void)FAIL_OUT_OF_MEMORY(error);
        return NULL;
    }
    cuda->backend = (struct backend){
        .memory = {false, (size_t)1 << 46, allocate, release},
        .steps_in_flight = MAX_STEPS_IN_FLIGHT,
        .close = close_cuda,
        .allocate_pinned = allocate_pinned,
        .release_pinned = release_pinned,
        .upload = upload,
        .download = download,
        .clear = clear,
        .create_fence = create_fence,
        .destroy_fence = destroy_fence,
        .place_fence = place_fence,
        .wait = wait_for,
        .prepare = prepare,
        .unprepare = cuda_unprepare_recurrent,
        .execute = cuda_execute,
    };
    snprintf(cuda->backend.name, sizeof cuda->backend.name, "cuda:%d", ordinal);
    if (start(cuda, ordinal, budget, error))
        return &cuda->backend;
    close_cuda(&cuda->backend);
    return NULL;
}
