#include "memory/pool.h"

#include "base/util.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#define BLOCK_BYTES (16 * KIB)

struct pool_block {
    struct pool_block *next;
    size_t used, capacity;
    alignas(max_align_t) char data[];
};

static struct pool_block *add_block(struct pool *pool, size_t capacity)
{
    size_t bytes = sizeof(struct pool_block) + capacity;
    if (bytes > pool->limit_bytes - pool->held_bytes)
        return NULL;
    struct pool_block *block = malloc(bytes);
    if (!block) {
        pool->is_out_of_memory = true;
        return NULL;
    }
    pool->held_bytes += bytes;
    /* A block made for one large object goes behind the block being filled. */
    bool dedicated = pool->blocks && capacity != BLOCK_BYTES;
    struct pool_block **link = dedicated ? &pool->blocks->next : &pool->blocks;
    *block = (struct pool_block){.next = *link, .capacity = capacity};
    *link = block;
    return block;
}

void *pool_take(struct pool *pool, size_t bytes)
{
    struct pool_block *block = NULL;
    if (bytes <= pool->limit_bytes) {
        bytes = ROUND_UP(bytes, alignof(max_align_t));
        block = pool->blocks;
        if (!block || bytes > block->capacity - block->used)
            block = add_block(pool, bytes > BLOCK_BYTES / 4 ? bytes : BLOCK_BYTES);
    }
    if (!block) {
        pool->refused = true;
        return NULL;
    }
    block->used += bytes;
    return block->data + block->used - bytes;
}

void *pool_array(struct pool *pool, size_t count, size_t item_bytes)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, item_bytes, &bytes))
        bytes = SIZE_MAX;
    void *memory = pool_take(pool, bytes);
    return memory ? memset(memory, 0, bytes) : NULL;
}

char *pool_string(struct pool *pool, const char *text)
{
    size_t bytes = strlen(text) + 1;
    char *copy = pool_take(pool, bytes);
    return copy ? memcpy(copy, text, bytes) : NULL;
}

void pool_clear(struct pool *pool)
{
    for (struct pool_block *block = pool->blocks, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    *pool = (struct pool){.limit_bytes = pool->limit_bytes};
}
