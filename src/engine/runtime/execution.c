#include "engine/runtime/execution.h"

#include "engine/backend/executor/executor.h"
#include "engine/ir/loop.h"
#include "engine/runtime/step_cost.h"

/* A step on its way through its program. */
struct cursor {
    const struct step *step;
    struct backend *backend; /* the program's, or a thread's copy of that */
    const struct instruction *at, *end;
    int32_t indices[MAX_LOOP_DEPTH]; /* of the loops that it is in, by depth */
};

static struct span locate(const struct cursor *cursor, const struct value *value)
{
    if (!value)
        return (struct span){0};
    size_t offset = 0;
    for (; value->viewed; value = value->viewed) {
        const struct slot *part = value->part;
        if (part)
            offset += part->slot_bytes *
                      (size_t)(part->loop ? (part->first + cursor->indices[part->loop->depth]) %
                                                part->slots
                                          : part->first);
    }
    const struct step *step = cursor->step;
    struct span span = value->span;
    if (value->placement == PLACEMENT_INPUT)
        span = (struct span){step->inputs.buffer, step->inputs.offset + value->block.address};
    else if (value->placement == PLACEMENT_ARENA)
        span = arena_span(step->arena, value->block.address);
    span.offset += offset;
    return span;
}

struct span step_locate(const struct step *step, struct value *value)
{
    return locate(&(struct cursor){.step = step}, value);
}

static struct span locate_block(const struct cursor *cursor, const struct block *block)
{
    return block && block->bytes > 0 ? arena_span(cursor->step->arena, block->address)
                                     : (struct span){0};
}

static void locate_all(const struct cursor *cursor, const struct instruction *instruction,
                       struct located_instruction *located)
{
    located->instruction = instruction;
    for (int i = 0; i < instruction->operand_count; i++) {
        located->operands[i] = locate(cursor, instruction->operands[i]);
        if (i == instruction->slide.operand)
            located->operands[i].offset +=
                instruction->slide.first_byte +
                (size_t)cursor->indices[0] * instruction->slide.step_bytes;
    }
    located->scratch = locate_block(cursor, &instruction->scratch);
    located->kept = locate_block(cursor, instruction->kept);
}

/* Moves past the next instruction and those that are joined to it, and returns how many they are.
 */
static int take_next(struct cursor *cursor, struct located_instruction located[MAX_TOGETHER])
{
    int count = 0;
    for (bool more = true; more; cursor->at = cursor->at->next) {
        locate_all(cursor, cursor->at, &located[count++]);
        more = cursor->at->runs_with_next;
    }
    return count;
}

static bool execute_next(struct cursor *cursor, struct error *error)
{
    const struct instruction *instruction = cursor->at;
    struct backend *backend = cursor->backend;
    struct located_instruction located[MAX_TOGETHER];
    int count = take_next(cursor, located);
    if (count > 1 || instruction->kept)
        return backend->execute_together(backend, located, count, error);
    const struct span *operands = located[0].operands, scratch = located[0].scratch;
    if (!instruction->set_microbatch || !instruction->loop ||
        loop_within(NULL, instruction->loop)->depth > 0)
        return backend->execute(backend, instruction, operands, scratch, error);
    struct instruction for_microbatch = *instruction;
    instruction->set_microbatch(&for_microbatch, (uint32_t)cursor->indices[0]);
    return backend->execute(backend, &for_microbatch, operands, scratch, error);
}

/* One iteration of a loop, or with NULL all that is left. */
static bool execute_body(struct cursor *cursor, const struct loop *loop, struct error *error)
{
    bool ok = true;
    while (ok && cursor->at && cursor->at != cursor->end && is_within(cursor->at->loop, loop)) {
        const struct instruction *first = cursor->at;
        if (first->loop == loop) {
            ok = execute_next(cursor, error);
            continue;
        }
        const struct loop *inner = loop_within(loop, first->loop);
        for (int32_t i = 0; ok && i < inner->iterations; i++) {
            cursor->at = first;
            cursor->indices[inner->depth] = inner->reverse ? inner->iterations - 1 - i : i;
            ok = execute_body(cursor, inner, error);
        }
        /* What follows the loop over micro-batches must not slide. */
        cursor->indices[inner->depth] = 0;
    }
    return ok;
}

/* Only the CPU has done the work by the time that it is queued. */
static bool execute_timed(struct cursor *cursor, struct error *error)
{
    const struct program *program = cursor->step->program;
    if (!cursor->backend->is_cpu || cursor->at == program->first_for_stats)
        return execute_body(cursor, NULL, error);
    uint64_t started = monotonic_microseconds();
    bool ok = execute_body(cursor, NULL, error);
    note_microseconds(program, cursor->step->extent, monotonic_microseconds() - started);
    return ok;
}

/* A held step's arena changes hands while the step runs, so the thread has a copy. */
struct deferred_part {
    struct step step;
    struct arena arena;
    const struct instruction *first, *end;
};

static bool execute_later(struct backend *copy, const void *arguments, struct error *error)
{
    const struct deferred_part *part = arguments;
    struct step step = part->step;
    step.arena = &part->arena;
    bool ok = execute_timed(&(struct cursor){&step, copy, part->first, .end = part->end}, error);
    timing_of(step.program)->deferred--;
    return ok;
}

static bool is_deferring(const struct backend *backend)
{
    return backend->streams.executor && executor_is_deferring(backend->streams.executor);
}

static bool execute_part(const struct step *step, const struct instruction *first,
                         const struct instruction *end, struct error *error)
{
    struct backend *backend = step->program->backend;
    if (!is_deferring(backend))
        return execute_timed(&(struct cursor){step, backend, first, .end = end}, error);
    struct deferred_part part = {*step, *step->arena, first, end};
    timing_of(step->program)->deferred++;
    executor_defer(backend->streams.executor, execute_later, &part, sizeof part);
    return true;
}

static bool fill_kept(struct backend *backend, const void *arguments, struct error *error)
{
    const struct deferred_part *part = arguments;
    struct step step = part->step;
    step.arena = &part->arena;
    struct cursor cursor = {&step, backend, .at = step.program->first};
    bool ok = true;
    while (ok && cursor.at) {
        struct located_instruction located[MAX_TOGETHER];
        int count = take_next(&cursor, located);
        bool keeps = false;
        for (int i = 0; i < count; i++)
            keeps |= located[i].instruction->kept != NULL;
        ok = !keeps || backend->fill_kept(backend, located, count, error);
    }
    return ok;
}

bool step_fill_kept(const struct step *step, struct kept_memory *kept, struct error *error)
{
    const struct program *program = step->program;
    if (kept->program == program->serial && kept->arena == step->arena->serial)
        return true;
    *kept = (struct kept_memory){0};
    if (!program->keeps_memory)
        return true;
    struct deferred_part part = {*step, .arena = *step->arena};
    /* A thread may yet fail to, so the next step does not rely on it. */
    if (is_deferring(program->backend)) {
        executor_defer(program->backend->streams.executor, fill_kept, &part, sizeof part);
        return true;
    }
    if (!fill_kept(program->backend, &part, error))
        return false;
    *kept = (struct kept_memory){program->serial, step->arena->serial};
    return true;
}

static bool execute_extent(const struct step *step, struct error *error)
{
    const struct program *program = step->program;
    return execute_part(
        step, step->extent == EXTENT_REMAINDER ? program->after_forward : program->first,
        step->extent == EXTENT_FORWARD ? program->after_forward : program->first_for_stats, error);
}

bool step_execute(const struct step *step, struct error *error)
{
    const struct program *program = step->program;
    bool ok = execute_extent(step, error);
    for (size_t i = 0, first = 0; ok && step->totals && i < program->output_count; i++) {
        int32_t count = shape_elements(program->outputs[i]->shape);
        ok = totals_queue_add(step->totals, first, count, step_locate(step, program->outputs[i]),
                              error);
        first += (size_t)count;
    }
    return ok;
}

bool step_execute_gradient_stats(const struct step *step, struct error *error)
{
    return execute_part(step, step->program->first_for_stats, NULL, error);
}
