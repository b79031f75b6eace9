#include "memory/host.h"

#include "memory/growth.h"

#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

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

static int unmap_if_named(struct dl_phdr_info *library, size_t info_bytes, void *name)
{
    (void)info_bytes;
    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    for (size_t i = 0; i < library->dlpi_phnum && strstr(library->dlpi_name, name); i++) {
        const ElfW(Phdr) *segment = &library->dlpi_phdr[i];
        uintptr_t start = library->dlpi_addr + segment->p_vaddr;
        uintptr_t first = ROUND_UP(start, page), end = (start + segment->p_memsz) / page * page;
        /* What cannot have been written is read from the file again if it is needed. */
        if (segment->p_type == PT_LOAD && !(segment->p_flags & PF_W) && first < end)
            madvise((void *)first, end - first, MADV_DONTNEED); // NOLINT(performance-no-int-to-ptr)
    }
    return 0;
}

void host_unmap_unused_library(const char *name)
{
    dl_iterate_phdr(unmap_if_named, (void *)name);
}
