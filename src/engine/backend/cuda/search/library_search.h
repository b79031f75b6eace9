/* The places where NVIDIA's libraries may be. */
#ifndef RECURD_ENGINE_BACKEND_CUDA_SEARCH_LIBRARY_SEARCH_H
#define RECURD_ENGINE_BACKEND_CUDA_SEARCH_LIBRARY_SEARCH_H

#include "base/error.h"

#define CUDA_INSTALL_HINT                                                                          \
    "Run \"pip install nvidia-cudnn-cu12\" (for Pascal and Volta cards, "                          \
    "\"nvidia-cudnn-cu12<9.11\"), or name the libraries' directory in RECURD_CUDA_PATH."

struct library_search {
    const char *file;
    /* Gets a path, or the bare name for the system's loader to find. It leaves its reason for
     * turning a library down in the search's error. */
    bool (*accept)(void *context, const char *path);
    void *context;
};

/* Offers each copy of the file, the best first, until one is accepted. If RECURD_CUDA_PATH is set
 * it looks only there, unless that ends in a colon. ERROR_NOT_FOUND means that there is none. */
bool search_library(struct library_search search, struct error *error);

/* Opens one of the libraries that come with the driver; NULL if it is absent. */
void *open_driver_library(const char *file);

#endif
