#include "memory/link_region.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static size_t region_bytes(uint32_t request_slots)
{
    return slots_bytes(request_slots) + (size_t)getpagesize();
}

static void mark(const struct slots *slots, bool is_intact)
{
    *link_region_flag(slots, FLAG_IS_INTACT) = is_intact;
    atomic_thread_fence(memory_order_seq_cst);
}

int link_region_create(struct slots *slots, uint32_t request_slots, struct error *error)
{
    size_t bytes = region_bytes(request_slots);
    int file = memfd_create("recurd-link", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    void *memory = MAP_FAILED;
    if (file >= 0 && ftruncate(file, (off_t)bytes) == 0 &&
        fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (memory == MAP_FAILED) {
        error_set(error, ERROR_EXHAUSTED, "Check the limits on open files (ulimit -a).",
                  "Cannot share memory with a client: %s", strerror(errno));
        if (file >= 0)
            close(file);
        return -1;
    }
    *slots = (struct slots){memory, .request_slots = request_slots};
    mark(slots, true);
    *link_region_flag(slots, FLAG_IS_OPEN) = true;
    return file;
}

void link_region_discard(struct slots *slots)
{
    if (!slots->memory)
        return;
    size_t bytes = region_bytes(slots->request_slots);
    mark(slots, false);
    madvise(slots->memory, bytes, MADV_REMOVE);
    munmap(slots->memory, bytes);
    slots->memory = NULL;
}
