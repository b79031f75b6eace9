/* Versions, error texts and handles. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cudnn/model.h"
#include <dlfcn.h>

#define LIBRARY_VERSION 91002
#define RUNTIME_VERSION 12090

#define STATUS_CASE(status)                                                                        \
    case status:                                                                                   \
        return #status

size_t cudnnGetVersion(void)
{
    SIM_LOCK();
    sim.call = __func__;
    return sim_number_setting("RECURD_FAKE_CUDA_CUDNN", LIBRARY_VERSION);
}

/* Loads it as the real libraries do: by name alone, and for good. 0 if there is none. */
static size_t cuda_version_of(const char *part)
{
    void *library = dlopen(part, RTLD_NOW);
    size_t (*version)(void) =
        library ? (size_t (*)(void))dlsym(library, "fake_cuda_graph_cuda_version") : NULL;
    return version ? version() : 0;
}

size_t cudnnGetCudartVersion(void)
{
    SIM_LOCK();
    sim.call = __func__;
    size_t version = cuda_version_of("libcudnn_graph.so.9");
    return version ? version : sim_number_setting("RECURD_FAKE_CUDA_CUDNN_CUDA", RUNTIME_VERSION);
}

const char *cudnnGetErrorString(cudnnStatus_t status)
{
    switch (status) {
        STATUS_CASE(CUDNN_STATUS_SUCCESS);
        STATUS_CASE(CUDNN_STATUS_NOT_INITIALIZED);
        STATUS_CASE(CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH);
        STATUS_CASE(CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED);
        STATUS_CASE(CUDNN_STATUS_BAD_PARAM);
        STATUS_CASE(CUDNN_STATUS_BAD_PARAM_NULL_POINTER);
        STATUS_CASE(CUDNN_STATUS_NOT_SUPPORTED);
        STATUS_CASE(CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH);
        STATUS_CASE(CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE);
        STATUS_CASE(CUDNN_STATUS_INTERNAL_ERROR);
        STATUS_CASE(CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED);
        STATUS_CASE(CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED);
        STATUS_CASE(CUDNN_STATUS_EXECUTION_FAILED);
        STATUS_CASE(CUDNN_STATUS_EXECUTION_FAILED_CUDA_DRIVER);
        STATUS_CASE(CUDNN_STATUS_EXECUTION_FAILED_CUBLAS);
        STATUS_CASE(CUDNN_STATUS_EXECUTION_FAILED_CUDART);
    default:
        return "an unknown status";
    }
}

/* Reading the message clears it. */
void cudnnGetLastErrorString(char *message, size_t max_size)
{
    bool ours = strncmp(sim_last_message, "cudnn", strlen("cudnn")) == 0;
    if (message)
        snprintf(message, max_size, "%s", ours ? sim_last_message : "");
    sim_last_message[0] = '\0';
}

/* As the real libraries do, it keeps this until the process ends. */
static void take_host_memory(void)
{
    static volatile char *taken;
    size_t bytes = sim_number_setting("RECURD_FAKE_CUDA_HOST_MEMORY", 0);
    if (taken || bytes == 0)
        return;
    taken = malloc(bytes);
    for (size_t at = 0; taken && at < bytes; at += 4096)
        taken[at] = 1;
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle)
{
    SIM_ENTER(DNN, SIM_NEEDS_CONTEXT);
    DNN_REQUIRE(handle, "the result pointer is null");
    if (sim_forbid_unsafe_call() || sim_is_crowded_out(SIM_HANDLE_BYTES))
        return CUDNN_STATUS_INTERNAL_ERROR;
    size_t graph = cuda_version_of("libcudnn_graph.so.9");
    size_t engines = graph ? cuda_version_of("libcudnn_engines_precompiled.so.9") : 0;
    if (engines && engines != graph)
        return CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH;
    take_host_memory();
    *handle = sim_handle(sim_create(SIM_CUDNN_HANDLE, sizeof(struct handle), 1));
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle)
{
    SIM_ENTER_TO_DESTROY(DNN, SIM_NEEDS_CONTEXT);
    struct handle *dnn = sim_find(SIM_CUDNN_HANDLE, handle);
    if (!dnn)
        return CUDNN_STATUS_BAD_PARAM;
    sim_forbid_in_capture(SIM_EVERY_STREAM, "destroying a handle");
    sim_finish_all(); /* documented to synchronise the device */
    sim_destroy(dnn);
    return admission;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId)
{
    SIM_ENTER(DNN, SIM_NEEDS_CONTEXT);
    struct handle *dnn = sim_find(SIM_CUDNN_HANDLE, handle);
    if (!dnn)
        return CUDNN_STATUS_BAD_PARAM;
    if (sim_find_stream(streamId) < 0)
        return CUDNN_STATUS_BAD_PARAM_STREAM_MISMATCH;
    dnn->stream = streamId;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t dnn_check_overlap(const struct sim_work *work)
{
    const struct sim_access *first = work->accesses, *end = first + work->access_count;
    for (const struct sim_access *a = first; a < end; a++)
        for (const struct sim_access *b = first; b < end; b++)
            DNN_REQUIRE(a == b || a->mode != SIM_WRITES || !sim_overlap(a, b), "%s overlaps %s",
                        a->name, b->name);
    return CUDNN_STATUS_SUCCESS;
}
