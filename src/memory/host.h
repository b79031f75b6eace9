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

#endif
