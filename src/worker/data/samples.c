#include "worker/data/samples.h"

#include "engine/backend/kernels/samples/shuffle.h"
#include "worker/data/datasets.h"

#include <inttypes.h>
#include <string.h>

/* What one read may ask for. The rest of the scratch takes the ends of its first and last blocks.
 */
#define PIECE_BYTES (MAX_MESSAGE_BYTES - 2 * CHECKSUM_BLOCK_BYTES)
/* Reading so many unwanted bytes costs about as much as another system call. */
#define CHEAP_GAP_BYTES (4 * KIB)
/* Of a copy in memory, the starts of so many samples are fetched into the processor's cache at
 * once.
 */
#define PREFETCHED_SAMPLES 16
#define PREFETCHED_BYTES KIB
#define CACHE_LINE_BYTES 64

/* a * b + c, or else the largest number, which no bound admits. */
static uint64_t multiply_add(uint64_t a, uint64_t b, uint64_t c)
{
    uint64_t result;
    return __builtin_mul_overflow(a, b, &result) || __builtin_add_overflow(result, c, &result)
               ? UINT64_MAX
               : result;
}

static bool choose_type(struct column *column, const Recurd__V1__Column *message,
                        struct shape input, struct error *error)
{
    static const uint8_t bytes[] = {[ELEMENT(FLOAT32)] = 4, [ELEMENT(INT32)] = 4,
                                    [ELEMENT(INT16)] = 2,   [ELEMENT(UINT16)] = 2,
                                    [ELEMENT(INT8)] = 1,    [ELEMENT(UINT8)] = 1};
    if ((unsigned)message->element_type >= COUNT_OF(bytes))
        return FAIL(error, ERROR_INVALID, "Use one of ElementType's values.",
                    "Unknown element type %d", (int)message->element_type);
    column->type = message->element_type ? message->element_type : ELEMENT(FLOAT32);
    column->element_bytes = bytes[column->type];
    column->one_hot = message->one_hot;
    return input.dtype == DTYPE_FLOAT32 || column->type != ELEMENT(FLOAT32) ||
           FAIL(error, ERROR_INVALID, "Upload it as integers.",
                "An int32 input cannot be read from float32");
}

static bool open_column(struct column *column, const Recurd__V1__Column *message, uint64_t count,
                        struct shape input, struct error *error)
{
    uint64_t window = GREATER(message->window, 1),
             wanted = (uint64_t)shape_product(input, 1, input.rank);
    uint64_t elements = multiply_add(multiply_add(window, message->row_elements, 0),
                                     GREATER(message->one_hot, 1), 0);
    if (elements != wanted)
        return FAIL(
            error, ERROR_INVALID,
            "A sample has window times row_elements elements, times one_hot if that is set.",
            "Shape %s takes %" PRIu64 " elements for each sample, but the column gives %" PRIu64,
            shape_text(input).text, wanted, elements);
    /* A step that is never taken cannot be too long. */
    uint64_t stride = count > 1 ? GREATER(message->stride, 1) : 1;
    uint64_t dilation = window > 1 ? GREATER(message->dilation, 1) : 1;
    uint64_t row_bytes = message->row_elements * column->element_bytes;
    uint64_t rows = column->dataset->bytes / row_bytes;
    uint64_t last_row =
        multiply_add(count - 1, stride, multiply_add(window - 1, dilation, message->first_row));
    if (last_row >= rows)
        return FAIL(error, ERROR_INVALID, "Ask for fewer samples, or check the column's layout.",
                    "The last of %" PRIu64 " samples reaches row %" PRIu64
                    ", but the data set has %" PRIu64 " rows",
                    count, last_row, rows);
    column->first_byte = message->first_row * row_bytes;
    column->sample_step = stride * row_bytes;
    column->sample_span = ((window - 1) * dilation + 1) * row_bytes;
    column->runs = dilation == 1 ? 1 : window;
    column->run_bytes = window / column->runs * row_bytes;
    column->run_step = dilation == 1 ? column->run_bytes : dilation * row_bytes;
    return true;
}

static bool find_batch(struct samples *samples, const struct program *program, struct error *error)
{
    bool alike = program->input_count > 0;
    for (uint32_t i = 0; alike && i < program->input_count; i++) {
        struct shape shape = program->inputs[i].value->shape;
        alike = shape.rank > 0 && (i == 0 || (uint64_t)shape.dims[0] == samples->batch);
        samples->batch = (uint64_t)shape.dims[0];
    }
    return alike ||
           FAIL(error, ERROR_INVALID, "Send other inputs as data, or keep them in variables.",
                "Samples need a graph with inputs that all have the batch as their first axis");
}

bool samples_open(struct samples *samples, const Recurd__V1__Batches *batches,
                  const struct held_datasets *datasets, const struct program *program,
                  struct error *error)
{
    const Recurd__V1__Samples *message = batches->samples;
    if (message->n_columns != program->input_count)
        return FAIL(error, ERROR_INVALID, "Give one for each, in the order declared.",
                    "The graph has %u inputs, but was given %zu columns", program->input_count,
                    message->n_columns);
    if (!find_batch(samples, program, error))
        return false;
    if (message->first > message->count ||
        batches->steps * samples->batch > message->count - message->first)
        return FAIL(error, ERROR_INVALID, "Give a short last batch a command of its own.",
                    "%u steps of %" PRIu64 " samples from place %" PRIu64
                    " run past the end of %" PRIu64 " samples",
                    batches->steps, samples->batch, message->first, message->count);
    samples->first = message->first;
    samples->order = shuffle_of(message->count, message->shuffle_seed);
    for (uint32_t i = 0; i < program->input_count; i++) {
        struct column *column = &samples->columns[i];
        const Recurd__V1__Column *given = message->columns[i];
        struct shape input = program->inputs[i].value->shape;
        column->copy = NULL;
        column->dataset = datasets_find_held(datasets, given->dataset_id);
        if (!column->dataset)
            error_set(error, ERROR_INVALID, "List it in the first message's dataset_ids.",
                      "The stream does not hold the data set \"%.80s\"", given->dataset_id);
        if (!column->dataset || !choose_type(column, given, input, error) ||
            !open_column(column, given, message->count, input, error)) {
            error_prefix(error, "Input \"%s\"", program->inputs[i].name);
            return false;
        }
    }
    return true;
}

/* One column on its way into one input. */
struct reader {
    const struct column *column;
    uint8_t *scratch;
    uint64_t start, end; /* the bytes of the data set that the scratch holds */
    enum dtype dtype;
    uint8_t *to;
};

/* Makes the scratch hold so many bytes from `offset`. If it has to read, it reads on to `until`. */
static const uint8_t *fetch(struct reader *reader, uint64_t offset, uint64_t bytes, uint64_t until,
                            struct error *error)
{
    if (reader->column->copy)
        return dataset_cache_read(reader->column->copy, reader->column->dataset, offset, bytes,
                                  error);
    if (offset < reader->start || offset + bytes > reader->end) {
        const struct held_dataset *dataset = reader->column->dataset;
        uint64_t end = LESSER(GREATER(until, offset + bytes), offset + PIECE_BYTES);
        reader->start = offset - offset % CHECKSUM_BLOCK_BYTES;
        reader->end = LESSER(ROUND_UP(end, CHECKSUM_BLOCK_BYTES), dataset->bytes);
        if (!dataset_read(dataset, reader->start, reader->scratch, reader->end - reader->start,
                          error))
            return NULL;
    }
    return reader->scratch + (offset - reader->start);
}

#define CONVERT(name, type)                                                                        \
    case ELEMENT(name):                                                                            \
        for (size_t i = 0; dtype == DTYPE_FLOAT32 && i < count; i++)                               \
            ((float *)to)[i] = (float)((const type *)from)[i];                                     \
        for (size_t i = 0; dtype == DTYPE_INT32 && i < count; i++)                                 \
            ((int32_t *)to)[i] = (int32_t)((const type *)from)[i];                                 \
        break

void convert_elements(void *to, enum dtype dtype, const void *from, Recurd__V1__ElementType type,
                      size_t count)
{
    switch (type) {
        CONVERT(INT32, int32_t);
        CONVERT(INT16, int16_t);
        CONVERT(UINT16, uint16_t);
        CONVERT(INT8, int8_t);
        CONVERT(UINT8, uint8_t);
    default:
        memcpy(to, from, count * ELEMENT_BYTES);
    }
}

static double class_id(const void *from, Recurd__V1__ElementType type)
{
    if (type == ELEMENT(FLOAT32))
        return *(const float *)from;
    int32_t id;
    convert_elements(&id, DTYPE_INT32, from, type, 1);
    return id;
}

static bool store(struct reader *reader, const uint8_t *from, size_t count, struct error *error)
{
    const struct column *column = reader->column;
    if (!column->one_hot) {
        convert_elements(reader->to, reader->dtype, from, column->type, count);
        reader->to += count * ELEMENT_BYTES;
        return true;
    }
    memset(reader->to, 0, count * column->one_hot * ELEMENT_BYTES);
    for (size_t i = 0; i < count; i++, reader->to += column->one_hot * ELEMENT_BYTES) {
        double id = class_id(from + i * column->element_bytes, column->type);
        if (!(id >= 0 && id < column->one_hot) || id != (uint32_t)id)
            return FAIL(error, ERROR_INVALID,
                        "Number the classes from 0, with one output for each.",
                        "It holds the id %.10g, but ids run from 0 to %u", id, column->one_hot - 1);
        convert_elements(reader->to + (size_t)id * ELEMENT_BYTES, reader->dtype, &(uint8_t){1},
                         ELEMENT(UINT8), 1);
    }
    return true;
}

/* `until` is where the samples that follow it end, if they are worth reading with it. */
static bool read_sample(struct reader *reader, uint64_t sample, uint64_t until, struct error *error)
{
    const struct column *column = reader->column;
    uint64_t start = column->first_byte + sample * column->sample_step;
    bool is_dense = column->run_step - column->run_bytes <= CHEAP_GAP_BYTES;
    until = is_dense ? GREATER(until, start + column->sample_span) : 0;
    for (uint64_t run = 0; run < column->runs; run++) {
        for (uint64_t done = 0; done < column->run_bytes; done += PIECE_BYTES) {
            uint64_t bytes = LESSER(PIECE_BYTES, column->run_bytes - done);
            const uint8_t *from =
                fetch(reader, start + run * column->run_step + done, bytes, until, error);
            if (!from || !store(reader, from, bytes / column->element_bytes, error))
                return false;
        }
    }
    return true;
}

static uint64_t end_of_sample(const struct column *column, uint64_t sample)
{
    return column->first_byte + sample * column->sample_step + column->sample_span;
}

static void prefetch(const struct column *column, uint64_t sample)
{
    const uint8_t *start = column->copy->data + column->first_byte + sample * column->sample_step;
    for (uint64_t at = 0; at < LESSER(column->run_bytes, PREFETCHED_BYTES); at += CACHE_LINE_BYTES)
        __builtin_prefetch(start + at);
}

/* Samples in order are read together, and so is a whole column if it is small. */
static bool read_batch(struct reader *reader, const struct samples *samples, uint64_t first,
                       const char *name, struct error *error)
{
    const struct column *column = reader->column;
    uint64_t whole = end_of_sample(column, samples->order.count - 1) - column->first_byte,
             until = 0;
    if (samples->order.in_order && column->sample_step <= column->sample_span + CHEAP_GAP_BYTES)
        until = end_of_sample(column, first + samples->batch - 1);
    else if (whole <= LESSER(PIECE_BYTES, samples->batch * CHEAP_GAP_BYTES) &&
             !fetch(reader, column->first_byte, whole, 0, error))
        return false;
    uint64_t chosen[PREFETCHED_SAMPLES];
    for (uint64_t done = 0; done < samples->batch; done += PREFETCHED_SAMPLES) {
        uint64_t count = LESSER(PREFETCHED_SAMPLES, samples->batch - done);
        for (uint64_t i = 0; i < count; i++) {
            chosen[i] = shuffle_sample(&samples->order, first + done + i);
            if (column->copy)
                prefetch(column, chosen[i]);
        }
        for (uint64_t i = 0; i < count; i++) {
            if (!read_sample(reader, chosen[i], until, error)) {
                error_prefix(error, "Input \"%s\", sample %" PRIu64, name, chosen[i]);
                return false;
            }
        }
    }
    return true;
}

void samples_use_cache(struct samples *samples, const struct program *program,
                       struct dataset_cache *cache, const struct held_datasets *held,
                       uint64_t host_bytes)
{
    for (uint32_t i = 0; !samples->order.in_order && i < program->input_count; i++)
        samples->columns[i].copy = cache
                                       ? dataset_cache_use(cache, held, samples->columns[i].dataset,
                                                           samples->batch, host_bytes)
                                       : NULL;
}

bool samples_fill(const struct samples *samples, uint32_t step, const struct program *program,
                  uint8_t *inputs, uint8_t *scratch, struct error *error)
{
    for (uint32_t i = 0; i < program->input_count; i++) {
        const struct value *input = program->inputs[i].value;
        struct reader reader = {&samples->columns[i], scratch, .dtype = input->shape.dtype,
                                .to = inputs + input->block.address};
        if (!read_batch(&reader, samples, samples->first + step * samples->batch,
                        program->inputs[i].name, error))
            return false;
    }
    return true;
}
