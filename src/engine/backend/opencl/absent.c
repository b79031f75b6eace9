/* Takes the back end's place in a build without OpenCL's headers. */
#include "engine/backend/opencl/backend.h"

struct backend *opencl_open(struct gpu_options options, struct error *error)
{
    (void)options;
    error_set(error, ERROR_NOT_FOUND, "Build it with ./dev, or with OpenCL's headers installed.",
              "This recurd was built without its OpenCL back end");
    return NULL;
}
