/* Takes the back end's place in a build without NVIDIA's headers. */
#include "engine/backend/cuda/backend.h"

struct backend *cuda_open(struct gpu_options options, struct error *error)
{
    (void)options;
    error_set(error, ERROR_NOT_FOUND, "Build it with ./dev on the machine that has the GPU.",
              "This recurd was built without its CUDA back end");
    return NULL;
}

int cuda_probe_main(int count, char **arguments)
{
    (void)count, (void)arguments;
    return 1;
}
