#include "guards.h"

#include "base/util.h"
#include "memory/pool.h"

#include <sanitizer/asan_interface.h>
#include <string.h>

#define GAP_BYTES 16

// NOLINTBEGIN(bugprone-reserved-identifier)
void *__real_pool_take(struct pool *pool, size_t bytes);
void *__wrap_pool_take(struct pool *pool, size_t bytes);
void *__wrap_pool_array(struct pool *pool, size_t count, size_t item_bytes);

void *__wrap_pool_take(struct pool *pool, size_t bytes)
{
    char *memory = __real_pool_take(pool, LESSER(bytes, SIZE_MAX - GAP_BYTES) + GAP_BYTES);
    if (memory)
        ASAN_POISON_MEMORY_REGION(memory + bytes, ROUND_UP(bytes, GAP_BYTES) - bytes + GAP_BYTES);
    return memory;
}

void *__wrap_pool_array(struct pool *pool, size_t count, size_t item_bytes)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, item_bytes, &bytes))
        bytes = SIZE_MAX;
    void *memory = __wrap_pool_take(pool, bytes);
    return memory ? memset(memory, 0, bytes) : NULL;
}
// NOLINTEND(bugprone-reserved-identifier)

static struct backend plain;
static struct span guarded;
static size_t guarded_bytes;

static void allow(struct span span, size_t bytes, bool is_allowed)
{
    if (!span.buffer || span.buffer != guarded.buffer || span.offset > guarded_bytes)
        return;
    bytes = LESSER(bytes, guarded_bytes - span.offset);
    if (is_allowed)
        ASAN_UNPOISON_MEMORY_REGION((char *)span.buffer + span.offset, bytes);
    else
        ASAN_POISON_MEMORY_REGION((char *)span.buffer + span.offset, bytes);
}

static void allow_operands(const struct instruction *instruction, const struct span *operands,
                           struct span scratch, bool is_allowed)
{
    for (int i = 0; i < instruction->operand_count; i++)
        if (instruction->operands[i])
            allow(operands[i], instruction->operands[i]->block.bytes, is_allowed);
    allow(scratch, instruction->scratch.bytes, is_allowed);
}

static bool execute(struct backend *backend, const struct instruction *instruction,
                    const struct span *operands, struct span scratch, struct error *error)
{
    allow_operands(instruction, operands, scratch, true);
    bool ok = plain.execute(backend, instruction, operands, scratch, error);
    allow_operands(instruction, operands, scratch, false);
    return ok;
}

static bool is_joinable(const struct instruction *instruction)
{
    return instruction->kind == INSTRUCTION_RECURRENT || instruction->kind == INSTRUCTION_MATMUL ||
           instruction->kind == INSTRUCTION_RECURRENT_GRADIENT;
}

/* The CPU pairs only large recurrent layers, which no trial runs, and stacks none. */
static bool can_join(const struct backend *backend, const struct instruction *first,
                     const struct instruction *second)
{
    (void)backend;
    return is_joinable(first) && is_joinable(second);
}

static bool run_one(__typeof__(plain.fill_kept) function, struct backend *backend,
                    const struct located_instruction *one, struct error *error)
{
    size_t kept_bytes = one->instruction->kept ? one->instruction->kept->bytes : 0;
    allow_operands(one->instruction, one->operands, one->scratch, true);
    allow(one->kept, kept_bytes, true);
    bool ok = function(backend, one, 1, error);
    allow(one->kept, kept_bytes, false);
    allow_operands(one->instruction, one->operands, one->scratch, false);
    return ok;
}

static bool fill_kept(struct backend *backend, const struct located_instruction *located, int count,
                      struct error *error)
{
    bool ok = true;
    for (int i = 0; ok && i < count; i++)
        ok = run_one(plain.fill_kept, backend, &located[i], error);
    return ok;
}

/* Products are never stacked, so none of them may depend on another, and they run in reverse. */
static bool execute_together(struct backend *backend, const struct located_instruction *located,
                             int count, struct error *error)
{
    bool ok = true, reverses = located->instruction->kind == INSTRUCTION_MATMUL;
    for (int i = 0; ok && i < count; i++)
        ok =
            run_one(plain.execute_together, backend, &located[reverses ? count - 1 - i : i], error);
    return ok;
}

static bool download(struct backend *backend, void *to, struct span from, size_t bytes,
                     struct error *error)
{
    allow(from, bytes, true);
    return plain.download(backend, to, from, bytes, error);
}

void guard_backend(struct backend *cpu)
{
    plain = *cpu;
    cpu->execute = execute;
    cpu->can_pair = cpu->can_stack = can_join;
    cpu->execute_together = execute_together;
    cpu->fill_kept = fill_kept;
    cpu->download = download;
}

void guard_arena(const struct arena *arena, uint8_t filler)
{
    allow(guarded, guarded_bytes, true);
    guarded_bytes = arena ? arena->bytes : 0;
    guarded = guarded_bytes > 0 ? arena_span(arena, 0) : (struct span){0};
    if (guarded.buffer)
        memset(guarded.buffer, filler, guarded_bytes);
    allow(guarded, guarded_bytes, false);
}
