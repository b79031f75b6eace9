/* Each stream has a cuBLAS workspace, all of one size so that cuBLAS chooses the same algorithm on
 * any. Each also has a cuDNN handle, since a handle has streams and memory of its own. */
#include "engine/backend/cuda/streams.h"

#include "engine/backend/cuda/status.h"

#include <limits.h>
#include <stdlib.h>

/* What cuBLAS asks for; it would otherwise allocate during a step. */
#define CUBLAS_WORKSPACE_BYTES (4 * MIB)
#define CUBLAS_WORKSPACE_BYTES_FROM_HOPPER (32 * MIB)
/* For a stream and its cuDNN handle. These are estimates, since the libraries do not say. */
#define HANDLE_HOST_BYTES (2 * MIB)
#define HANDLE_DEVICE_BYTES (8 * MIB)
/* Two runs, with a library's launches between ours, stay well within the driver's queue. */
#define LAUNCHES_IN_A_RUN 128

static void select_stream(struct backend *backend, void *stream)
{
    struct cuda *cuda = (struct cuda *)backend;
    cuda->selected = stream ? stream : &cuda->shared;
    cuda->compute = cuda->selected->queue;
    cuda->cudnn = cuda->selected->cudnn;
}

/* Setting cuBLAS's stream resets its workspace, so that comes second. */
bool cuda_bind_cublas(struct cuda *cuda, struct error *error)
{
    if (cuda->cublas_stream == cuda->selected)
        return true;
    bool ok = CUBLAS(cuda, error, cublasSetStream, cuda->cublas, cuda->compute) &&
              CUBLAS(cuda, error, cublasSetWorkspace, cuda->cublas,
                     cuda->selected->cublas_workspace, cuda->backend.streams.scratch_bytes);
    cuda->cublas_stream = ok ? cuda->selected : NULL;
    return ok;
}

static bool create_handles(struct cuda *cuda, struct cuda_stream *stream, struct error *error)
{
    return DRIVER(cuda, error, cuStreamCreate, &stream->queue, CU_STREAM_NON_BLOCKING) &&
           CUDNN(cuda, error, cudnnCreate, &stream->cudnn) &&
           CUDNN(cuda, error, cudnnSetStream, stream->cudnn, stream->queue);
}

static void destroy_handles(struct cuda *cuda, const struct cuda_stream *stream)
{
    if (stream->cudnn)
        cuda->api.cudnnDestroy(stream->cudnn);
    if (stream->queue)
        cuda->api.cuStreamDestroy(stream->queue);
}

static bool follow_shared(struct cuda *cuda, const struct cuda_stream *stream, struct error *error)
{
    return DRIVER(cuda, error, cuEventRecord, cuda->handed_over, cuda->shared.queue) &&
           DRIVER(cuda, error, cuStreamWaitEvent, stream->queue, cuda->handed_over, 0);
}

static void *open_stream(struct backend *backend, struct span scratch, bool follows_shared,
                         struct error *error)
{
    struct cuda *cuda = (struct cuda *)backend;
    struct cuda_stream *stream = malloc(sizeof *stream);
    if (!stream) {
        (void)FAIL_OUT_OF_MEMORY(error);
        return NULL;
    }
    *stream = (struct cuda_stream){.cublas_workspace = device_pointer(scratch),
                                   .next = cuda->shared.next};
    if (create_handles(cuda, stream, error) &&
        (!follows_shared || follow_shared(cuda, stream, error)))
        return cuda->shared.next = stream;
    destroy_handles(cuda, stream);
    free(stream);
    return NULL;
}

static void close_stream(struct backend *backend, void *closed)
{
    struct cuda *cuda = (struct cuda *)backend;
    struct cuda_stream *stream = closed, *before = &cuda->shared;
    struct error ignored;
    cuda->api.cuStreamSynchronize(stream->queue);
    select_stream(backend, NULL);
    cuda_bind_cublas(cuda, &ignored);
    while (before->next != stream)
        before = before->next;
    before->next = stream->next;
    destroy_handles(cuda, stream);
    free(stream);
}

static bool shared_is_idle(struct backend *backend)
{
    struct cuda *cuda = (struct cuda *)backend;
    return cuda->api.cuStreamQuery(cuda->shared.queue) == CUDA_SUCCESS;
}

static enum fence_state poll_fence(struct backend *backend, void *fence)
{
    CUresult state = ((struct cuda *)backend)->api.cuEventQuery(fence);
    return state == CUDA_SUCCESS           ? FENCE_PASSED
           : state == CUDA_ERROR_NOT_READY ? FENCE_PENDING
                                           : FENCE_FAILED;
}

void cuda_wait_for_every_stream(struct cuda *cuda)
{
    for (const struct cuda_stream *stream = &cuda->shared; stream; stream = stream->next)
        if (stream->queue)
            cuda->api.cuStreamSynchronize(stream->queue);
}

/* Handles and events are for one thread at a time, so it has its own. */
struct thread_copy {
    struct cuda cuda;
    struct cuda_stream stream;
};

static void destroy_copy(struct backend *backend)
{
    struct thread_copy *copy = (struct thread_copy *)backend;
    struct cuda *cuda = &copy->cuda;
    cuda->api.cuStreamSynchronize(copy->stream.queue);
    CUevent events[] = {cuda->uploaded, cuda->drained, cuda->run_ends[0], cuda->run_ends[1]};
    for (size_t i = 0; i < COUNT_OF(events); i++)
        if (events[i])
            cuda->api.cuEventDestroy(events[i]);
    if (cuda->cublas)
        cuda->api.cublasDestroy(cuda->cublas);
    if (copy->stream.cudnn)
        cuda->api.cudnnDestroy(copy->stream.cudnn);
    free(copy);
}

static bool create_blocking_event(struct cuda *cuda, void **event, struct error *error)
{
    return DRIVER(cuda, error, cuEventCreate, (CUevent *)event,
                  CU_EVENT_DISABLE_TIMING | CU_EVENT_BLOCKING_SYNC);
}

static struct backend *copy_for_thread(struct backend *backend, void *stream, struct error *error)
{
    struct thread_copy *copy = malloc(sizeof *copy);
    if (!copy) {
        (void)FAIL_OUT_OF_MEMORY(error);
        return NULL;
    }
    *copy = (struct thread_copy){*(struct cuda *)backend, *(struct cuda_stream *)stream};
    struct cuda *cuda = &copy->cuda;
    cuda->updates.count = 0;
    cuda->cublas = NULL;
    cuda->cublas_stream = NULL;
    cuda->cublas_uses_tf32 = false;
    cuda->drained = cuda->uploaded = NULL;
    copy->stream.cudnn = NULL;
    if (!DRIVER(cuda, error, cuEventCreate, &cuda->uploaded, CU_EVENT_DISABLE_TIMING) ||
        !create_blocking_event(cuda, &cuda->drained, error) ||
        !create_blocking_event(cuda, &cuda->run_ends[0], error) ||
        !create_blocking_event(cuda, &cuda->run_ends[1], error) ||
        !CUBLAS(cuda, error, cublasCreate, &cuda->cublas) ||
        !CUBLAS(cuda, error, cublasSetMathMode, cuda->cublas, CUBLAS_DEFAULT_MATH) ||
        !CUDNN(cuda, error, cudnnCreate, &copy->stream.cudnn) ||
        !CUDNN(cuda, error, cudnnSetStream, copy->stream.cudnn, copy->stream.queue)) {
        destroy_copy(&cuda->backend);
        return NULL;
    }
    select_stream(&cuda->backend, &copy->stream);
    return &cuda->backend;
}

static bool enter(struct backend *copy, struct error *error)
{
    struct cuda *cuda = (struct cuda *)copy;
    return DRIVER(cuda, error, cuCtxSetCurrent, cuda->context);
}

bool cuda_pace_launches(struct cuda *cuda, struct error *error)
{
    if (!cuda->run_ends[0] || ++cuda->launches % LAUNCHES_IN_A_RUN != 0)
        return true;
    uint64_t run = cuda->launches / LAUNCHES_IN_A_RUN;
    return DRIVER(cuda, error, cuEventRecord, cuda->run_ends[run % 2], cuda->compute) &&
           (run == 1 || DRIVER(cuda, error, cuEventSynchronize, cuda->run_ends[(run + 1) % 2]));
}

/* The room is checked first, because on a full GPU cuDNN says only INTERNAL_ERROR. */
bool cuda_open_streams(struct cuda *cuda, struct error *error)
{
    struct device_memory *memory = &cuda->backend.memory;
    size_t bytes = cuda->platform.capability >= 90 ? CUBLAS_WORKSPACE_BYTES_FROM_HOPPER
                                                   : CUBLAS_WORKSPACE_BYTES;
    cuda->backend.streams = (struct device_streams){
        .scratch_bytes = bytes,
        .handle_charge = {USE_GRAPHS, HANDLE_HOST_BYTES, HANDLE_DEVICE_BYTES},
        .open = open_stream,
        .close = close_stream,
        .select = select_stream,
        .shared_is_idle = shared_is_idle,
        .poll = poll_fence};
    cuda->backend.threads = (struct device_threads){
        .cores = INT_MAX,
        .copy_charge = {USE_GRAPHS, 2 * HANDLE_HOST_BYTES, 2 * HANDLE_DEVICE_BYTES},
        .copy = copy_for_thread,
        .destroy_copy = destroy_copy,
        .enter = enter};
    if (!memory->check_room(memory, bytes, error) ||
        !CUBLAS(cuda, error, cublasCreate, &cuda->cublas) ||
        !DRIVER(cuda, error, cuEventCreate, &cuda->handed_over, CU_EVENT_DISABLE_TIMING))
        return false;
    cuda->shared.cublas_workspace = memory->allocate(memory, bytes, error);
    if (!cuda->shared.cublas_workspace || !create_handles(cuda, &cuda->shared, error))
        return false;
    select_stream(&cuda->backend, NULL);
    return cuda_bind_cublas(cuda, error);
}

void cuda_close_streams(struct cuda *cuda)
{
    if (cuda->cublas)
        cuda->api.cublasDestroy(cuda->cublas);
    destroy_handles(cuda, &cuda->shared);
    if (cuda->shared.cublas_workspace)
        cuda->api.cuMemFree((CUdeviceptr)cuda->shared.cublas_workspace);
    if (cuda->handed_over)
        cuda->api.cuEventDestroy(cuda->handed_over);
}
