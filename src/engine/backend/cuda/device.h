/* The state of an open CUDA back end. */
#ifndef RECURD_ENGINE_BACKEND_CUDA_DEVICE_H
#define RECURD_ENGINE_BACKEND_CUDA_DEVICE_H

#include "engine/backend/cuda/libraries.h"
#include "engine/backend/gpu/gpu.h"
#include "engine/backend/gpu/queue.h"

struct cuda_stream {
    CUstream queue;
    cudnnHandle_t cudnn;
    void *cublas_workspace;
    struct cuda_stream *next;
};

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
    struct cuda_stream shared; /* those of workspaces follow it in a list */
    const struct cuda_stream *selected, *cublas_stream;
    CUstream compute;    /* the selected stream's */
    cudnnHandle_t cudnn; /* likewise */
    CUstream transfer;   /* uploads have a stream of their own, to overlap arithmetic */
    CUevent uploaded, handed_over;
    void *drained;     /* the fence with which all of a stream is waited for */
    void *run_ends[2]; /* events; only in a thread's copy */
    uint64_t launches;
    CUmodule module;
    CUfunction kernels[CUDA_KERNEL_COUNT];
    cublasHandle_t cublas;
    cudnnDropoutDescriptor_t no_dropout;
};

/* A buffer is its device address. An absent tensor gives NULL. */
static inline void *device_pointer(struct span span)
{
    return span.buffer ? (char *)span.buffer + span.offset : NULL;
}

/* The default rounds to TF32 from Ampere on, which is as exact as the other precisions, and unlike
 * them needs no converted copies of the tensors. */
static inline cudnnMathType_t cudnn_math(enum precision precision)
{
    return precision == PRECISION_FLOAT32 ? CUDNN_FMA_MATH : CUDNN_DEFAULT_MATH;
}

static inline CUdeviceptr device_address(struct span span)
{
    return (CUdeviceptr)device_pointer(span);
}

#endif
