/* Instructions whose every element stands alone, and that have not been fused. */
#include "engine/backend/cpu/families.h"
#include "engine/backend/cpu/functions.h"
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
