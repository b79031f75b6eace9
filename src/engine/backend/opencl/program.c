#include "engine/backend/opencl/program.h"

#include "engine/backend/opencl/cache.h"
#include "engine/backend/opencl/queue.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Host memory for the drivers while they compile the source, and while they only finish a program
 * from the cache. docs/opencl.md has what PoCL takes. */
#define COMPILER_ALLOWANCE_BYTES (640 * MIB)
#define CACHED_ALLOWANCE_BYTES (256 * MIB)

extern const char recurd_opencl_source[];

const char *const opencl_kernel_names[] = {KERNEL_LIST(KERNEL_NAME)
                                               PRODUCT_KERNEL_LIST(KERNEL_NAME)};

/* By default a quotient may be 2.5 units in the last place out, and floor(6 / 3) be 1. */
static const char *build_options(const struct opencl *cl)
{
    return cl->device.divides_exactly ? "-cl-std=CL1.2 -cl-fp32-correctly-rounded-divide-sqrt"
                                      : "-cl-std=CL1.2";
}

static cl_int build(struct opencl *cl)
{
    return cl->api.clBuildProgram(cl->program, 1, &cl->device.id, build_options(cl), NULL, NULL);
}

/* A driver may refuse its own binary, which is then made again. */
static bool build_from_cache(struct opencl *cl, const struct cache_entry *entry)
{
    size_t bytes;
    unsigned char *binary = cache_read(entry, &bytes);
    if (!binary)
        return false;
    cl->program = cl->api.clCreateProgramWithBinary(cl->context, 1, &cl->device.id, &bytes,
                                                    (const unsigned char **)&binary, NULL, NULL);
    bool built = cl->program && build(cl) == CL_SUCCESS;
    free(binary);
    if (cl->program && !built)
        cl->api.clReleaseProgram(cl->program);
    cl->program = built ? cl->program : NULL;
    return built;
}

static bool explain_failed_build(struct opencl *cl, cl_int status, struct error *error)
{
    const struct opencl_api *api = &cl->api;
    size_t bytes = 0;
    api->clGetProgramBuildInfo(cl->program, cl->device.id, CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes);
    char *log = calloc(bytes + 1, 1);
    if (!log)
        return FAIL_OUT_OF_MEMORY(error);
    api->clGetProgramBuildInfo(cl->program, cl->device.id, CL_PROGRAM_BUILD_LOG, bytes, log, NULL);
    const char *line = strstr(log, "error") ? strstr(log, "error") : log;
    error_set(error, ERROR_PRECONDITION, "Update the driver, or use --device cpu.",
              "%s %s cannot compile the kernels (%s): %.*s", cl->device.platform_name,
              cl->device.driver_version, opencl_status_name(status).text, (int)strcspn(line, "\n"),
              line);
    free(log);
    return false;
}

static bool build_from_source(struct opencl *cl, struct error *error)
{
    if (!gpu_set_allowance(&cl->backend, COMPILER_ALLOWANCE_BYTES, error)) {
        error_prefix(error, "The kernels must be compiled once");
        return false;
    }
    const char *source = recurd_opencl_source;
    cl_int status;
    cl->program = cl->api.clCreateProgramWithSource(cl->context, 1, &source, NULL, &status);
    if (!opencl_succeeded(cl, status, "clCreateProgramWithSource", error))
        return false;
    status = build(cl);
    return status == CL_SUCCESS || explain_failed_build(cl, status, error);
}

/* Returns why it could not, or NULL. */
static const char *store(struct opencl *cl, const struct cache_entry *entry)
{
    if (!entry->path[0])
        return "none of CACHE_DIRECTORY, XDG_CACHE_HOME and HOME is set";
    size_t bytes = 0;
    cl->api.clGetProgramInfo(cl->program, CL_PROGRAM_BINARY_SIZES, sizeof bytes, &bytes, NULL);
    unsigned char *binary = bytes > 0 && bytes <= MAX_CACHED_BYTES ? malloc(bytes) : NULL;
    const char *obstacle = "the driver does not hand them over";
    if (binary && cl->api.clGetProgramInfo(cl->program, CL_PROGRAM_BINARIES, sizeof binary,
                                           (void *)&binary, NULL) == CL_SUCCESS)
        obstacle = cache_write(entry, binary, bytes) ? NULL : strerror(errno);
    free(binary);
    return obstacle;
}

static bool obtain_program(struct opencl *cl, struct diagnosis *diagnosis, struct error *error)
{
    const struct opencl_device *device = &cl->device;
    char model[160] = "", version[160] = "";
    text_append(model, sizeof model, "%s through %s", device->name, device->platform_name);
    text_append(version, sizeof version, "%s, %s", device->driver_version, build_options(cl));
    struct cache_entry entry;
    cache_locate(&entry, model, version, recurd_opencl_source);
    if (!gpu_set_allowance(&cl->backend, CACHED_ALLOWANCE_BYTES, error))
        return false;
    if (build_from_cache(cl, &entry)) {
        diagnosis_note(diagnosis, "kernels", "They were read from %s", entry.path);
        return true;
    }
    if (!build_from_source(cl, error))
        return false;
    const char *obstacle = store(cl, &entry);
    if (obstacle)
        diagnosis_note(diagnosis, "kernels",
                       "They are compiled at each start, since they cannot be kept%s%s: %s",
                       entry.path[0] ? " in " : "", entry.path, obstacle);
    else
        diagnosis_note(diagnosis, "kernels", "They were compiled, and are kept in %s", entry.path);
    return true;
}

bool opencl_build(struct opencl *cl, struct diagnosis *diagnosis, struct error *error)
{
    bool ok = obtain_program(cl, diagnosis, error);
    for (int i = 0; ok && i < OPENCL_KERNEL_COUNT; i++) {
        cl_int status;
        cl->kernels[i] = cl->api.clCreateKernel(cl->program, opencl_kernel_names[i], &status);
        ok = opencl_succeeded(cl, status, "clCreateKernel", error);
    }
    return ok;
}
