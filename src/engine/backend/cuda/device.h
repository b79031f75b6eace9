/* What the files of the CUDA back end share. */
#ifndef RECURD_ENGINE_BACKEND_CUDA_DEVICE_H
#define RECURD_ENGINE_BACKEND_CUDA_DEVICE_H

#include "engine/backend/cuda/backend.h"
#include "engine/backend/cuda/libraries.h"
#include "engine/backend/gpu/queue.h"

struct cuda {
    struct backend backend;
    struct pending_updates updates;
    bool cublas_uses_tf32;
    struct nvidia api;
    struct cuda_platform platform;
    CUdevice device;
    char pci_address[32];
    bool has_tried_nvml;
    struct nvml {
        void *library, *gpu; /* NULL unless it has started */
    } nvml;
    size_t headroom_bytes;
    CUcontext context;
    CUstream compute, transfer; /* uploads have a stream of their own, to overlap arithmetic */
    CUevent uploaded;
    CUmodule module;
    CUfunction kernels[KERNEL_COUNT];
    cublasHandle_t cublas;
    CUdeviceptr cublas_workspace;
    cudnnHandle_t cudnn;
    cudnnDropoutDescriptor_t no_dropout;
};

/* Each calls a library function, and turns its failure into an error that names it. */
#define DRIVER(cuda, error, function, ...)                                                         \
    driver_succeeded(cuda, (cuda)->api.function(__VA_ARGS__), #function, error)
#define CUBLAS(cuda, error, function, ...)                                                         \
    cublas_succeeded(cuda, (cuda)->api.function(__VA_ARGS__), #function, error)
#define CUDNN(cuda, error, function, ...)                                                          \
    cudnn_succeeded(cuda, (cuda)->api.function(__VA_ARGS__), #function, error)

/* Makes the error one of exhaustion, and adds who holds the GPU's memory. */
void explain_full_gpu(struct cuda *cuda, struct error *error);
bool driver_succeeded(struct cuda *cuda, CUresult result, const char *call, struct error *error);
bool cublas_succeeded(struct cuda *cuda, cublasStatus_t status, const char *call,
                      struct error *error);
bool cudnn_succeeded(struct cuda *cuda, cudnnStatus_t status, const char *call,
                     struct error *error);

/* memory.c: fills in the back end's memory. */
bool cuda_open_memory(struct cuda *cuda, struct error *error);

/* graphs.c: fills in the back end's graphs. */
void cuda_offer_graphs(struct cuda *cuda);

/* holders.c: "pid 12 (python) holds 7.5 GiB, ...", or nothing if NVML cannot say. */
void nvml_describe_processes(const char *pci_address, char *text, size_t capacity);
/* The first starts NVML, and the second stops it. */
struct gpu_load cuda_measure_load(struct backend *backend);
void cuda_stop_measuring(struct cuda *cuda);

/* detours.c */
const char *cuda_explain_fallback(const struct instruction *instruction);

/* A buffer is its device address. An absent tensor gives NULL. */
static inline void *device_pointer(struct span span)
{
    return span.buffer ? (char *)span.buffer + span.offset : NULL;
}

static inline CUdeviceptr device_address(struct span span)
{
    return (CUdeviceptr)device_pointer(span);
}

struct gpu_queue cuda_queue(struct cuda *cuda, struct error *error);
bool cuda_execute(struct backend *backend, const struct instruction *instruction,
                  const struct span *operands, struct span scratch, struct error *error);

/* recurrent.c: only a layer that cuDNN runs has `prepared`. */
bool cuda_prepare(struct backend *backend, struct instruction *instruction, struct error *error);
void cuda_unprepare(struct backend *backend, struct instruction *instruction);
/* At most about so many. */
size_t cuda_recurrent_launches(const struct instruction *instruction);
bool cuda_execute_on_cudnn(struct cuda *cuda, const struct instruction *instruction,
                           const struct span *operands, struct span scratch, struct error *error);

#endif
