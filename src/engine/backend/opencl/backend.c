/* Opening and closing the device. */
#include "engine/backend/opencl/backend.h"

#include "engine/backend/gpu/execute.h"
#include "engine/backend/opencl/enumeration.h"
#include "engine/backend/opencl/execute.h"
#include "engine/backend/opencl/memory.h"
#include "engine/backend/opencl/program.h"
#include "engine/backend/opencl/queue.h"
#include "engine/backend/opencl/streams.h"

#include <inttypes.h>
#include <stdlib.h>

#define OPENCL_SPEEDUPS                                                                            \
    (1u << FEATURE_FUSED_OPTIMIZER | 1u << FEATURE_DEVICE_METRICS | 1u << FEATURE_STREAMS)

/* No library runs layers here, so the plain ones are also tested on our own kernels. */
static struct feature_support support(enum feature feature)
{
    if (feature > FEATURE_RECURRENT)
        return (struct feature_support){
            OPENCL_SPEEDUPS >> feature & 1,
            .remedy = "Work goes on without it, more slowly. A newer driver may help.",
            .test_units = {feature == FEATURE_STREAMS ? 12 : 0}};
    return (struct feature_support){
        true, .remedy = "Reinstall or update the OpenCL driver, or use --device cpu.",
        .test_units = {feature == FEATURE_RECURRENT ? 12 : 0}};
}

static void close_opencl(struct backend *backend)
{
    struct opencl *cl = (struct opencl *)backend;
    const struct opencl_api *api = &cl->api;
    opencl_close_streams(cl);
    if (cl->queue)
        api->clFinish(cl->queue);
    if (cl->end_of_last_run)
        api->clReleaseEvent(cl->end_of_last_run);
    if (cl->slice_sums)
        api->clReleaseMemObject(cl->slice_sums);
    for (int i = 0; i < OPENCL_KERNEL_COUNT && cl->kernels[i]; i++)
        api->clReleaseKernel(cl->kernels[i]);
    if (cl->program)
        api->clReleaseProgram(cl->program);
    if (cl->queue)
        api->clReleaseCommandQueue(cl->queue);
    if (cl->context)
        api->clReleaseContext(cl->context);
    gpu_set_allowance(backend, 0, NULL);
    free(cl);
}

static void describe_work(struct backend *backend, struct diagnosis *diagnosis)
{
    uint64_t launches = 0;
    for (int i = 0; i < OPENCL_KERNEL_COUNT; i++)
        launches += ((struct opencl *)backend)->launches[i];
    diagnosis_note(diagnosis, "work", "The worker has launched %" PRIu64 " kernels", launches);
}

static bool open_queue(struct opencl *cl, struct error *error)
{
    const struct opencl_device *device = &cl->device;
    text_append(cl->backend.description, sizeof cl->backend.description, "%s%s, through %s %s",
                device->is_gpu ? "" : "not a GPU: ", device->name, device->platform_name,
                device->driver_version);
    text_make_printable(cl->backend.description);
    const cl_context_properties properties[] = {CL_CONTEXT_PLATFORM,
                                                (cl_context_properties)device->platform, 0};
    cl_int status;
    cl->context = cl->api.clCreateContext(properties, 1, &device->id, NULL, NULL, &status);
    if (!opencl_succeeded(cl, status, "clCreateContext", error))
        return false;
    cl->queue = cl->api.clCreateCommandQueue(cl->context, device->id, 0, &status);
    return opencl_succeeded(cl, status, "clCreateCommandQueue", error);
}

struct backend *opencl_open(struct gpu_options options, struct error *error)
{
    struct opencl *cl = calloc(1, sizeof *cl);
    if (!cl) {
        (void)FAIL_OUT_OF_MEMORY(error);
        return NULL;
    }
    cl->backend = (struct backend){
        .allowance.budget = options.budget,
        .steps_in_flight = MAX_STEPS_IN_FLIGHT,
        .speedups_wanted = options.speedups & OPENCL_SPEEDUPS,
        .close = close_opencl,
        .support = support,
        .describe_work = describe_work,
        .prepare = gpu_prepare,
        .execute = opencl_execute,
    };
    opencl_offer_queue(&cl->backend);
    opencl_offer_streams(cl);
    text_append(cl->backend.name, sizeof cl->backend.name, "opencl:%d", options.ordinal);
    if (opencl_load(&cl->api, error) && opencl_enumerate(cl, options, error) &&
        open_queue(cl, error) && opencl_build(cl, options.diagnosis, error) &&
        opencl_open_memory(cl, error))
        return &cl->backend;
    close_opencl(&cl->backend);
    return NULL;
}
