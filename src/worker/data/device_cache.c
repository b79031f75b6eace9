#include "worker/data/device_cache.h"

#include <math.h>
#include <string.h>

/* The kernel counts elements in 32 bits, and mapping or wiping a copy holds the worker up. */
#define MAX_COPY_BYTES (2048 * MIB)
#define PARTS_OF_THE_DEVICE 4
#define PARTS_BEFORE_A_COPY 64
/* What is loaded for each step: eight times its batch, within these, but at least twice. */
#define LEAST_LOADED_BYTES (64 * KIB)
#define MOST_LOADED_BYTES (4 * MIB)
#define SCANNED_AT_ONCE 1024
/* From here on every float is a whole number. */
#define WHOLE_FLOATS 8388608.0f

static uint64_t copied_bytes; /* in the whole worker */

static bool free_memory(struct device_copy *copy)
{
    bool had_any = copy->memory.bytes > 0;
    copied_bytes -= copy->memory.bytes;
    arena_release(&copy->memory);
    copy->loaded_bytes = 0;
    return had_any;
}

static bool is_of(const struct device_copy *copy, const struct held_dataset *dataset)
{
    return copy->bytes == dataset->bytes && strcmp(copy->name.text, dataset->name.text) == 0;
}

static struct device_copy *find(struct device_cache *cache, const struct column *column)
{
    for (struct device_copy *at = cache->entries; at < cache->entries + MAX_DEVICE_COPIES; at++)
        if (at->type == column->type && is_of(at, column->dataset))
            return at;
    return NULL;
}

/* A new data set shows that those which are no longer held have had their use. */
static struct device_copy *add(struct device_cache *cache, const struct column *column,
                               const struct held_datasets *held)
{
    struct device_copy *spare = NULL;
    for (struct device_copy *at = cache->entries; at < cache->entries + MAX_DEVICE_COPIES; at++) {
        bool is_held = false;
        for (size_t i = 0; i < held->count; i++)
            is_held |= is_of(at, &held->held[i]);
        if (is_held)
            continue;
        free_memory(at);
        *at = (struct device_copy){0};
        spare = spare ? spare : at;
    }
    uint64_t bytes = column->dataset->bytes;
    if (spare)
        *spare = (struct device_copy){column->dataset->name,
                                      column->type,
                                      bytes,
                                      .bytes_before_next_try = bytes / PARTS_BEFORE_A_COPY,
                                      .range = {INFINITY, -INFINITY},
                                      .is_useless = bytes > MAX_COPY_BYTES};
    return spare;
}

static void try_to_allocate(struct device_copy *copy, struct workspace *workspace)
{
    size_t bytes = ROUND_UP(copy->bytes, MEMORY_ALIGNMENT);
    copy->bytes_before_next_try = GREATER(copy->bytes, MOST_LOADED_BYTES);
    copy->memory = arena_empty(&workspace->backend->memory, workspace->budget, USE_STAGING);
    if (copied_bytes + bytes <= workspace->ceiling.device_bytes / PARTS_OF_THE_DEVICE &&
        arena_take_if_free(&copy->memory, bytes))
        copied_bytes += bytes;
}

/* Floats are compared as the integers that have their order, which a compiler can vectorize. */
static int32_t in_order_of_floats(int32_t bits)
{
    return bits < 0 ? bits ^ INT32_MAX : bits;
}

static float float_at(int32_t place)
{
    int32_t bits = in_order_of_floats(place);
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static void note_floats(struct device_copy *copy, const int32_t *bits, size_t count)
{
    int32_t least = INT32_MAX, most = INT32_MIN;
    for (size_t i = 0; i < count; i++) {
        int32_t place = in_order_of_floats(bits[i]);
        least = LESSER(least, place);
        most = GREATER(most, place);
    }
    copy->is_useless |= !isfinite(float_at(least)) || !isfinite(float_at(most));
    copy->range.least = fmin(copy->range.least, float_at(least));
    copy->range.most = fmax(copy->range.most, float_at(most));
    for (size_t i = 0; i < count && !copy->has_fractions; i++) {
        float value = float_at(in_order_of_floats(bits[i]));
        copy->has_fractions = fabsf(value) < WHOLE_FLOATS && value != (float)(int32_t)value;
    }
}

static void note_integers(struct device_copy *copy, const int32_t *values, size_t count)
{
    int32_t least = INT32_MAX, most = INT32_MIN;
    for (size_t i = 0; i < count; i++) {
        least = LESSER(least, values[i]);
        most = GREATER(most, values[i]);
    }
    copy->range.least = fmin(copy->range.least, least);
    copy->range.most = fmax(copy->range.most, most);
}

static void note_elements(struct device_copy *copy, const struct column *column,
                          const uint8_t *data, size_t bytes)
{
    int32_t words[SCANNED_AT_ONCE];
    size_t all = bytes / column->element_bytes;
    for (size_t done = 0; done < all; done += SCANNED_AT_ONCE) {
        size_t count = LESSER(SCANNED_AT_ONCE, all - done);
        convert_elements(words, DTYPE_INT32, data + done * column->element_bytes, column->type,
                         count);
        (column->type == ELEMENT(FLOAT32) ? note_floats : note_integers)(copy, words, count);
    }
}

/* What is wrong with a data set is reported by the step that reads it on the host. */
static void load(struct device_copy *copy, const struct column *column, struct workspace *workspace,
                 uint64_t wanted, uint8_t *scratch)
{
    struct backend *backend = workspace->backend;
    uint64_t end = LESSER(copy->loaded_bytes + ROUND_UP(wanted, CHECKSUM_BLOCK_BYTES), copy->bytes);
    struct error ignored;
    device_stream_select(&workspace->stream);
    while (copy->loaded_bytes < end && !copy->is_useless) {
        size_t bytes = LESSER(MAX_MESSAGE_BYTES, end - copy->loaded_bytes);
        copy->is_useless =
            !dataset_read(column->dataset, copy->loaded_bytes, scratch, bytes, &ignored) ||
            !backend->upload(backend, arena_span(&copy->memory, copy->loaded_bytes), scratch, bytes,
                             &ignored);
        if (!copy->is_useless)
            note_elements(copy, column, scratch, bytes);
        copy->loaded_bytes += bytes;
    }
    if (copy->is_useless)
        free_memory(copy);
}

/* False if it has no copy that is being filled, or is full. */
static bool load_more_of(struct device_copy *copy, const struct column *column,
                         struct sample_source source, uint8_t *scratch)
{
    uint64_t read = source.samples->batch * column->runs * column->run_bytes;
    copy->bytes_before_next_try -= LESSER(copy->bytes_before_next_try, read);
    if (copy->memory.bytes == 0 && copy->bytes_before_next_try == 0)
        try_to_allocate(copy, source.workspace);
    if (copy->memory.bytes > 0 && copy->loaded_bytes < copy->bytes)
        load(copy, column, source.workspace,
             GREATER(GREATER(LEAST_LOADED_BYTES, 2 * read), LESSER(8 * read, MOST_LOADED_BYTES)),
             scratch);
    return copy->memory.bytes > 0;
}

bool device_cache_load_more(struct device_cache *cache, struct sample_source source,
                            uint8_t *scratch)
{
    struct device_copy *copies[MAX_GRAPH_INPUTS];
    const struct column *columns = source.samples->columns;
    uint32_t count = source.program->input_count;
    if (!uses_speedup(source.workspace->backend, FEATURE_DEVICE_DATA))
        return false;
    for (uint32_t i = 0; i < count; i++) {
        copies[i] = find(cache, &columns[i]);
        copies[i] = copies[i] ? copies[i] : add(cache, &columns[i], source.held);
        if (!copies[i] || copies[i]->is_useless)
            return false;
    }
    bool is_due = true, any_lacked = false;
    for (uint32_t i = 0; i < count; i++) {
        any_lacked |= copies[i]->loaded_bytes < copies[i]->bytes;
        is_due &= load_more_of(copies[i], &columns[i], source, scratch);
    }
    return is_due && any_lacked;
}

static struct column_layout layout_of(const struct column *column, struct shape input)
{
    static const enum stored_type types[] = {
        [ELEMENT(FLOAT32)] = STORED_AS_IS, [ELEMENT(INT32)] = STORED_INT32,
        [ELEMENT(INT16)] = STORED_INT16,   [ELEMENT(UINT16)] = STORED_UINT16,
        [ELEMENT(INT8)] = STORED_INT8,     [ELEMENT(UINT8)] = STORED_UINT8};
    uint64_t size = column->element_bytes;
    return (struct column_layout){.first = (uint32_t)(column->first_byte / size),
                                  .sample_step = (uint32_t)(column->sample_step / size),
                                  .run_length = (uint32_t)(column->run_bytes / size),
                                  .run_step = (uint32_t)(column->run_step / size),
                                  .one_hot = column->one_hot,
                                  .width = (uint32_t)shape_product(input, 1, input.rank),
                                  .type = types[column->type],
                                  .to_float = input.dtype == DTYPE_FLOAT32};
}

/* Of what the input gets. False if an element might not be one of the column's classes. */
static bool find_range(const struct device_copy *copy, const struct column *column,
                       const struct value *input, struct id_range *range)
{
    *range = column->one_hot ? (struct id_range){.most = 1} : copy->range;
    if (input->shape.dtype == DTYPE_FLOAT32)
        *range = (struct id_range){.least = (float)range->least, .most = (float)range->most};
    range->address = input->block.address;
    return !column->one_hot ||
           (!copy->has_fractions && copy->range.least >= 0 && copy->range.most < column->one_hot);
}

const struct cut *device_cache_cut(struct device_cache *cache, struct sample_source source,
                                   uint32_t step)
{
    const struct samples *samples = source.samples;
    const struct program *program = source.program;
    struct id_range ranges[MAX_GRAPH_INPUTS];
    if (!uses_speedup(program->backend, FEATURE_DEVICE_DATA))
        return NULL;
    for (uint32_t i = 0; i < program->input_count; i++) {
        const struct column *column = &samples->columns[i];
        const struct value *input = program->inputs[i].value;
        const struct device_copy *copy = find(cache, column);
        if (!copy || copy->loaded_bytes < copy->bytes ||
            !find_range(copy, column, input, &ranges[i]))
            return NULL;
        cache->columns[i] = (struct cut_column){arena_span(&copy->memory, 0), input->block.address,
                                                layout_of(column, input->shape)};
    }
    cache->cut = (struct cut){samples->order,
                              samples->first + step * samples->batch,
                              program->input_block_bytes,
                              (uint32_t)samples->batch,
                              program->input_count,
                              cache->columns};
    return ids_are_sure_to_obey(program->id_rules, ranges, program->input_count) ? &cache->cut
                                                                                 : NULL;
}

bool device_cache_evict(struct device_cache *cache)
{
    bool any = false;
    for (int i = 0; !cache->is_in_use && i < MAX_DEVICE_COPIES; i++)
        any |= free_memory(&cache->entries[i]);
    return any;
}

bool device_cache_release(struct device_cache *cache)
{
    bool any = device_cache_evict(cache);
    if (!cache->is_in_use)
        memset(cache->entries, 0, sizeof cache->entries);
    return any;
}
