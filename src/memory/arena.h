/* Device memory that is planned, admitted, allocated and then sealed: an arena has no call that
 * takes more. It is one range of addresses laid over as many buffers as the device requires. */
#ifndef RECURD_MEMORY_ARENA_H
#define RECURD_MEMORY_ARENA_H

#include "memory/ledger.h"

#include <stddef.h>

#define ARENA_ALIGNMENT ((size_t)256)
#define ARENA_MAX_BUFFERS 16

/* Where a tensor is. Only its back end knows what a buffer is; NULL means "no tensor". */
struct span {
    void *buffer;
    size_t offset;
};

/* The part of a back end that hands out memory. */
struct device_memory {
    bool is_host;            /* buffers are plain host pointers */
    size_t max_buffer_bytes; /* a multiple of ARENA_ALIGNMENT */
    void *(*allocate)(struct device_memory *memory, size_t bytes, struct error *error);
    /* Waits for queued work that may use the buffer. */
    void (*release)(struct device_memory *memory, void *buffer, size_t bytes);
};

/* One tensor's claim: it is alive from instruction `first` through `last`. */
struct block {
    size_t bytes;
    uint32_t first, last;
    size_t address;           /* set by arena_plan */
    struct block *next_alive; /* used by arena_plan */
};

/* Gives each block an address, reusing a block's bytes after its last reader, and returns the
 * arena's size. Blocks come in order of `first`; none crosses the end of a buffer. */
bool arena_plan(struct block *const *blocks, size_t count, const struct device_memory *memory,
                size_t *arena_bytes, struct error *error);

struct arena {
    struct device_memory *memory;
    struct budget *budget;
    enum memory_use use;
    size_t bytes;
    void *buffers[ARENA_MAX_BUFFERS];
};

struct arena arena_empty(struct device_memory *memory, struct budget *budget, enum memory_use use);

/* Makes the arena at least `bytes` long. Growing discards the contents; if the ledger refuses,
 * the arena is unchanged. */
bool arena_ensure(struct arena *arena, size_t bytes, struct error *error);
void arena_release(struct arena *arena);
struct span arena_span(const struct arena *arena, size_t address);

#endif
