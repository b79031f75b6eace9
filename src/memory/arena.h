/* Device memory that is planned, admitted, allocated and then sealed: an arena has no call that
 * takes more. It is one range of addresses laid over as many buffers as the device requires. */
#ifndef RECURD_MEMORY_ARENA_H
#define RECURD_MEMORY_ARENA_H

#include "memory/growth.h"
#include "memory/ledger.h"

#define ARENA_MAX_BUFFERS 16

/* One tensor's bytes. It is alive from instruction `first` through `last`. */
struct block {
    size_t bytes;
    uint32_t first, last;
    size_t address;           /* set by arena_plan */
    struct block *next_alive; /* used by arena_plan */
};

/* Gives each block an address, reusing a block's bytes after its last reader, and returns the
 * arena's size. Blocks come in order of `first`. Each takes the lowest address at which it overlaps
 * no block that is still alive (last >= its first), and does not cross the end of a buffer. The
 * size is the highest end of any block. */
bool arena_plan(struct block *const *blocks, size_t count, const struct device_memory *memory,
                size_t *arena_bytes, struct error *error);

struct arena {
    struct device_memory *memory;
    struct budget *budget;
    enum memory_use use;
    size_t bytes;
    uint64_t serial; /* of its memory, which no other allocation of this process has; 0 if empty */
    struct span parts[ARENA_MAX_BUFFERS];
};

struct arena arena_empty(struct device_memory *memory, struct budget *budget, enum memory_use use);
/* What an arena of that size puts on the ledger. */
struct charge arena_charge(const struct device_memory *memory, enum memory_use use, size_t bytes);

/* Makes the arena at least `bytes` long. Growing discards the contents; if the ledger refuses,
 * the arena is unchanged. */
bool arena_ensure(struct arena *arena, size_t bytes, struct error *error);
/* For an empty arena that is only a cache: nothing is freed or parked to make room for it. */
bool arena_take_if_free(struct arena *arena, size_t bytes);
void arena_release(struct arena *arena);
struct span arena_span(const struct arena *arena, size_t address);

#endif
