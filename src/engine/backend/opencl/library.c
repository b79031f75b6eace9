#include "engine/backend/opencl/library.h"

#include "base/util.h"
#include "engine/backend/gpu/dynamic_loading.h"
#include "engine/backend/opencl/environment.h"

#include <dlfcn.h>
#include <stdlib.h>

#define LOADER_FILE "libOpenCL.so.1"

bool opencl_load(struct opencl_api *api, struct error *error)
{
#define SYMBOL(name) {#name, offsetof(struct opencl_api, name)},
    static const struct symbol symbols[] = {OPENCL_FUNCTIONS(SYMBOL)};
    static const char hint[] = "Unset " OPENCL_LIBRARY_VARIABLE ", or name a loader in it.";
    const char *named = getenv(OPENCL_LIBRARY_VARIABLE), *file = named ? named : LOADER_FILE;
    if (!*file)
        return FAIL(error, ERROR_NOT_FOUND, hint,
                    "OpenCL is switched off, since " OPENCL_LIBRARY_VARIABLE " is empty");
    // NOLINTNEXTLINE(clang-analyzer-optin.taint.GenericTaint): the admin chooses the loader
    void *library = dlopen(file, RTLD_NOW);
    if (!library && named)
        return FAIL(error, ERROR_PRECONDITION, hint, "Cannot load %s", dlerror());
    if (!library)
        return FAIL(error, ERROR_NOT_FOUND, NULL,
                    "No OpenCL driver was found: " LOADER_FILE " cannot be loaded");
    const char *missing = symbols_resolve(library, symbols, COUNT_OF(symbols), api);
    return !missing || FAIL(error, ERROR_PRECONDITION,
                            "Install a loader for OpenCL 1.2 or later, such as ocl-icd-libopencl1.",
                            "%s has no function %s", file, missing);
}

struct short_text opencl_status_name(cl_int status)
{
#define STATUS(name) [-(name)] = #name
    /* Those that a machine can cause. The rest would be mistakes of ours. */
    static const char *const names[] = {
        STATUS(CL_DEVICE_NOT_AVAILABLE),
        STATUS(CL_COMPILER_NOT_AVAILABLE),
        STATUS(CL_MEM_OBJECT_ALLOCATION_FAILURE),
        STATUS(CL_OUT_OF_RESOURCES),
        STATUS(CL_OUT_OF_HOST_MEMORY),
        STATUS(CL_BUILD_PROGRAM_FAILURE),
        STATUS(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST),
        STATUS(CL_INVALID_COMMAND_QUEUE),
        STATUS(CL_INVALID_WORK_GROUP_SIZE),
        STATUS(CL_INVALID_BUFFER_SIZE),
    };
    struct short_text name = {""};
    if (status < 0 && status > -(cl_int)COUNT_OF(names) && names[-status])
        text_copy(name.text, sizeof name.text, names[-status]);
    else
        text_append(name.text, sizeof name.text, "error %d", status);
    return name;
}
