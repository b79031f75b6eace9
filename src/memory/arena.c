#include "memory/arena.h"

#include "base/text.h"
#include "base/util.h"

#include <assert.h>
#include <string.h>

static uint64_t last_serial;

static size_t padded_bytes(const struct block *block)
{
    return ROUND_UP(block->bytes, MEMORY_ALIGNMENT);
}

/* First fit among the living blocks, which are listed by address. */
static void place(struct block **alive, struct block *block, size_t buffer_bytes)
{
    size_t bytes = padded_bytes(block), address = 0;
    struct block **link = alive;
    while (*link) {
        struct block *other = *link;
        if (other->last < block->first) {
            *link = other->next_alive;
            continue;
        }
        if (address + bytes <= other->address)
            break;
        address = within_one_buffer(other->address + padded_bytes(other), bytes, buffer_bytes);
        link = &other->next_alive;
    }
    block->address = address;
    block->next_alive = *link;
    *link = block;
}

bool arena_plan(struct block *const *blocks, size_t count, const struct device_memory *memory,
                size_t *arena_bytes, struct error *error)
{
    static const char hint[] = "Use a smaller batch, shorter sequences or a smaller model.";
    struct block *alive = NULL;
    *arena_bytes = 0;
    for (size_t i = 0; i < count; i++) {
        if (blocks[i]->bytes > memory->max_buffer_bytes)
            return FAIL(error, ERROR_EXHAUSTED, hint,
                        "One tensor needs %s, but the device's largest buffer is %s",
                        text_bytes(blocks[i]->bytes).text,
                        text_bytes(memory->max_buffer_bytes).text);
        place(&alive, blocks[i], memory->max_buffer_bytes);
        *arena_bytes = GREATER(*arena_bytes, blocks[i]->address + padded_bytes(blocks[i]));
        if (*arena_bytes > ARENA_MAX_BUFFERS * memory->max_buffer_bytes)
            return FAIL(error, ERROR_EXHAUSTED, hint, "The tensors need more than %d buffers of %s",
                        ARENA_MAX_BUFFERS, text_bytes(memory->max_buffer_bytes).text);
    }
    return true;
}

struct arena arena_empty(struct device_memory *memory, struct budget *budget, enum memory_use use)
{
    return (struct arena){.memory = memory, .budget = budget, .use = use};
}

struct charge arena_charge(const struct device_memory *memory, enum memory_use use, size_t bytes)
{
    return (struct charge){use, growth_takes_host_memory(memory) ? bytes : 0, bytes};
}

static struct charge charge_for(const struct arena *arena, size_t bytes)
{
    return arena_charge(arena->memory, arena->use, bytes);
}

static size_t buffer_length(const struct arena *arena, size_t index)
{
    size_t most = arena->memory->max_buffer_bytes;
    return LESSER(most, arena->bytes - index * most);
}

static void release_buffers(struct arena *arena)
{
    if (arena->parts[0].buffer && arena->memory->settle)
        arena->memory->settle(arena->memory, arena->budget);
    for (size_t i = 0; i < ARENA_MAX_BUFFERS && arena->parts[i].buffer; i++)
        growth_give_back(arena->memory, arena->parts[i], buffer_length(arena, i));
    memset(arena->parts, 0, sizeof arena->parts);
}

static bool take_part(struct arena *arena, size_t index, struct error *error)
{
    struct budget *budget = arena->budget;
    while (!growth_take(arena->memory, buffer_length(arena, index), &arena->parts[index], error))
        if (error->code != ERROR_EXHAUSTED || !budget->make_room ||
            !budget->make_room(budget, error))
            return false;
    return true;
}

bool arena_ensure(struct arena *arena, size_t bytes, struct error *error)
{
    if (bytes <= arena->bytes)
        return true;
    size_t count = DIVIDE_UP(bytes, arena->memory->max_buffer_bytes);
    assert(count <= ARENA_MAX_BUFFERS);
    if (!arena->budget->reserve(arena->budget, charge_for(arena, bytes - arena->bytes), error))
        return false;
    release_buffers(arena);
    arena->bytes = bytes;
    arena->serial = ++last_serial;
    for (size_t i = 0; i < count; i++) {
        if (!take_part(arena, i, error)) {
            arena_release(arena);
            return false;
        }
    }
    return true;
}

bool arena_take_if_free(struct arena *arena, size_t bytes)
{
    struct budget *budget = arena->budget;
    struct error ignored;
    assert(arena->bytes == 0);
    if (bytes > arena->memory->max_buffer_bytes ||
        !budget->reserve_if_free(budget, charge_for(arena, bytes)))
        return false;
    arena->bytes = bytes;
    arena->serial = ++last_serial;
    if (!growth_take(arena->memory, bytes, &arena->parts[0], &ignored))
        arena_release(arena);
    return arena->bytes > 0;
}

void arena_release(struct arena *arena)
{
    if (arena->bytes == 0)
        return;
    release_buffers(arena);
    arena->budget->release(arena->budget, charge_for(arena, arena->bytes));
    arena->bytes = 0;
    arena->serial = 0;
}

struct span arena_span(const struct arena *arena, size_t address)
{
    assert(address < arena->bytes);
    size_t most = arena->memory->max_buffer_bytes;
    struct span part = arena->parts[address / most];
    return (struct span){part.buffer, part.offset + address % most};
}
