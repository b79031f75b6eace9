/* Instructions whose every element stands alone. Each function gets a dense loop of its own, which
 * the compiler can vectorise. */
#include "engine/backend/cpu/families.h"
#include "engine/backend/cpu/vector.h"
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
    for (int64_t i = first; i < end; i++) {
        if (p.to_float)
            out[i] = (float)((int32_t *)x)[i];
        else
            ((int32_t *)out)[i] = cast_to_int32(p, x, i, halt, code);
    }
}

ALWAYS_INLINE void squash(float *y, const float *x, bool is_tanh, ptrdiff_t at, ptrdiff_t count)
{
    vector value = load(x + at, count);
    store(y + at, is_tanh ? vector_tanh(value) : vector_sigmoid(value), count);
}

/* The switch in unary_value is too large to be inlined into each loop. */
#define UNARY_FORMULAS(name, value, derivative)                                                    \
    ALWAYS_INLINE float value_of_##name(float x, float a, float b)                                 \
    {                                                                                              \
        (void)a, (void)b;                                                                          \
        return value;                                                                              \
    }                                                                                              \
    ALWAYS_INLINE float derivative_of_##name(float x, float y, float a, float b)                   \
    {                                                                                              \
        (void)x, (void)y, (void)a, (void)b;                                                        \
        return derivative;                                                                         \
    }
UNARY_FUNCTIONS(UNARY_FORMULAS)

static void unary(const struct task *task, int64_t first, int64_t end)
{
    struct unary_params p = task->params->unary;
    float *restrict y = task->operands[0], *x = task->operands[1];
    if (p.function == UNARY_tanh || p.function == UNARY_sigmoid) {
        ALONG_ROW(end - first, squash, y + first, x + first, p.function == UNARY_tanh);
        return;
    }
#define VALUE_LOOP(name, value, derivative)                                                        \
    for (int64_t i = first; p.function == UNARY_##name && i < end; i++)                            \
        y[i] = value_of_##name(x[i], p.a, p.b);
    UNARY_FUNCTIONS(VALUE_LOOP)
}

static void unary_gradient(const struct task *task, int64_t first, int64_t end)
{
    struct unary_params p = task->params->unary;
    float *restrict dx = task->operands[0];
    const float *x = task->operands[1], *y = task->operands[2], *dy = task->operands[3];
#define DERIVATIVE_LOOP(name, value, derivative)                                                   \
    for (int64_t i = first; p.function == UNARY_##name && i < end; i++)                            \
        dx[i] = dy[i] * derivative_of_##name(x[i], y[i], p.a, p.b);
    UNARY_FUNCTIONS(DERIVATIVE_LOOP)
}

union run {
    float floats[RUN_LENGTH];
    int32_t integers[RUN_LENGTH];
};

/* An input's part of a run: where it lies if it is not broadcast, or else a copy in `room`. */
static const void *dense_run(const struct task *task, int input, int64_t first, int64_t end,
                             union run *room)
{
    if (shape_elements(task->instruction->operands[1 + input]->shape) == task->instruction->count)
        return task->operands[1 + input] + first;
    read_strided(task, input, first, end, room);
    return room;
}

#define BINARY_LOOP(name, value)                                                                   \
    for (int64_t i = 0; function == BINARY_##name && i < count; i++) {                             \
        float x = left[i], y = right[i];                                                           \
        out[i] = value;                                                                            \
    }

static void combine_floats(int function, float *restrict out, const float *left, const float *right,
                           int64_t count){BINARY_FUNCTIONS(BINARY_LOOP)}

#define INTEGER_LOOP(name, value)                                                                  \
    for (int64_t i = 0; function == BINARY_##name && i < count; i++) {                             \
        int64_t x = left[i], y = right[i];                                                         \
        out[i] = narrowed(value, halt, code, right[i]);                                            \
    }

static void combine_integers(const struct task *task, int32_t *restrict out, const int32_t *left,
                             const int32_t *right, int64_t count)
{
    int function = task->params->strided.function;
    int32_t *halt = (int32_t *)task->operands[3], code = task->instruction->halt_code;
    INTEGER_FUNCTIONS(INTEGER_LOOP)
}

static void binary(const struct task *task, int64_t first, int64_t end)
{
    const struct strided_params *p = &task->params->strided;
    union run room[2];
    const void *left = dense_run(task, 0, first, end, &room[0]);
    const void *right = dense_run(task, 1, first, end, &room[1]);
    if (p->on_integers)
        combine_integers(task, (int32_t *)task->operands[0] + first, left, right, end - first);
    else
        combine_floats(p->function, task->operands[0] + first, left, right, end - first);
}

static void where(const struct task *task, int64_t first, int64_t end)
{
    union run room[3];
    const float *condition = dense_run(task, 0, first, end, &room[0]);
    const uint32_t *a = dense_run(task, 1, first, end, &room[1]);
    const uint32_t *b = dense_run(task, 2, first, end, &room[2]);
    uint32_t *restrict out = (uint32_t *)task->operands[0] + first;
    for (int64_t i = 0; i < end - first; i++) {
        uint32_t chosen = a[i], otherwise = b[i];
        out[i] = condition[i] != 0 ? chosen : otherwise;
    }
}

static void draw(const struct task *task, int64_t first, int64_t end)
{
    struct random_params p = task->params->random;
    uint32_t step = *(uint32_t *)task->operands[2], element = p.first_element + (uint32_t)first;
    uint32_t words[RUN_LENGTH + 4];
    int64_t skipped = element % 4, count = end - first;
    for (int64_t i = 0; i < DIVIDE_UP(skipped + count, 4); i++) {
        struct random_words block = random_block(p, step, (element + 4 * (uint32_t)i) / 4);
        words[4 * i] = block.a;
        words[4 * i + 1] = block.b;
        words[4 * i + 2] = block.c;
        words[4 * i + 3] = block.d;
    }
    float *restrict y = task->operands[0] + first;
    const float *x = task->operands[1];
    for (int64_t i = 0, at = skipped; i < count; i++, at++) {
        if (p.distribution == RANDOM_MASK)
            y[i] = masked_value(p.rate, words[at], x ? x[first + i] : 1);
        else if (p.distribution == RANDOM_UNIFORM)
            y[i] = unit_fraction(words[at]);
        else
            y[i] = normal_value(words[at & ~1], words[at | 1], at & 1);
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
