/* cuDNN's libraries cannot be unloaded, and abort if they do not match, so each copy is tried in a
 * process of its own before it is loaded in ours. That is a new run of this program: the driver is
 * not safe to use in a fork of a process that has started it. */
#ifndef RECURD_ENGINE_BACKEND_CUDA_SEARCH_PROBE_H
#define RECURD_ENGINE_BACKEND_CUDA_SEARCH_PROBE_H

#include "engine/backend/cuda/libraries.h"

/* Finds the first cuDNN 9 that suits the driver and the GPU, and a cuBLAS of the same CUDA
 * release. A copy that takes longer than `milliseconds` to load is passed over. */
bool probe_for_libraries(struct cuda_platform platform, int milliseconds,
                         struct library_paths *paths, struct error *error);

#endif
