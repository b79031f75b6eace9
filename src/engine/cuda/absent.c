/* Takes the back end's place in a build without NVIDIA's headers. */
#include "engine/cuda/backend.h"

#include <unistd.h>

struct backend *cuda_open(int ordinal, struct budget *budget, struct error *error)
{
    (void)ordinal, (void)budget;
    bool has_driver = access("/dev/nvidiactl", F_OK) == 0;
    error_set(error, has_driver ? ERROR_PRECONDITION : ERROR_NOT_FOUND,
              "Build it with ./dev on the machine that has the GPU.",
              "This recurd was built without its CUDA back end");
    return NULL;
}
