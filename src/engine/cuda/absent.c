/* Takes the back end's place in a build without NVIDIA's headers. */
#include "engine/cuda/backend.h"

struct backend *cuda_open(struct cuda_options options, struct error *error)
{
    (void)options;
    error_set(error, ERROR_NOT_FOUND, "Build it with ./dev on the machine that has the GPU.",
              "This recurd was built without its CUDA back end");
    return NULL;
}

bool cuda_measure_libraries(struct backend *backend, struct diagnosis *diagnosis,
                            struct error *error)
{
    (void)backend, (void)diagnosis, (void)error;
    return true;
}
