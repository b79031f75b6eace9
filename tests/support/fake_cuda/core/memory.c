/* The host pages behind an allocation: poisoned, and fenced by pages that fault. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/sim.h"

#define POISON 0xff
#define GUARD_BYTES ((size_t)1 << 20)
#define POISON_FILE_BYTES ((size_t)1 << 20)
#define MAX_ALLOCATION_BYTES ((size_t)1 << 40)
#define UNBACKED (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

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
    int fresh = memfd_create("fake CUDA poison", MFD_CLOEXEC);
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

static char *fence_pages(size_t bytes)
{
    char *fenced = mmap(NULL, bytes + 2 * GUARD_BYTES, PROT_NONE, UNBACKED, -1, 0);
    return fenced == MAP_FAILED ? NULL : fenced + GUARD_BYTES;
}

bool sim_open_pages(char *pages, size_t bytes)
{
    int file = poison_file();
    if (file < 0)
        return false;
    for (size_t at = 0; at < bytes; at += POISON_FILE_BYTES) {
        size_t part = bytes - at < POISON_FILE_BYTES ? bytes - at : POISON_FILE_BYTES;
        if (mmap(pages + at, part, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE,
                 file, 0) == MAP_FAILED)
            return false;
    }
    return true;
}

void sim_close_pages(char *pages, size_t bytes)
{
    if (mmap(pages, bytes, PROT_NONE, UNBACKED | MAP_FIXED, -1, 0) == MAP_FAILED)
        abort();
}

static char *map_pages(size_t bytes)
{
    char *pages = fence_pages(bytes);
    if (!pages || sim_open_pages(pages, bytes))
        return pages;
    unmap_pages(pages, bytes);
    return NULL;
}

static void release_allocation(void *object)
{
    struct sim_allocation *allocation = object;
    unmap_pages(allocation->pages, allocation->pages_bytes);
    free(allocation->granules);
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

struct sim_allocation *sim_reserve(size_t bytes, size_t alignment)
{
    char *pages = bytes <= MAX_ALLOCATION_BYTES ? fence_pages(bytes) : NULL;
    if (!pages)
        return NULL;
    struct sim_allocation *reservation =
        sim_create(SIM_RESERVATION, sizeof *reservation, bytes + alignment);
    reservation->object.address = round_up(reservation->object.address, alignment);
    reservation->object.span = bytes;
    reservation->object.release = release_allocation;
    reservation->bytes = reservation->pages = pages;
    reservation->pages_bytes = bytes;
    reservation->granules = sim_calloc(bytes / SIM_GRANULE_BYTES * sizeof(struct sim_granule));
    return reservation;
}

const struct sim_allocation *sim_find_memory(uint64_t address)
{
    const struct sim_allocation *reservation = sim_find_spanning(SIM_RESERVATION, address);
    return reservation ? reservation : sim_find_spanning(SIM_DEVICE_MEMORY, address);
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
