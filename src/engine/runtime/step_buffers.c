#include "engine/runtime/step_buffers.h"

#include "base/util.h"
#include "engine/ir/id_checks.h"

#include <math.h>
#include <string.h>

#define FLOAT_EXPONENT 0x7f800000u
#define MAX_GATHERED_COPIES 8

static size_t pinned_bytes(const struct program *program)
{
    return MEMORY_ALIGNMENT + program->input_block_bytes +
           program_output_bytes(program, EXTENT_WHOLE);
}

struct charge step_buffers_charge(const struct program *program)
{
    const struct device_memory *memory = &program->backend->memory;
    struct charge charge =
        arena_charge(memory, USE_STAGING, memory->is_host ? 0 : program->input_block_bytes);
    charge.host_bytes += pinned_bytes(program);
    return charge;
}

struct step_buffers step_buffers_empty(struct backend *backend, struct budget *budget)
{
    return (struct step_buffers){.backend = backend,
                                 .budget = budget,
                                 .device_inputs =
                                     arena_empty(&backend->memory, budget, USE_STAGING)};
}

static void release_host_memory(struct step_buffers *buffers)
{
    if (!buffers->memory)
        return;
    struct device_memory *device = &buffers->backend->memory;
    if (device->settle)
        device->settle(device, buffers->budget);
    buffers->backend->release_pinned(buffers->backend, buffers->memory, buffers->bytes);
    buffers->budget->release(buffers->budget, (struct charge){USE_STAGING, buffers->bytes, 0});
    buffers->memory = NULL;
    buffers->bytes = 0;
}

bool step_buffers_fit(struct step_buffers *buffers, const struct program *program,
                      struct error *error)
{
    struct backend *backend = buffers->backend;
    size_t bytes = pinned_bytes(program);
    if (!buffers->fence && !backend->create_fence(backend, &buffers->fence, error))
        return false;
    if (bytes > buffers->bytes) {
        release_host_memory(buffers);
        struct charge charge = {USE_STAGING, bytes, 0};
        if (!buffers->budget->reserve(buffers->budget, charge, error))
            return false;
        buffers->memory = backend->allocate_pinned(backend, bytes, error);
        if (!buffers->memory) {
            buffers->budget->release(buffers->budget, charge);
            return false;
        }
        static uint64_t last_serial;
        buffers->bytes = bytes;
        buffers->serial = ++last_serial;
    }
    buffers->summing = (struct summing){0};
    buffers->wants_gradient_stats = false;
    buffers->halted = (int32_t *)buffers->memory;
    buffers->gradient_stats = (float *)(buffers->halted + 1);
    buffers->inputs = buffers->memory + MEMORY_ALIGNMENT;
    buffers->outputs = buffers->inputs + program->input_block_bytes;
    return arena_ensure(&buffers->device_inputs, step_buffers_charge(program).device_bytes, error);
}

void step_buffers_release(struct step_buffers *buffers)
{
    arena_release(&buffers->device_inputs);
    release_host_memory(buffers);
    if (buffers->fence)
        buffers->backend->destroy_fence(buffers->backend, buffers->fence);
    buffers->fence = NULL;
}

void step_buffers_fill(struct step_buffers *buffers, const struct program *program, size_t offset,
                       const uint8_t *data, size_t bytes)
{
    for (uint32_t i = 0; bytes > 0; i++) {
        const struct block *block = &program->inputs[i % program->input_count].value->block;
        size_t step_start = i / program->input_count * program->input_block_bytes;
        if (offset >= block->bytes) {
            offset -= block->bytes;
            continue;
        }
        size_t part = LESSER(bytes, block->bytes - offset);
        memcpy(buffers->inputs + step_start + block->address + offset, data, part);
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

static bool check_ids(const struct program *program, const void *inputs, struct error *error)
{
    struct bad_id bad;
    if (!ids_find_bad(program->id_rules, inputs, &bad))
        return true;
    const char *name = "";
    for (uint32_t i = 0; i < program->input_count; i++)
        if (program->inputs[i].value->block.address == bad.input->block.address)
            name = program->inputs[i].name;
    return FAIL(error, ERROR_INVALID, ids_hint(bad.use),
                "Input \"%s\" holds the id %.10g at %s, but ids run from %d to %d", name, bad.id,
                shape_position_text(bad.input->shape, bad.element).text, bad.least, bad.limit - 1);
}

bool step_inputs_check(const uint8_t *inputs, const struct program *program, struct error *error)
{
    for (uint32_t i = 0; i < program->input_count; i++) {
        const struct value *input = program->inputs[i].value;
        const uint32_t *words = (const uint32_t *)(inputs + input->block.address);
        int32_t at = input->shape.dtype == DTYPE_FLOAT32
                         ? first_not_finite(words, shape_elements(input->shape))
                         : -1;
        if (at >= 0)
            return FAIL(error, ERROR_INVALID, "Remove or fill missing values before training.",
                        "Input \"%s\" holds %s at %s", program->inputs[i].name,
                        words[at] << 9 ? "NaN" : "infinity",
                        shape_position_text(input->shape, at).text);
    }
    return check_ids(program, inputs, error);
}

static bool copies_directly(const struct backend *backend, size_t bytes)
{
    return uses_speedup(backend, FEATURE_DIRECT_COPIES) && bytes > 0 && bytes <= MAX_DIRECT_BYTES;
}

/* Small results on their way to the pinned memory, gathered for one call. */
struct downloads {
    struct backend *backend;
    int count;
    struct copy copies[MAX_GATHERED_COPIES];
};

static bool flush(struct downloads *gathered, struct error *error)
{
    int count = gathered->count;
    gathered->count = 0;
    return count == 0 ||
           gathered->backend->copy_directly(gathered->backend, gathered->copies, count, error);
}

static bool download(struct downloads *gathered, void *to, struct span from, size_t bytes,
                     struct error *error)
{
    if (!copies_directly(gathered->backend, bytes))
        return gathered->backend->download(gathered->backend, to, from, bytes, error);
    gathered->copies[gathered->count++] = (struct copy){{to, 0}, from, bytes};
    return gathered->count < MAX_GATHERED_COPIES || flush(gathered, error);
}

/* The outputs, unless they have been added to totals, and the halt flag. */
static bool queue_results(struct step_buffers *buffers, const struct step *step,
                          struct error *error)
{
    const struct program *program = step->program;
    struct downloads gathered = {.backend = buffers->backend};
    for (size_t i = 0, offset = 0; !step->totals && i < program->output_count; i++) {
        struct value *output = program->outputs[i];
        if (!extent_has_output(step->extent, output))
            continue;
        size_t bytes = shape_bytes(output->shape);
        if (!download(&gathered, buffers->outputs + offset, step_locate(step, output), bytes,
                      error))
            return false;
        offset += bytes;
    }
    return (!program_can_halt(program) ||
            download(&gathered, buffers->halted, program->halt_flag, ELEMENT_BYTES, error)) &&
           flush(&gathered, error);
}

/* They are never part of the step's own graph, which other steps replay too. */
bool step_buffers_queue_gradient_stats(struct step_buffers *buffers, const struct step *step,
                                       struct capture *capture, struct error *error)
{
    if (!buffers->wants_gradient_stats)
        return true;
    struct backend *backend = buffers->backend;
    struct downloads gathered = {.backend = backend};
    struct value *const *gradient_stats = step->program->gradient_stats;
    void *graph = capture ? capture_gradient_stats(capture, step, buffers->budget) : NULL;
    bool ok = graph ? backend->graphs.launch(backend, graph, error)
                    : step_execute_gradient_stats(step, error);
    for (int i = 0; ok && i < STAT_COUNT; i++) {
        buffers->gradient_stats[i] = NAN;
        ok = !gradient_stats[i] ||
             download(&gathered, &buffers->gradient_stats[i], step_locate(step, gradient_stats[i]),
                      ELEMENT_BYTES, error);
    }
    return ok && flush(&gathered, error);
}

/* An upload may overtake earlier steps, so it cannot go straight to the block that a graph reads.
 */
static bool queue_inputs(struct step_buffers *buffers, const struct step *step, bool is_replayed,
                         struct error *error)
{
    struct backend *backend = buffers->backend;
    size_t bytes = step->program->input_block_bytes;
    if (bytes == 0 || step->extent == EXTENT_REMAINDER || step->inputs.buffer == buffers->inputs)
        return true;
    if (buffers->cut)
        return backend->cut_batches(backend, buffers->cut, 1, step->inputs, error);
    if (copies_directly(backend, bytes))
        return backend->copy_directly(
            backend, &(struct copy){step->inputs, {buffers->inputs, 0}, bytes}, 1, error);
    if (!is_replayed)
        return backend->upload(backend, step->inputs, buffers->inputs, bytes, error);
    struct instruction copy = {.kind = INSTRUCTION_ASSIGN,
                               .output_count = 1,
                               .operand_count = 3,
                               .count = (int64_t)(bytes / ELEMENT_BYTES)};
    struct span uploaded = arena_span(&buffers->device_inputs, 0);
    return backend->upload(backend, uploaded, buffers->inputs, bytes, error) &&
           backend->execute(backend, &copy, (struct span[]){step->inputs, {0}, uploaded},
                            (struct span){0}, error);
}

static bool queue_with_results(void *buffers, const struct step *step, struct error *error)
{
    return step_execute(step, error) && queue_results(buffers, step, error);
}

static bool queue_with_copies(void *buffers, const struct step *step, struct error *error)
{
    return queue_inputs(buffers, step, false, error) && queue_with_results(buffers, step, error);
}

/* A cut differs at each step, so it stays outside. */
static void *graph_with_copies(struct step_buffers *buffers, const struct step *step,
                               struct capture *capture)
{
    struct backend *backend = buffers->backend;
    const struct program *program = step->program;
    bool is_cut = buffers->cut != NULL;
    if ((!is_cut && !copies_directly(backend, program->input_block_bytes)) ||
        !copies_directly(backend, step->totals ? ELEMENT_BYTES
                                               : program_output_bytes(program, EXTENT_WHOLE)))
        return NULL;
    struct queuing copies = {is_cut ? queue_with_results : queue_with_copies, buffers};
    return capture_with_copies(capture, step, copies, 2 * buffers->serial + is_cut,
                               buffers->budget);
}

/* Replays the step if it has a graph, and then leaves it with the graph's inputs. */
static bool queue_work(struct step_buffers *buffers, struct step *step,
                       struct submission submission, struct error *error)
{
    struct backend *backend = buffers->backend;
    size_t bytes = step->program->input_block_bytes;
    struct step replayed = *step;
    if (submission.capture && bytes > 0)
        replayed.inputs = arena_span(submission.inputs, 0);
    if (!submission.capture ||
        !capture_prepare(submission.capture, &replayed, submission.inputs, submission.stream)) {
        backend->counts.plain_steps += step->extent != EXTENT_REMAINDER;
        return queue_with_copies(buffers, step, error);
    }
    *step = replayed;
    backend->counts.uses[FEATURE_REPLAY]++;
    void *whole = graph_with_copies(buffers, step, submission.capture);
    struct step_timer *timer = &submission.capture->timer;
    return ((whole && !buffers->cut) || queue_inputs(buffers, step, true, error)) &&
           step_timer_start(timer, backend, error) &&
           backend->graphs.launch(backend, whole ? whole : submission.capture->graph, error) &&
           step_timer_stop(timer, backend, error) && (whole || queue_results(buffers, step, error));
}

static bool queue_step(struct step_buffers *buffers, const struct program *program,
                       struct submission submission, struct error *error)
{
    const struct totals *totals = buffers->summing.totals;
    struct step step = {program,
                        submission.extent,
                        submission.arena,
                        {buffers->inputs, 0},
                        totals_are_on_device(totals) ? totals : NULL};
    bool is_held = step.extent != EXTENT_WHOLE;
    if (program->input_block_bytes > 0 && (is_held || !buffers->backend->memory.is_host))
        step.inputs = arena_span(is_held ? submission.inputs : &buffers->device_inputs, 0);
    return step_fill_kept(&step, submission.kept, error) &&
           queue_work(buffers, &step, submission, error) &&
           step_buffers_queue_gradient_stats(buffers, &step, submission.capture, error);
}

bool step_buffers_begin(struct step_buffers *buffers, struct device_stream *stream,
                        const struct program *program, enum extent extent, struct error *error)
{
    struct summing summing = buffers->summing;
    *buffers->halted = 0;
    buffers->has_ended = false;
    device_stream_select_for_step(stream, program, extent);
    return !totals_are_on_device(summing.totals) ||
           (totals_queue_clear_once(summing.totals, error) &&
            (!summing.starts || totals_queue_reset(summing.totals, error)));
}

bool step_buffers_end(struct step_buffers *buffers, bool queued, struct error *error)
{
    struct backend *backend = buffers->backend;
    struct summing summing = buffers->summing;
    bool reports = totals_are_on_device(summing.totals) && summing.reports;
    if (queued && (!reports || totals_read(summing.totals, buffers->outputs, error)) &&
        backend->place_fence(backend, buffers->fence, error))
        return true;
    /* What was queued still uses the buffers. */
    struct error ignored;
    backend->wait(backend, NULL, &ignored);
    return false;
}

bool step_buffers_submit(struct step_buffers *buffers, const struct program *program,
                         struct submission submission, struct error *error)
{
    bool queued =
        step_buffers_begin(buffers, submission.stream, program, submission.extent, error) &&
        queue_step(buffers, program, submission, error);
    return step_buffers_end(buffers, queued, error);
}

bool step_buffers_poll(struct step_buffers *buffers)
{
    if (buffers->has_ended)
        return true;
    enum fence_state state = buffers->backend->streams.poll(buffers->backend, buffers->fence);
    buffers->has_ended = state == FENCE_PASSED;
    return state != FENCE_PENDING;
}

bool step_buffers_wait(struct step_buffers *buffers, struct error *error)
{
    struct summing summing = buffers->summing;
    if (!buffers->has_ended && !buffers->backend->wait(buffers->backend, buffers->fence, error))
        return false;
    if (!summing.totals || totals_are_on_device(summing.totals) || *buffers->halted)
        return true;
    totals_add(summing.totals, (const float *)buffers->outputs, summing.starts);
    return !summing.reports || totals_read(summing.totals, buffers->outputs, error);
}
