#include "memory/host.h"

#include "memory/growth.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

void *host_allocate(size_t bytes, struct error *error)
{
    void *buffer =
        bytes < HOST_MAPPED_BYTES
            ? aligned_alloc(MEMORY_ALIGNMENT, ROUND_UP(bytes, MEMORY_ALIGNMENT))
            : mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (!buffer || buffer == MAP_FAILED) {
        (void)FAIL_OUT_OF_MEMORY(error);
        return NULL;
    }
    /* Recurrent layers stride through their arena, a page or more at a time. */
    if (bytes >= HOST_MAPPED_BYTES)
        madvise(buffer, bytes, MADV_HUGEPAGE);
    return buffer;
}

void host_release(void *buffer, size_t bytes)
{
    if (bytes >= HOST_MAPPED_BYTES) {
        munmap(buffer, bytes);
        return;
    }
    explicit_bzero(buffer, bytes);
    free(buffer);
}
