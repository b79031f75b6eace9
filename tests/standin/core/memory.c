/* The host pages behind an allocation: poisoned, and fenced by pages that fault. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/sim.h"

#define POISON 0xff
#define GUARD_BYTES ((size_t)1 << 20)
#define POISON_FILE_BYTES ((size_t)1 << 20)
#define MAX_ALLOCATION_BYTES ((size_t)1 << 40)

void sim_poison(void *memory, size_t bytes)
{
    if (memory)
        memset(memory, POISON, bytes);
}

/* Private mappings of this file are poisoned without costing the host anything until written. */
static int poison_file(void)
{
    static int file = -1;
    if (file >= 0)
        return file;
    int fresh = memfd_create("stand-in poison", MFD_CLOEXEC);
    if (fresh < 0)
        return -1;
    char block[4096];
    sim_poison(block, sizeof block);
    for (size_t written = 0; written < POISON_FILE_BYTES; written += sizeof block) {
        if (write(fresh, block, sizeof block) != sizeof block) {
            close(fresh);
            return -1;
        }
    }
    file = fresh;
    return file;
}

static void unmap_pages(char *pages, size_t bytes)
{
    munmap(pages - GUARD_BYTES, bytes + 2 * GUARD_BYTES);
}

static char *map_pages(size_t bytes)
{
    int file = poison_file();
    if (file < 0)
        return NULL;
    char *fenced = mmap(NULL, bytes + 2 * GUARD_BYTES, PROT_NONE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (fenced == MAP_FAILED)
        return NULL;
    char *pages = fenced + GUARD_BYTES;
    for (size_t at = 0; at < bytes; at += POISON_FILE_BYTES) {
        size_t part = bytes - at < POISON_FILE_BYTES ? bytes - at : POISON_FILE_BYTES;
        if (mmap(pages + at, part, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE,
                 file, 0) == MAP_FAILED) {
            unmap_pages(pages, bytes);
            return NULL;
        }
    }
    return pages;
}

static void release_allocation(void *object)
{
    struct sim_allocation *allocation = object;
    unmap_pages(allocation->pages, allocation->pages_bytes);
}

static size_t round_up(size_t bytes, size_t multiple)
{
    return (bytes + multiple - 1) / multiple * multiple;
}

struct sim_allocation *sim_allocate(enum sim_kind kind, size_t bytes)
{
    if (bytes > MAX_ALLOCATION_BYTES)
        return NULL;
    size_t pages_bytes = round_up(bytes, sysconf(_SC_PAGESIZE));
    char *pages = map_pages(pages_bytes);
    if (!pages)
        return NULL;
    struct sim_allocation *allocation = sim_create(kind, sizeof *allocation, bytes);
    allocation->object.release = release_allocation;
    allocation->pages = pages;
    allocation->pages_bytes = pages_bytes;
    if (kind == SIM_PINNED_MEMORY) {
        allocation->bytes = pages;
        allocation->object.address = (uintptr_t)pages;
        sim_poison(pages, pages_bytes); /* pinned pages are resident from the start */
    } else {
        /* Hard against the guard, so that the first element too many faults. */
        allocation->bytes = pages + pages_bytes - round_up(bytes, sizeof(float));
    }
    return allocation;
}

static bool is_poison(const char *from, const char *to)
{
    while (from < to && (unsigned char)*from == POISON)
        from++;
    return from == to;
}

bool sim_margins_are_intact(const struct sim_allocation *allocation)
{
    return is_poison(allocation->pages, allocation->bytes) &&
           is_poison(allocation->bytes + allocation->object.span,
                     allocation->pages + allocation->pages_bytes);
}
