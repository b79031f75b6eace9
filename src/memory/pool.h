/* Small objects that share one lifetime, under a limit. They are freed all at once. */
#ifndef RECURD_MEMORY_POOL_H
#define RECURD_MEMORY_POOL_H

#include "base/error.h"

#include <stddef.h>

struct pool {
    size_t limit_bytes;
    size_t held_bytes;
    bool refused;          /* an allocation has failed */
    bool is_out_of_memory; /* within the limit */
    struct pool_block *blocks;
};

/* Each returns NULL beyond the limit. Only pool_take leaves the memory uncleared. */
void *pool_take(struct pool *pool, size_t bytes);
void *pool_array(struct pool *pool, size_t count, size_t item_bytes);
char *pool_string(struct pool *pool, const char *text);

/* After a refusal. The hint and the statement are for one that the limit caused. */
#define POOL_FAIL(pool, error, ...)                                                                \
    ((pool)->is_out_of_memory ? FAIL_OUT_OF_MEMORY(error)                                          \
                              : FAIL(error, ERROR_EXHAUSTED, __VA_ARGS__))

/* The pool stays usable, with the same limit. */
void pool_clear(struct pool *pool);

#endif
