/* How a device's memory is taken from its driver and given back, the same for every back end. */
#ifndef RECURD_MEMORY_GROWTH_H
#define RECURD_MEMORY_GROWTH_H

#include "base/error.h"
#include "base/util.h"

#include <stddef.h>

/* Where a tensor is. Only its back end knows what a buffer is; NULL means "no tensor". */
struct span {
    void *buffer;
    size_t offset;
};

struct budget;
struct device_memory;

/* A driver's virtual memory: pages that can be mapped anywhere in a range of addresses. */
struct paging {
    void *(*reserve_range)(struct device_memory *memory, size_t bytes, struct error *error);
    void (*free_range)(struct device_memory *memory, void *range, size_t bytes);
    bool (*create_page)(struct device_memory *memory, uint64_t *page, struct error *error);
    void (*destroy_page)(struct device_memory *memory, uint64_t page);
    bool (*map_page)(struct device_memory *memory, struct span at, uint64_t page,
                     struct error *error);
    void (*unmap_page)(struct device_memory *memory, struct span at);
};

/* The part of a back end that hands out memory. */
struct device_memory {
    bool is_host;            /* buffers are plain host pointers */
    size_t max_buffer_bytes; /* a multiple of MEMORY_ALIGNMENT */
    void *(*allocate)(struct device_memory *memory, size_t bytes, struct error *error);
    void (*release)(struct device_memory *memory, void *buffer, size_t bytes);

    /* The rest are optional. Once no queued work uses the span, fills it with zeros, so that its
     * next owner can learn nothing from it. Host memory needs none: `release` sees to
     * what it is given, and the rest is written directly. */
    void (*wipe)(struct device_memory *memory, struct span span, size_t bytes);
    /* Waits for the queued work of whoever has this budget. If it is set, it has been called
     * before a span that such work may use is given back. */
    void (*settle)(struct device_memory *memory, const struct budget *budget);
    /* Fails if taking so much more from the driver would eat into the headroom. */
    bool (*check_room)(struct device_memory *memory, size_t bytes, struct error *error);
    const struct paging *paging;
    size_t page_bytes;
    bool shares_host_memory; /* buffers are not pointers, but what they hold is the host's */

    /* Kept by the functions below. */
    struct heap *heap;
    size_t taken_bytes;
    uint64_t pages_used;         /* ever */
    struct error paging_failure; /* the last, that a plain allocation made up for */
};

#define MEMORY_ALIGNMENT ((size_t)256)

/* Where `bytes` can go, from `address` on, if addresses are laid over buffers of `buffer_bytes`. */
static inline size_t within_one_buffer(size_t address, size_t bytes, size_t buffer_bytes)
{
    return address % buffer_bytes + bytes > buffer_bytes ? ROUND_UP(address, buffer_bytes)
                                                         : address;
}

enum growth {
    GROWTH_GROW,    /* take memory as it is admitted, and give it back when it is freed */
    GROWTH_RESERVE, /* take the cap now, and keep it */
};

/* Without this, and for GROWTH_GROW without paging, each request is a plain allocation. */
bool growth_start(struct device_memory *memory, enum growth growth, size_t cap_bytes,
                  struct error *error);
/* Everything must have been given back. */
void growth_stop(struct device_memory *memory);

/* Whether taking memory makes the process larger: the host's, unless that was reserved. */
bool growth_takes_host_memory(const struct device_memory *memory);

bool growth_take(struct device_memory *memory, size_t bytes, struct span *span,
                 struct error *error);
/* Waits for queued work that may use it, and wipes it. */
void growth_give_back(struct device_memory *memory, struct span span, size_t bytes);

#endif
