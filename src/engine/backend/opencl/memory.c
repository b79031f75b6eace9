#include "engine/backend/opencl/memory.h"

#include "engine/backend/opencl/queue.h"
#include "engine/backend/opencl/streams.h"
#include "memory/host.h"

#include <CL/cl_ext.h>
#include <malloc.h>

/* Drivers take a buffer's memory when it is first used, so it is used at once: a lack of it then
 * fails this request, and not some later step. */
static cl_int fill_new_buffer(struct opencl *cl, cl_mem buffer, size_t bytes)
{
    static const uint32_t zeros[MEMORY_ALIGNMENT / 2 / sizeof(uint32_t)];
    cl_event filled;
    cl_int status = cl->api.clEnqueueFillBuffer(cl->queue, buffer, zeros, sizeof zeros, 0, bytes, 0,
                                                NULL, &filled);
    if (status != CL_SUCCESS)
        return status;
    status = cl->api.clWaitForEvents(1, &filled);
    /* The wait says only that the command failed, and the event says why. */
    cl_int cause = CL_COMPLETE;
    if (status == CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST)
        cl->api.clGetEventInfo(filled, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof cause, &cause,
                               NULL);
    status = cause < 0 ? cause : status;
    cl->api.clReleaseEvent(filled);
    return status;
}

static void *create_buffer(struct opencl *cl, size_t bytes, struct error *error)
{
    /* With the queue empty, whatever fails below is this buffer's doing. */
    if (!cl->backend.wait(&cl->backend, NULL, error))
        return NULL;
    cl_int status;
    size_t padded = ROUND_UP(bytes, MEMORY_ALIGNMENT);
    cl_mem buffer = cl->api.clCreateBuffer(cl->context, CL_MEM_READ_WRITE, padded, NULL, &status);
    status = buffer ? fill_new_buffer(cl, buffer, padded) : status;
    if (buffer && status == CL_SUCCESS)
        return buffer;
    if (buffer)
        cl->api.clReleaseMemObject(buffer);
    /* Some drivers have the one status for a full device and for a fault. */
    opencl_succeeded(cl, status == CL_OUT_OF_RESOURCES ? CL_MEM_OBJECT_ALLOCATION_FAILURE : status,
                     "clCreateBuffer", error);
    error_prefix(error, "Cannot take %s on the device", text_bytes(bytes).text);
    return NULL;
}

static void *allocate(struct device_memory *memory, size_t bytes, struct error *error)
{
    struct opencl *cl = (struct opencl *)memory;
    struct opencl_stream *before = opencl_select_spare(cl);
    void *buffer = create_buffer(cl, bytes, error);
    opencl_select(&cl->backend, before);
    return buffer;
}

static void release(struct device_memory *memory, void *buffer, size_t bytes)
{
    (void)bytes;
    ((struct opencl *)memory)->api.clReleaseMemObject(buffer);
}

/* Memory that could not be wiped must not be used again, so a failure here ends the worker. */
static void wipe(struct device_memory *memory, struct span span, size_t bytes)
{
    struct opencl *cl = (struct opencl *)memory;
    struct error error;
    struct opencl_stream *before = opencl_select_spare(cl);
    if (!cl->backend.clear(&cl->backend, span, bytes, &error) && cl->fault.code == ERROR_NONE) {
        cl->fault = error;
        cl->fault.code = ERROR_INTERNAL;
    }
    cl->backend.wait(&cl->backend, NULL, &error);
    opencl_select(&cl->backend, before);
}

/* OpenCL has no pinned memory as such: its drivers copy from any. */
static void *allocate_pinned(struct backend *backend, size_t bytes, struct error *error)
{
    (void)backend;
    return host_allocate(bytes, error);
}

static void release_pinned(struct backend *backend, void *memory, size_t bytes)
{
    (void)backend;
    host_release(memory, bytes);
}

/* Only AMD's own driver can say. It gives the total and the largest piece, in KiB. */
static bool read_free_bytes(struct opencl *cl, uint64_t *bytes)
{
    size_t kibibytes[2] = {0};
    bool known = !cl->device.shares_host_memory &&
                 cl->api.clGetDeviceInfo(cl->device.id, CL_DEVICE_GLOBAL_FREE_MEMORY_AMD,
                                         sizeof kibibytes, kibibytes, NULL) == CL_SUCCESS;
    *bytes = known ? LESSER(kibibytes[0] * KIB, cl->device.bytes) : cl->device.bytes;
    return known;
}

static bool measure_room(struct opencl *cl, size_t needed, uint64_t *room, struct error *error)
{
    uint64_t free_bytes;
    read_free_bytes(cl, &free_bytes);
    if (gpu_check_room(&cl->backend, needed, free_bytes, cl->device.bytes, room, error))
        return true;
    text_copy(error->hint, sizeof error->hint, OPENCL_FULL_HINT);
    return false;
}

static bool check_room(struct device_memory *memory, size_t bytes, struct error *error)
{
    uint64_t room;
    return measure_room((struct opencl *)memory, bytes, &room, error);
}

static bool usable_bytes(struct backend *backend, uint64_t *bytes, struct diagnosis *diagnosis,
                         struct error *error)
{
    struct opencl *cl = (struct opencl *)backend;
    uint64_t free_bytes;
    if (!measure_room(cl, 2 * MIB, bytes, error))
        return false;
    const char *remark = "the driver does not say what other programs hold";
    if (cl->device.shares_host_memory)
        remark = "it is host memory, and counts against that budget too";
    else if (read_free_bytes(cl, &free_bytes))
        remark = "the rest is in use";
    diagnosis_note(diagnosis, "device memory",
                   "%s can be taken on %s, beyond %s of headroom, in buffers of up to %s; %s",
                   text_bytes(*bytes).text, backend->name,
                   text_bytes(gpu_headroom(cl->device.bytes)).text,
                   text_bytes(backend->memory.max_buffer_bytes).text, remark);
    return true;
}

static bool spare_bytes(struct backend *backend, uint64_t *bytes)
{
    struct opencl *cl = (struct opencl *)backend;
    struct error ignored;
    return read_free_bytes(cl, bytes) && measure_room(cl, 0, bytes, &ignored);
}

bool opencl_open_memory(struct opencl *cl, struct error *error)
{
    struct backend *backend = &cl->backend;
    backend->memory = (struct device_memory){
        .shares_host_memory = cl->device.shares_host_memory,
        .max_buffer_bytes = cl->device.max_buffer_bytes / MEMORY_ALIGNMENT * MEMORY_ALIGNMENT,
        .allocate = allocate,
        .release = release,
        .wipe = wipe,
        .check_room = check_room};
    backend->usable_bytes = usable_bytes;
    backend->spare_bytes = spare_bytes;
    backend->allocate_pinned = allocate_pinned;
    backend->release_pinned = release_pinned;
    /* A driver may take its buffers from malloc, which would otherwise keep freed ones of up to
     * 32 MiB after the ledger has let them go. */
    if (cl->device.shares_host_memory)
        mallopt(M_MMAP_THRESHOLD, HOST_MAPPED_BYTES);
    cl->slice_sums = allocate(&backend->memory, SLICE_SUMS_BYTES, error);
    return cl->slice_sums != NULL;
}
