/* Instructions whose every element stands alone, and that have not been fused. */
#include "engine/backend/cpu/families.h"
#include "engine/backend/cpu/functions.h"
#include "engine/backend/cpu/lanes.h"
#include "engine/backend/kernels/integers.h"

static void fill(const struct task *task, int64_t first, int64_t end)
{
    uint32_t *out = (uint32_t *)task->operands[0];
    struct fill_params p = task->params->fill;
    for (int64_t i = first; i < end; i++)
        out[i] = p.first + (uint32_t)i * p.step;
}

static void cast(const struct task *task, int64_t first, int64_t end)
{
    float *restrict out = task->operands[0], *x = task->operands[1];
    const struct cast_params p = task->params->cast;
    int32_t *halt = (int32_t *)task->operands[2], code = task->instruction->halt_code;
    if (p.to_float)
        map_to_float(out + first, (struct run[]){dense_run(x + first)}, end - first);
    for (int64_t i = first; !p.to_float && i < end; i++)
        ((int32_t *)out)[i] = cast_to_int32(p, x, i, halt, code);
}

static void unary(const struct task *task, int64_t first, int64_t end)
{
    float *const *o = task->operands;
    map_unary(task->params->unary, o[0] + first, (struct run[]){dense_run(o[1] + first)},
              end - first);
}

static void unary_gradient(const struct task *task, int64_t first, int64_t end)
{
    float *const *o = task->operands;
    struct run in[] = {dense_run(o[1] + first), dense_run(o[2] + first), dense_run(o[3] + first)};
    map_derivative(task->params->unary, o[0] + first, in, end - first);
}

union room {
    float floats[RUN_LENGTH];
    int32_t integers[RUN_LENGTH];
};

/* An input's part of a run: where it lies if it is not broadcast, or else a copy in `room`. */
static struct run input_run(const struct task *task, int input, int64_t first, int64_t end,
                            union room *room)
{
    int32_t elements = shape_elements(task->instruction->operands[1 + input]->shape);
    if (elements == task->instruction->count)
        return dense_run(task->operands[1 + input] + first);
    if (elements == 1)
        return repeated_run(room->floats, task->operands[1 + input]);
    read_strided(task, input, first, end, room);
    return dense_run(room->floats);
}

#define INTEGER_LOOP(name, value)                                                                  \
    for (int64_t i = 0; function == BINARY_##name && i < count; i++) {                             \
        int64_t x = (int32_t)left[i & in[0].mask], y = (int32_t)right[i & in[1].mask];             \
        out[i] = narrowed(value, halt, code, (int32_t)y);                                          \
    }

static void combine_integers(const struct task *task, int32_t *restrict out, const struct run *in,
                             int64_t count)
{
    const raw_word *left = (const raw_word *)in[0].data, *right = (const raw_word *)in[1].data;
    int function = task->params->strided.function;
    int32_t *halt = (int32_t *)task->operands[3], code = task->instruction->halt_code;
    INTEGER_FUNCTIONS(INTEGER_LOOP)
}

static void binary(const struct task *task, int64_t first, int64_t end)
{
    const struct strided_params *p = &task->params->strided;
    union room room[2];
    struct run in[] = {input_run(task, 0, first, end, &room[0]),
                       input_run(task, 1, first, end, &room[1])};
    if (p->on_integers)
        combine_integers(task, (int32_t *)task->operands[0] + first, in, end - first);
    else
        map_binary(p->function, task->operands[0] + first, in, end - first);
}

static void where(const struct task *task, int64_t first, int64_t end)
{
    union room room[3];
    struct run in[3];
    for (int i = 0; i < 3; i++)
        in[i] = input_run(task, i, first, end, &room[i]);
    map_where(task->operands[0] + first, in, end - first);
}

/* So many independent vectors hide the latency of a round of Philox. */
#define PHILOX_VECTORS 8
#define WORDS_AT_ONCE (PHILOX_VECTORS * LANES)

typedef uint32_t vector_words __attribute__((vector_size(sizeof(vector))));

ALWAYS_INLINE vector_words in_each_block(uint32_t a, uint32_t b, uint32_t c, uint32_t d)
{
    vector_words place = (vector_words)lane_numbers() % 4;
    return ((vector_words)(place == 0) & a) | ((vector_words)(place == 1) & b) |
           ((vector_words)(place == 2) & c) | ((vector_words)(place == 3) & d);
}

/* Fills `words` as random_block would, from the block of `element` on, and rounds their count up.
 * A vector holds whole blocks (a, b, c, d). A round multiplies a and c, reverses the four words of
 * the products, and mixes b and d and the key into the first and the third. */
static void draw_words(uint32_t *words, struct random_params p, uint32_t step, uint32_t element,
                       int64_t count)
{
    const vector_pairs factors = (vector_pairs)in_each_block(0xd2511f53u, 0, 0xcd9e8d57u, 0);
    const vector_words counter = in_each_block(0, step, p.draw, 0);
    const vector_words first_key = in_each_block(p.seed, 0, p.stream, 0);
    vector_words elements = (vector_words)lane_numbers() + element;
    for (int64_t at = 0; at < count; at += WORDS_AT_ONCE) {
        vector_pairs blocks[PHILOX_VECTORS];
        vector_words key = first_key;
        for (int k = 0; k < PHILOX_VECTORS; k++, elements += LANES)
            blocks[k] =
                (vector_pairs)(counter | (elements / 4 & in_each_block(UINT32_MAX, 0, 0, 0)));
        for (int pass = 0; pass < 10; pass++, key += in_each_block(0x9e3779b9u, 0, 0xbb67ae85u, 0))
            for (int k = 0; k < PHILOX_VECTORS; k++)
                blocks[k] =
                    (vector_pairs)swap_lanes((vector)multiply_low_halves(blocks[k], factors), 3) ^
                    (blocks[k] >> 32) ^ (vector_pairs)key;
        for (int k = 0; k < PHILOX_VECTORS; k++)
            store((float *)words + at + k * LANES, (vector)blocks[k], LANES);
    }
}

/* The two numbers of a pair share their logarithm and their angle. */
static void draw_normal(float *y, const uint32_t *words, int64_t skipped, int64_t count)
{
    for (int64_t at = skipped & ~1; at < skipped + count; at += 2) {
        float even = normal_value(words[at], words[at + 1], 0);
        float odd = normal_value(words[at], words[at + 1], 1);
        if (at >= skipped)
            y[at - skipped] = even;
        if (at + 1 < skipped + count)
            y[at + 1 - skipped] = odd;
    }
}

static void draw(const struct task *task, int64_t first, int64_t end)
{
    const struct random_params p = task->params->random;
    uint32_t step = *(uint32_t *)task->operands[2], element = p.first_element + (uint32_t)first;
    uint32_t words[RUN_LENGTH + WORDS_AT_ONCE];
    int64_t skipped = element % 4, count = end - first;
    draw_words(words, p, step, element, skipped + count);
    float *restrict y = task->operands[0] + first;
    const float *x = task->operands[1];
    if (p.distribution == RANDOM_NORMAL) {
        draw_normal(y, words, skipped, count);
    } else if (p.distribution == RANDOM_UNIFORM) {
        for (int64_t i = 0; i < count; i++)
            y[i] = unit_fraction(words[skipped + i]);
    } else {
        for (int64_t i = 0; i < count; i++)
            y[i] = masked_value(p.rate, words[skipped + i], x ? x[first + i] : 1);
    }
}

void run_elementwise(const struct task *task)
{
    static task_part *const parts[] = {
        [INSTRUCTION_FILL] = fill,     [INSTRUCTION_CAST] = cast,
        [INSTRUCTION_UNARY] = unary,   [INSTRUCTION_UNARY_GRADIENT] = unary_gradient,
        [INSTRUCTION_BINARY] = binary, [INSTRUCTION_WHERE] = where,
        [INSTRUCTION_RANDOM] = draw,
    };
    for_each_run(task, parts[task->instruction->kind]);
}
