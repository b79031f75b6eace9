/* Opening the GPU, and its queues. */
#include "engine/backend/cuda/backend.h"

#include "base/util.h"
#include "engine/backend/cuda/cudnn/fallback_reasons.h"
#include "engine/backend/cuda/cudnn/recurrent.h"
#include "engine/backend/cuda/execute.h"
#include "engine/backend/cuda/graphs.h"
#include "engine/backend/cuda/memory.h"
#include "engine/backend/cuda/nvml.h"
#include "engine/backend/cuda/pairs.h"
#include "engine/backend/cuda/queue.h"
#include "engine/backend/cuda/samples.h"
#include "engine/backend/cuda/search/probe.h"
#include "engine/backend/cuda/status.h"
#include "engine/backend/cuda/streams.h"

#include <stdio.h>
#include <stdlib.h>

/* Host memory that the libraries take as they load, 153 to 259 MiB in those that were measured, and
 * then for the context and the self-check, after which an H100's worker has 570 MiB in all. */
#define FIRST_ALLOWANCE_BYTES (384 * MIB)
#define CONTEXT_HOST_BYTES (448 * MIB)
/* A sleeping thread takes tens of microseconds to wake, which is much of a small step. */
#define POLL_MICROSECONDS 200

extern const unsigned char recurd_fatbin[];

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
    if (!DRIVER(cuda, error, cuEventCreate, &event,
                CU_EVENT_DISABLE_TIMING | CU_EVENT_BLOCKING_SYNC))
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
    if (!fence && !place_fence(backend, cuda->drained, error)) {
        cuda->api.cuStreamSynchronize(cuda->compute);
        return false;
    }
    fence = fence ? fence : cuda->drained;
    uint64_t started = monotonic_microseconds();
    do {
        CUresult state = cuda->api.cuEventQuery(fence);
        if (state != CUDA_ERROR_NOT_READY)
            return driver_succeeded(cuda, state, "cuEventQuery", error);
    } while (monotonic_microseconds() - started < POLL_MICROSECONDS);
    return DRIVER(cuda, error, cuEventSynchronize, fence);
}

static void close_cuda(struct backend *backend)
{
    struct cuda *cuda = (struct cuda *)backend;
    const struct nvidia *api = &cuda->api;
    cuda_wait_for_every_stream(cuda);
    cuda_stop_measuring(cuda);
    if (cuda->no_dropout)
        api->cudnnDestroyDropoutDescriptor(cuda->no_dropout);
    cuda_close_streams(cuda);
    if (cuda->module)
        api->cuModuleUnload(cuda->module);
    if (cuda->drained)
        api->cuEventDestroy(cuda->drained);
    if (cuda->uploaded)
        api->cuEventDestroy(cuda->uploaded);
    if (cuda->transfer)
        api->cuStreamDestroy(cuda->transfer);
    if (cuda->context)
        api->cuDevicePrimaryCtxRelease(cuda->device);
    gpu_set_allowance(&cuda->backend, 0, NULL);
    free(cuda);
}

struct gpu {
    CUdevice device;
    char name[80];
    int capability;
    size_t bytes;
};

static bool read_gpu(struct cuda *cuda, int ordinal, struct gpu *gpu, struct error *error)
{
    int major, minor;
    if (!DRIVER(cuda, error, cuDeviceGet, &gpu->device, ordinal) ||
        !DRIVER(cuda, error, cuDeviceGetName, gpu->name, sizeof gpu->name, gpu->device) ||
        !DRIVER(cuda, error, cuDeviceTotalMem, &gpu->bytes, gpu->device) ||
        !DRIVER(cuda, error, cuDeviceGetAttribute, &major,
                CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, gpu->device) ||
        !DRIVER(cuda, error, cuDeviceGetAttribute, &minor,
                CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, gpu->device))
        return false;
    gpu->capability = 10 * major + minor;
    return true;
}

static void note_gpu(struct diagnosis *diagnosis, int ordinal, const struct gpu *gpu)
{
    diagnosis_note(diagnosis, "card", "cuda:%d is %s, compute capability %d.%d, with %s", ordinal,
                   gpu->name, gpu->capability / 10, gpu->capability % 10,
                   text_bytes(gpu->bytes).text);
}

static bool count_gpus(struct cuda *cuda, int ordinal, int *count, struct error *error)
{
    *count = 0;
    CUresult started = cuda->api.cuInit(0);
    if (started != CUDA_ERROR_NO_DEVICE && (!driver_succeeded(cuda, started, "cuInit", error) ||
                                            !DRIVER(cuda, error, cuDeviceGetCount, count)))
        return false;
    return ordinal < *count ||
           FAIL(error, ERROR_NOT_FOUND, "Check nvidia-smi and CUDA_VISIBLE_DEVICES.",
                "There is no %s: the driver shows %d cards", cuda->backend.name, *count);
}

static bool list_other_gpus(struct cuda *cuda, struct gpu_options options, int count,
                            struct error *error)
{
    struct other_gpus *later = options.later;
    later->count = 0;
    for (int ordinal = options.ordinal + 1; ordinal < LESSER(count, MAX_GPUS); ordinal++) {
        struct gpu gpu;
        struct error unsuited;
        if (!read_gpu(cuda, ordinal, &gpu, error))
            return false;
        note_gpu(options.diagnosis, ordinal, &gpu);
        if (cudnn_supports_gpu(&cuda->api, gpu.capability, &unsuited)) {
            later->gpus[later->count].ordinal = ordinal;
            later->gpus[later->count++].bytes = gpu.bytes;
        } else {
            error_prefix(&unsuited, "cuda:%d cannot be used", ordinal);
            diagnosis_problem(options.diagnosis, "card", &unsuited);
        }
    }
    return true;
}

/* Libraries cannot be unloaded, so a process keeps to the first that it has found. */
static bool open_libraries(struct cuda *cuda, struct gpu_options options, struct error *error)
{
    static struct library_paths paths;
    static bool has_found;
    if (!gpu_set_allowance(&cuda->backend, FIRST_ALLOWANCE_BYTES, error))
        return false;
    int milliseconds =
        options.probe_milliseconds ? options.probe_milliseconds : MAX_PROBE_MILLISECONDS;
    has_found = has_found || probe_for_libraries(cuda->platform, milliseconds, &paths, error);
    return has_found &&
           load_libraries(&cuda->api, &paths, cuda->platform, options.diagnosis, error) &&
           gpu_allow_growth(&cuda->backend, CONTEXT_HOST_BYTES, error);
}

/* There is a persistent kernel for up to 32, 64, 96 and 128 units. The speed-ups that come after it
 * are tested at its limit, and beyond that. */
static struct feature_support support(enum feature feature)
{
    static const struct feature_support features[FEATURE_COUNT] = {
        [FEATURE_LSTM] = {.name = "cuDNN's LSTM", .test_units = {12}},
        [FEATURE_GRU] = {.name = "cuDNN's GRU", .test_units = {12}},
        [FEATURE_STACKED_LAYERS] = {.name = "Running stacked layers in one call of cuDNN"},
        [FEATURE_KEPT_WEIGHTS] = {.name = "Keeping cuDNN's weights from step to step"},
        [FEATURE_PERSISTENT] = {.test_units = {12, 50, 80, MAX_PERSISTENT_UNITS}},
        [FEATURE_TILED_STEPS] = {.test_units = {MAX_PERSISTENT_UNITS + 3}},
        [FEATURE_CONVOLUTION] = {.name = "cuDNN's convolution"},
        [FEATURE_REPLAY] = {.test_units = {MAX_PERSISTENT_UNITS, MAX_PERSISTENT_UNITS + 1}},
        [FEATURE_STREAMS] = {.test_units = {12}},
        [FEATURE_TENSOR_CORES] = {.test_units = {MAX_PERSISTENT_UNITS + 3}},
        [FEATURE_TF32] = {.test_units = {MAX_PERSISTENT_UNITS, MAX_PERSISTENT_UNITS + 1}},
    };
    struct feature_support answer = features[feature];
    answer.is_supported = true;
    answer.remedy =
        feature > FEATURE_RECURRENT
            ? "Work goes on without it, more slowly. A newer driver or cuDNN may help."
            : "Reinstall or update NVIDIA's driver, cuBLAS and cuDNN, or use --device cpu.";
    return answer;
}

/* Before Ampere, tensor cores have neither TF32 nor bfloat16. */
static void choose_speedups(struct cuda *cuda, struct gpu_options options)
{
    const uint32_t need_ampere = 1u << FEATURE_TENSOR_CORES | 1u << FEATURE_TF32;
    struct backend *backend = &cuda->backend;
    bool is_older = cuda->platform.capability < 80;
    if (is_older && options.speedups >> FEATURE_TF32 & 1)
        diagnosis_absence(options.diagnosis, "card", "%s has no TF32, so --tf32 changes nothing",
                          backend->name);
    backend->speedups_wanted = options.speedups & ~(is_older ? need_ampere : 0);
    /* Only these two kernels run pairs. */
    if (!(options.speedups & (1u << FEATURE_SMALL_PRODUCTS | 1u << FEATURE_PERSISTENT)))
        backend->speedups_wanted &= ~(1u << FEATURE_PAIRS);
    backend->precisions = 1u << PRECISION_TF32 | 1u << PRECISION_BFLOAT16 | 1u << PRECISION_FLOAT16;
}

/* Everything that can be learnt without taking any of the GPU's memory. */
static bool identify_gpu(struct cuda *cuda, struct gpu_options options, struct error *error)
{
    int driver, count;
    struct gpu gpu;
    if (!load_driver(&cuda->api, &driver, options.diagnosis, error) ||
        !count_gpus(cuda, options.ordinal, &count, error) ||
        !read_gpu(cuda, options.ordinal, &gpu, error) ||
        !DRIVER(cuda, error, cuDeviceGetPCIBusId, cuda->pci_address, sizeof cuda->pci_address,
                gpu.device))
        return false;
    note_gpu(options.diagnosis, options.ordinal, &gpu);
    if (gpu.capability < OLDEST_CAPABILITY)
        return FAIL(error, ERROR_PRECONDITION, "Use a newer card, or --device cpu.",
                    "The card is too old: %s has compute capability %d.%d, and cuDNN 9 needs 5.0",
                    gpu.name, gpu.capability / 10, gpu.capability % 10);
    cuda->device = gpu.device;
    cuda->platform = (struct cuda_platform){driver, gpu.capability};
    choose_speedups(cuda, options);
    if (!open_libraries(cuda, options, error))
        return false;
    size_t cudnn = cuda->api.cudnnGetVersion();
    text_append(cuda->backend.description, sizeof cuda->backend.description,
                "%s, driver for CUDA %d.%d, cuDNN %zu.%zu, cuBLAS %zu", gpu.name, driver / 1000,
                driver % 1000 / 10, cudnn / 10000, cudnn % 10000 / 100,
                cuda->api.cudnnGetCudartVersion() / 1000);
    text_make_printable(cuda->backend.description);
    return !options.later || list_other_gpus(cuda, options, count, error);
}

static bool open_queues(struct cuda *cuda, struct error *error)
{
    static const char *const names[] = {KERNEL_LIST(KERNEL_NAME) CUDA_KERNEL_LIST(KERNEL_NAME)
                                            PERSISTENT_KERNEL_LIST(PERSISTENT_KERNEL_NAME)};
    /* By default a thread that waits for the GPU spins. */
    bool ok =
        DRIVER(cuda, error, cuDevicePrimaryCtxSetFlags, cuda->device, CU_CTX_SCHED_BLOCKING_SYNC) &&
        DRIVER(cuda, error, cuDevicePrimaryCtxRetain, &cuda->context, cuda->device) &&
        DRIVER(cuda, error, cuCtxSetCurrent, cuda->context) &&
        DRIVER(cuda, error, cuStreamCreate, &cuda->transfer, CU_STREAM_NON_BLOCKING) &&
        DRIVER(cuda, error, cuEventCreate, &cuda->uploaded, CU_EVENT_DISABLE_TIMING) &&
        create_fence(&cuda->backend, &cuda->drained, error) &&
        DRIVER(cuda, error, cuModuleLoadData, &cuda->module, recurd_fatbin);
    for (int i = 0; ok && i < CUDA_KERNEL_COUNT; i++)
        ok = DRIVER(cuda, error, cuModuleGetFunction, &cuda->kernels[i], cuda->module, names[i]);
    return ok &&
           DRIVER(cuda, error, cuDeviceGetAttribute, &cuda->backend.multiprocessors,
                  CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, cuda->device) &&
           (!ALLOWS_OVERFLOW(cuda->platform.capability) ||
            DRIVER(cuda, error, cuFuncSetAttribute, cuda->kernels[KERNEL_persistent_LSTM_128],
                   CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, OVERFLOW_BYTES));
}

/* cuBLAS's default mathematics is true float32. */
static bool open_handles(struct cuda *cuda, struct error *error)
{
    return cuda_open_streams(cuda, error) &&
           CUBLAS(cuda, error, cublasSetMathMode, cuda->cublas, CUBLAS_DEFAULT_MATH) &&
           CUDNN(cuda, error, cudnnCreateDropoutDescriptor, &cuda->no_dropout) &&
           CUDNN(cuda, error, cudnnSetDropoutDescriptor, cuda->no_dropout, cuda->cudnn, 0, NULL, 0,
                 0);
}

struct backend *cuda_open(struct gpu_options options, struct error *error)
{
    struct cuda *cuda = calloc(1, sizeof *cuda);
    if (!cuda) {
        (void)FAIL_OUT_OF_MEMORY(error);
        return NULL;
    }
    cuda->backend = (struct backend){

        .allowance.budget = options.budget,
        .steps_in_flight = MAX_STEPS_IN_FLIGHT,
        .close = close_cuda,
        .support = support,
        .upload = upload,
        .download = download,
        .clear = clear,
        .copy_directly = cuda_copy_directly,
        .cut_batches = cuda_cut_batches,
        .create_fence = create_fence,
        .destroy_fence = destroy_fence,
        .place_fence = place_fence,
        .wait = wait_for,
        .prepare = cuda_prepare,
        .unprepare = cuda_unprepare,
        .execute = cuda_execute,
        .can_pair = cuda_can_pair,
        .can_stack = cuda_can_stack,
        .execute_together = cuda_execute_together,
        .fill_kept = cuda_fill_kept,
    };
    cuda->backend.explain_fallback = cuda_explain_fallback;
    snprintf(cuda->backend.name, sizeof cuda->backend.name, "cuda:%d", options.ordinal);
    if (identify_gpu(cuda, options, error) && open_queues(cuda, error) &&
        cuda_open_memory(cuda, error) && open_handles(cuda, error)) {
        cuda_offer_graphs(cuda);
        return &cuda->backend;
    }
    close_cuda(&cuda->backend);
    return NULL;
}
