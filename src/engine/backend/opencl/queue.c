#include "engine/backend/opencl/queue.h"

#include <stdlib.h>

bool opencl_succeeded(struct opencl *cl, cl_int status, const char *call, struct error *error)
{
    if (status == CL_SUCCESS)
        return true;
    bool lacks_memory =
        status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY;
    error_set(error, lacks_memory ? ERROR_EXHAUSTED : ERROR_INTERNAL,
              lacks_memory
                  ? OPENCL_FULL_HINT
                  : "Run \"recurd doctor\", and look for a reset of the card in the kernel's log.",
              "%s failed on %s with %s", call, cl->backend.name, opencl_status_name(status).text);
    if (!lacks_memory && cl->fault.code == ERROR_NONE)
        cl->fault = *error;
    return false;
}

static bool is_healthy(const struct opencl *cl, struct error *error)
{
    if (cl->fault.code != ERROR_NONE)
        *error = cl->fault;
    return cl->fault.code == ERROR_NONE;
}

/* Copies that are still queued would write to host memory that their caller is about to free. */
static bool give_up(struct opencl *cl, struct error *error)
{
    cl->api.clFinish(cl->queue);
    if (cl->fault.code == ERROR_NONE) {
        cl->fault = *error;
        cl->fault.code = ERROR_INTERNAL;
    }
    return is_healthy(cl, error);
}

static void forget(struct opencl *cl, cl_event *event)
{
    if (*event)
        cl->api.clReleaseEvent(*event);
    *event = NULL;
}

/* A driver may hold commands back until it is told to flush them. */
static bool mark(struct opencl *cl, cl_event *event, struct error *error)
{
    forget(cl, event);
    if (!is_healthy(cl, error) ||
        !OPENCL(cl, error, clEnqueueMarkerWithWaitList, cl->queue, 0, NULL, event) ||
        !OPENCL(cl, error, clFlush, cl->queue))
        return give_up(cl, error);
    if (cl->selected != &cl->shared || !uses_speedup(&cl->backend, FEATURE_STREAMS))
        return true;
    if (!OPENCL(cl, error, clRetainEvent, *event))
        return give_up(cl, error);
    forget(cl, &cl->shared_mark);
    cl->shared_mark = *event;
    /* A run ends before the command that it has just counted. */
    cl->commands_before_mark = cl->commands - (event == &cl->end_of_last_run);
    return true;
}

static bool await(struct opencl *cl, cl_event event, struct error *error)
{
    return (is_healthy(cl, error) && (!event || OPENCL(cl, error, clWaitForEvents, 1, &event))) ||
           give_up(cl, error);
}

bool opencl_throttle(struct opencl *cl, struct error *error)
{
    if (++cl->commands % COMMANDS_IN_A_RUN != 0)
        return is_healthy(cl, error);
    return await(cl, cl->end_of_last_run, error) && mark(cl, &cl->end_of_last_run, error);
}

static bool upload(struct backend *backend, struct span to, const void *from, size_t bytes,
                   struct error *error)
{
    struct opencl *cl = (struct opencl *)backend;
    return bytes == 0 ||
           ENQUEUE(cl, error, clEnqueueWriteBuffer, to.buffer, CL_FALSE, to.offset, bytes, from);
}

static bool download(struct backend *backend, void *to, struct span from, size_t bytes,
                     struct error *error)
{
    struct opencl *cl = (struct opencl *)backend;
    return bytes == 0 ||
           ENQUEUE(cl, error, clEnqueueReadBuffer, from.buffer, CL_FALSE, from.offset, bytes, to);
}

static bool clear(struct backend *backend, struct span span, size_t bytes, struct error *error)
{
    static const uint32_t zero = 0;
    struct opencl *cl = (struct opencl *)backend;
    return bytes == 0 || ENQUEUE(cl, error, clEnqueueFillBuffer, span.buffer, &zero, sizeof zero,
                                 span.offset, bytes);
}

/* A fence holds the event of its latest marker. */
static bool create_fence(struct backend *backend, void **fence, struct error *error)
{
    (void)backend;
    *fence = calloc(1, sizeof(cl_event));
    return *fence || FAIL_OUT_OF_MEMORY(error);
}

static void destroy_fence(struct backend *backend, void *fence)
{
    forget((struct opencl *)backend, (cl_event *)fence);
    free(fence);
}

static bool place_fence(struct backend *backend, void *fence, struct error *error)
{
    return mark((struct opencl *)backend, (cl_event *)fence, error);
}

/* Unlike clFinish, waiting for a marker reports a command that has failed. */
static bool wait_for(struct backend *backend, void *fence, struct error *error)
{
    struct opencl *cl = (struct opencl *)backend;
    if (fence)
        return await(cl, *(cl_event *)fence, error);
    cl_event end = NULL;
    bool ok = mark(cl, &end, error) && await(cl, end, error);
    forget(cl, &end);
    return ok;
}

void opencl_offer_queue(struct backend *backend)
{
    backend->upload = upload;
    backend->download = download;
    backend->clear = clear;
    backend->create_fence = create_fence;
    backend->destroy_fence = destroy_fence;
    backend->place_fence = place_fence;
    backend->wait = wait_for;
}
