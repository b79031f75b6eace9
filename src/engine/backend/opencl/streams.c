#include "engine/backend/opencl/streams.h"

#include "engine/backend/opencl/queue.h"

#include <stdlib.h>

/* An estimate, for the commands that a driver keeps for a queue. */
#define QUEUE_HOST_BYTES (2 * MIB)

void opencl_select(struct backend *backend, void *stream)
{
    struct opencl *cl = (struct opencl *)backend;
    *cl->selected =
        (struct opencl_stream){cl->queue, cl->slice_sums, cl->end_of_last_run, cl->commands};
    cl->selected = stream ? stream : &cl->shared;
    cl->queue = cl->selected->queue;
    cl->slice_sums = cl->selected->slice_sums;
    cl->end_of_last_run = cl->selected->end_of_last_run;
    cl->commands = cl->selected->commands;
}

struct opencl_stream *opencl_select_spare(struct opencl *cl)
{
    struct opencl_stream *before = cl->selected;
    cl_int ignored;
    const struct device_memory *memory = &cl->backend.memory;
    /* Two queues may not write one buffer, and a heap's spans share theirs. */
    if (!uses_speedup(&cl->backend, FEATURE_STREAMS) || !memory->settle || memory->heap)
        return before;
    if (!cl->spare.queue)
        cl->spare.queue = cl->api.clCreateCommandQueue(cl->context, cl->device.id, 0, &ignored);
    if (cl->spare.queue)
        opencl_select(&cl->backend, &cl->spare);
    return before;
}

static void release_queue(struct opencl *cl, const struct opencl_stream *stream)
{
    if (stream->queue)
        cl->api.clFinish(stream->queue);
    if (stream->end_of_last_run)
        cl->api.clReleaseEvent(stream->end_of_last_run);
    if (stream->queue)
        cl->api.clReleaseCommandQueue(stream->queue);
}

static bool follow_shared(struct opencl *cl, cl_command_queue queue, struct error *error)
{
    cl_command_queue shared = cl->selected == &cl->shared ? cl->queue : cl->shared.queue;
    cl_event end = NULL, start = NULL;
    bool ok = OPENCL(cl, error, clEnqueueMarkerWithWaitList, shared, 0, NULL, &end) &&
              OPENCL(cl, error, clFlush, shared) &&
              OPENCL(cl, error, clEnqueueMarkerWithWaitList, queue, 1, &end, &start);
    if (start)
        cl->api.clReleaseEvent(start);
    if (end)
        cl->api.clReleaseEvent(end);
    return ok;
}

/* The scratch memory is a buffer of its own, since streams are off wherever there is a heap. */
static void *open_stream(struct backend *backend, struct span scratch, bool follows_shared,
                         struct error *error)
{
    struct opencl *cl = (struct opencl *)backend;
    struct opencl_stream *stream = malloc(sizeof *stream);
    if (!stream) {
        (void)FAIL_OUT_OF_MEMORY(error);
        return NULL;
    }
    cl_int status;
    *stream = (struct opencl_stream){
        .queue = cl->api.clCreateCommandQueue(cl->context, cl->device.id, 0, &status),
        .slice_sums = scratch.buffer};
    if (!stream->queue)
        error_set(error, ERROR_EXHAUSTED, NULL, "The driver gives no further queue: %s",
                  opencl_status_name(status).text);
    else if (!follows_shared || follow_shared(cl, stream->queue, error))
        return stream;
    release_queue(cl, stream);
    free(stream);
    return NULL;
}

static void close_stream(struct backend *backend, void *stream)
{
    opencl_select(backend, NULL);
    release_queue((struct opencl *)backend, stream);
    free(stream);
}

static enum fence_state state_of(struct opencl *cl, cl_event event)
{
    cl_int state = CL_COMPLETE;
    if (cl->fault.code != ERROR_NONE ||
        (event && cl->api.clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state,
                                         &state, NULL) != CL_SUCCESS))
        return FENCE_FAILED;
    return state == CL_COMPLETE ? FENCE_PASSED : state < 0 ? FENCE_FAILED : FENCE_PENDING;
}

static enum fence_state poll_fence(struct backend *backend, void *fence)
{
    return state_of((struct opencl *)backend, *(cl_event *)fence);
}

/* OpenCL cannot be asked about a queue, only about the last marker in it. */
static bool shared_is_idle(struct backend *backend)
{
    struct opencl *cl = (struct opencl *)backend;
    uint64_t commands = cl->selected == &cl->shared ? cl->commands : cl->shared.commands;
    return commands == cl->commands_before_mark && state_of(cl, cl->shared_mark) == FENCE_PASSED;
}

void opencl_offer_streams(struct opencl *cl)
{
    cl->selected = &cl->shared;
    cl->backend.streams =
        (struct device_streams){.scratch_bytes = SLICE_SUMS_BYTES,
                                .handle_charge = {USE_GRAPHS, QUEUE_HOST_BYTES, 0},
                                .open = open_stream,
                                .close = close_stream,
                                .select = opencl_select,
                                .shared_is_idle = shared_is_idle,
                                .poll = poll_fence};
}

void opencl_close_streams(struct opencl *cl)
{
    opencl_select(&cl->backend, NULL);
    release_queue(cl, &cl->spare);
    if (cl->shared_mark)
        cl->api.clReleaseEvent(cl->shared_mark);
}
