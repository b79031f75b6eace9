#include "engine/frame.h"

#include "base/log.h"
#include "base/util.h"
#include "engine/ids.h"

#include <math.h>
#include <string.h>

#define FLOAT_EXPONENT 0x7f800000u

static size_t pinned_bytes(const struct program *program)
{
    return MEMORY_ALIGNMENT + program->input_block_bytes +
           program_output_bytes(program, EXTENT_WHOLE);
}

struct charge frame_charge(const struct program *program)
{
    const struct device_memory *memory = &program->backend->memory;
    struct charge charge =
        arena_charge(memory, USE_STAGING, memory->is_host ? 0 : program->input_block_bytes);
    charge.host_bytes += pinned_bytes(program);
    return charge;
}

struct frame frame_empty(struct backend *backend, struct budget *budget)
{
    return (struct frame){.backend = backend,
                          .budget = budget,
                          .device_inputs = arena_empty(&backend->memory, budget, USE_STAGING)};
}

static void forget_recording(struct frame *frame)
{
    if (frame->recording)
        frame->backend->destroy_recording(frame->backend, frame->recording);
    frame->recording = NULL;
    frame->last_program = 0;
    frame->is_unrecordable = false;
}

static void release_host_memory(struct frame *frame)
{
    forget_recording(frame);
    if (!frame->memory)
        return;
    frame->backend->release_pinned(frame->backend, frame->memory, frame->bytes);
    frame->budget->release(frame->budget, (struct charge){USE_STAGING, frame->bytes, 0});
    frame->memory = NULL;
    frame->bytes = 0;
}

bool frame_fit(struct frame *frame, const struct program *program, struct error *error)
{
    struct backend *backend = frame->backend;
    size_t bytes = pinned_bytes(program);
    if (!frame->fence && !backend->create_fence(backend, &frame->fence, error))
        return false;
    if (frame->last_program != program->serial)
        forget_recording(frame);
    if (bytes > frame->bytes) {
        release_host_memory(frame);
        struct charge charge = {USE_STAGING, bytes, 0};
        if (!frame->budget->reserve(frame->budget, charge, error))
            return false;
        frame->memory = backend->allocate_pinned(backend, bytes, error);
        if (!frame->memory) {
            frame->budget->release(frame->budget, charge);
            return false;
        }
        frame->bytes = bytes;
    }
    frame->summing = (struct summing){0};
    frame->is_gauged = false;
    frame->halted = (int32_t *)frame->memory;
    frame->gauges = (float *)(frame->halted + 1);
    frame->inputs = frame->memory + MEMORY_ALIGNMENT;
    frame->outputs = frame->inputs + program->input_block_bytes;
    return arena_ensure(&frame->device_inputs, frame_charge(program).device_bytes, error);
}

void frame_release(struct frame *frame)
{
    arena_release(&frame->device_inputs);
    release_host_memory(frame);
    if (frame->fence)
        frame->backend->destroy_fence(frame->backend, frame->fence);
    frame->fence = NULL;
}

void frame_fill(struct frame *frame, const struct program *program, size_t offset,
                const uint8_t *data, size_t bytes)
{
    for (uint32_t i = 0; bytes > 0; i++) {
        const struct block *block = &program->inputs[i].value->block;
        if (offset >= block->bytes) {
            offset -= block->bytes;
            continue;
        }
        size_t part = LESSER(bytes, block->bytes - offset);
        memcpy(frame->inputs + block->address + offset, data, part);
        data += part;
        bytes -= part;
        offset = 0;
    }
}

static int32_t first_not_finite(const uint32_t *words, int32_t count)
{
    uint32_t any = 0;
    for (int32_t i = 0; i < count; i++)
        any |= (words[i] & FLOAT_EXPONENT) == FLOAT_EXPONENT;
    for (int32_t i = 0; any && i < count; i++)
        if ((words[i] & FLOAT_EXPONENT) == FLOAT_EXPONENT)
            return i;
    return -1;
}

bool frame_check_inputs(const struct frame *frame, const struct program *program,
                        struct error *error)
{
    for (uint32_t i = 0; i < program->input_count; i++) {
        const struct value *input = program->inputs[i].value;
        const uint32_t *words = (const uint32_t *)(frame->inputs + input->block.address);
        int32_t at = input->shape.dtype == DTYPE_FLOAT32
                         ? first_not_finite(words, shape_elements(input->shape))
                         : -1;
        if (at >= 0)
            return FAIL(error, ERROR_INVALID, "Remove or fill missing values before training.",
                        "Input \"%s\" holds %s at %s", program->inputs[i].name,
                        words[at] << 9 ? "NaN" : "infinity",
                        shape_position_text(input->shape, at).text);
    }
    return ids_check(program, frame->inputs, error);
}

static struct span locate(struct value *value, const struct arena *arena, struct span inputs)
{
    if (!value)
        return (struct span){0};
    value = value_storage(value);
    if (value->home == HOME_INPUT)
        return (struct span){inputs.buffer, inputs.offset + value->block.address};
    return value->home == HOME_FIXED ? value->span : arena_span(arena, value->block.address);
}

static bool execute_one(struct backend *backend, const struct instruction *instruction,
                        uint32_t turn, const struct arena *arena, struct span inputs,
                        struct error *error)
{
    struct repetition repetition = instruction->repetition;
    struct span operands[MAX_OPERANDS], scratch = {0};
    for (int i = 0; i < instruction->operand_count; i++) {
        operands[i] = locate(instruction->operands[i], arena, inputs);
        if (i == repetition.sliding_operand)
            operands[i].offset += repetition.first_byte + turn * repetition.step_bytes;
    }
    if (instruction->scratch.bytes > 0)
        scratch = arena_span(arena, instruction->scratch.address);
    if (!repetition.loop || instruction->kind != INSTRUCTION_RANDOM)
        return backend->execute(backend, instruction, operands, scratch, error);
    /* Each part draws the numbers that its rows have in the whole batch. */
    struct instruction for_part = *instruction;
    for_part.params.kernel.random.first_element *= turn;
    return backend->execute(backend, &for_part, operands, scratch, error);
}

static bool execute(const struct program *program, enum extent extent, const struct arena *arena,
                    struct span inputs, struct error *error)
{
    const struct instruction *at =
        extent == EXTENT_REMAINDER ? program->after_forward : program->first;
    const struct instruction *end =
        extent == EXTENT_FORWARD ? program->after_forward : program->gauging;
    const struct instruction *loop_start = at;
    for (uint32_t turn = 0; at && at != end;) {
        struct repetition repetition = at->repetition;
        if (!execute_one(program->backend, at, turn, arena, inputs, error))
            return false;
        at = at->next;
        if (repetition.loop && at && at->repetition.loop == repetition.loop)
            continue;
        turn = turn + 1 < repetition.turns ? turn + 1 : 0;
        at = loop_start = turn > 0 ? loop_start : at;
    }
    return true;
}

/* The arithmetic, and the return of the outputs and the halt flag. */
static bool queue_work(struct frame *frame, const struct program *program, enum extent extent,
                       const struct arena *arena, struct span block, struct error *error)
{
    struct backend *backend = frame->backend;
    if (!execute(program, extent, arena, block, error))
        return false;
    const struct totals *totals = frame->summing.totals;
    for (size_t i = 0, offset = 0; i < program->output_count; i++) {
        struct value *output = program->outputs[i];
        if (!extent_has_output(extent, output))
            continue;
        struct span from = locate(output, arena, block);
        size_t bytes = shape_bytes(output->shape);
        if (totals_are_on_device(totals)
                ? !totals_queue_add(totals, offset / ELEMENT_BYTES, shape_elements(output->shape),
                                    from, error)
                : !backend->download(backend, frame->outputs + offset, from, bytes, error))
            return false;
        offset += bytes;
    }
    return !program->after_forward ||
           backend->download(backend, frame->halted, program->halt_flag, ELEMENT_BYTES, error);
}

/* Nothing runs meanwhile. If the device itself is at fault, the step meets that again. */
static bool record(struct frame *frame, const struct program *program, const struct arena *arena,
                   struct span block)
{
    struct backend *backend = frame->backend;
    struct error cause, later;
    bool ok = backend->start_recording(backend, &cause);
    if (ok) {
        bool queued = queue_work(frame, program, EXTENT_WHOLE, arena, block, &cause);
        ok = backend->end_recording(backend, &frame->recording, queued ? &cause : &later) && queued;
    }
    if (!ok)
        log_line(LOG_WARNING, "A step runs without graph replay: %s.", cause.statement);
    return ok;
}

/* A step's first run is never recorded: libraries load and allocate in it. */
static bool replay_work(struct frame *frame, const struct program *program,
                        const struct arena *arena, struct span block, struct error *error)
{
    struct backend *backend = frame->backend;
    const struct totals *totals = frame->summing.totals;
    uint64_t totals_allocation = totals ? totals->device.allocations : 0;
    if (frame->last_program != program->serial || frame->last_allocation != arena->allocations ||
        frame->last_totals != totals_allocation) {
        forget_recording(frame);
        frame->last_totals = totals_allocation;
        frame->last_program = program->serial;
        frame->last_allocation = arena->allocations;
        return queue_work(frame, program, EXTENT_WHOLE, arena, block, error);
    }
    if (!frame->recording && !frame->is_unrecordable && !record(frame, program, arena, block))
        frame->is_unrecordable = true;
    if (frame->is_unrecordable)
        return queue_work(frame, program, EXTENT_WHOLE, arena, block, error);
    return backend->replay(backend, frame->recording, error);
}

/* They are never part of a recording, which other steps replay too. */
static bool queue_gauges(struct frame *frame, const struct program *program,
                         const struct arena *arena, struct span block, struct error *error)
{
    struct backend *backend = frame->backend;
    bool ok = true;
    for (const struct instruction *at = program->gauging; ok && at; at = at->next)
        ok = execute_one(backend, at, 0, arena, block, error);
    for (int i = 0; ok && i < GAUGE_COUNT; i++) {
        frame->gauges[i] = NAN;
        ok = !program->gauges[i] ||
             backend->download(backend, &frame->gauges[i], locate(program->gauges[i], arena, block),
                               ELEMENT_BYTES, error);
    }
    return ok;
}

static bool queue_step(struct frame *frame, const struct program *program, enum extent extent,
                       const struct arena *arena, const struct arena *inputs, struct error *error)
{
    struct backend *backend = frame->backend;
    struct span block = {frame->inputs, 0};
    if (program->input_block_bytes > 0 && (inputs || !backend->memory.is_host)) {
        block = arena_span(inputs ? inputs : &frame->device_inputs, 0);
        if (extent != EXTENT_REMAINDER &&
            !backend->upload(backend, block, frame->inputs, program->input_block_bytes, error))
            return false;
    }
    /* A recording would grow with the number of parts, and their launches are a small share. */
    bool replays =
        extent == EXTENT_WHOLE && program->parts == 1 && uses_speedup(backend, PATH_REPLAY);
    return (replays ? replay_work(frame, program, arena, block, error)
                    : queue_work(frame, program, extent, arena, block, error)) &&
           (!frame->is_gauged || queue_gauges(frame, program, arena, block, error));
}

bool frame_submit(struct frame *frame, const struct program *program, enum extent extent,
                  const struct arena *arena, const struct arena *inputs, struct error *error)
{
    struct backend *backend = frame->backend;
    *frame->halted = 0;
    struct summing summing = frame->summing;
    bool on_device = totals_are_on_device(summing.totals);
    if ((!(on_device && summing.starts) || totals_queue_reset(summing.totals, error)) &&
        queue_step(frame, program, extent, arena, inputs, error) &&
        (!(on_device && summing.reports) || totals_read(summing.totals, frame->outputs, error)) &&
        backend->place_fence(backend, frame->fence, error))
        return true;
    /* What was queued still uses the frame. */
    struct error ignored;
    backend->wait(backend, NULL, &ignored);
    return false;
}

bool frame_wait(struct frame *frame, struct error *error)
{
    struct summing summing = frame->summing;
    if (!frame->backend->wait(frame->backend, frame->fence, error))
        return false;
    if (!summing.totals || totals_are_on_device(summing.totals) || *frame->halted)
        return true;
    totals_add(summing.totals, (const float *)frame->outputs, summing.starts);
    return !summing.reports || totals_read(summing.totals, frame->outputs, error);
}
