/* Host memory for tensors. */
#ifndef RECURD_MEMORY_HOST_H
#define RECURD_MEMORY_HOST_H

#include "base/error.h"
#include "base/util.h"

/* From here on memory is mapped, so that freeing it returns it to the system. */
#define HOST_MAPPED_BYTES (64 * KIB)

/* Aligned to MEMORY_ALIGNMENT. */
void *host_allocate(size_t bytes, struct error *error);
/* Its next owner learns nothing from it. */
void host_release(void *buffer, size_t bytes);

/* For a shared library that this process loads and never calls. Its constructors may have mapped
 * all of its file, which then counts as resident. The pages stay in the page cache. */
void host_unmap_unused_library(const char *name);

#endif
