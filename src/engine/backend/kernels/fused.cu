/* Interprets a fused instruction: see ir/fusion.h.
 *
 * Every thread takes the same steps, each for a quad of elements of one row, or for two quads of a
 * long one. At a reduction, the threads that share a row combine what they have found. */
#include "engine/backend/kernels/lines.h"

#define MAX_QUADS (FUSED_WIDTH / (4 * GROUP_THREADS))
#define FOR_QUAD(i) UNROLLED for (int i = 0; (i) < 4; (i)++) // NOLINT(bugprone-macro-parentheses)

/* A register holds floats, or the bits of int32s. */
union QUAD_ALIGNED words {
    float number[4];
    int32_t bits[4];
};

struct registers {
    union words at[MAX_QUADS][FUSED_REGISTERS];
};

/* Where a quad's elements lie. One that is beyond the end has the first element's place. */
struct quad_place {
    int32_t at[4][FUSED_RANK];
    int is_inside[4], starts_row;
};

typedef GLOBAL int32_t *tensor_pointer;

OUT_OF_LINE float rare_value(struct fused_step step, float x, float y, float a, float b)
{
    if (step.kind == FUSED_BINARY)
        return binary_value(step.function, x, y);
    return step.kind == FUSED_UNARY ? unary_value(step.function, x, a, b)
                                    : unary_derivative(step.function, x, y, a, b);
}

/* The common functions are decoded once for the whole quad. */
#define COMMON(kind, function) ((kind) << 8 | (function))
#define COMMON_BINARY(name)                                                                        \
    case COMMON(FUSED_BINARY, BINARY_##name):                                                      \
        FOR_QUAD(i)                                                                                \
            out.number[i] = binary_value(BINARY_##name, x.number[i], y.number[i]);                 \
        return out;
#define COMMON_UNARY(name)                                                                         \
    case COMMON(FUSED_UNARY, UNARY_##name):                                                        \
        FOR_QUAD(i)                                                                                \
            out.number[i] = unary_value(UNARY_##name, x.number[i], a, b);                          \
        return out;                                                                                \
    case COMMON(FUSED_DERIVATIVE, UNARY_##name):                                                   \
        FOR_QUAD(i)                                                                                \
            out.number[i] = unary_derivative(UNARY_##name, x.number[i], y.number[i], a, b);        \
        return out;

INLINE union words function_value(struct fused_step step, union words x, union words y, float a,
                                  float b)
{
    union words out;
    // clang-format off
    switch (COMMON(step.kind, step.function)) {
        COMMON_BINARY(add) COMMON_BINARY(subtract) COMMON_BINARY(multiply) COMMON_BINARY(divide)
        COMMON_UNARY(negative) COMMON_UNARY(square) COMMON_UNARY(sqrt) COMMON_UNARY(rsqrt)
        COMMON_UNARY(relu) COMMON_UNARY(sigmoid) COMMON_UNARY(tanh)
    default:
        FOR_QUAD(i) out.number[i] = rare_value(step, x.number[i], y.number[i], a, b);
        return out;
    }
    // clang-format on
}

INLINE union words operand(const struct fused_program *p, const union words *registers, int which)
{
    if (which < FUSED_REGISTERS)
        return registers[which];
    union words constant;
    FOR_QUAD(i)
        constant.number[i] = p->constants[which - FUSED_REGISTERS];
    return constant;
}

INLINE int32_t offset_of(const struct fused_program *p, int tensor, const int32_t *place)
{
    return place[0] * p->strides[tensor][0] + place[1] * p->strides[tensor][1] +
           place[2] * p->strides[tensor][2];
}

/* `total` is the result of a reduction, if this step is one. */
INLINE void take_step(const struct fused_program *p, struct fused_step step, union words *registers,
                      const struct quad_place *place, IN_LOCAL const tensor_pointer *tensors,
                      float total)
{
    union words out;
    if (step.kind == FUSED_LOAD) {
        FOR_QUAD(i)
            out.bits[i] = tensors[step.function][offset_of(p, step.function, place->at[i])];
        registers[step.out] = out;
        return;
    }
    union words x = operand(p, registers, step.in[0]), y = operand(p, registers, step.in[1]);
    if (step.kind == FUSED_BINARY || step.kind == FUSED_UNARY || step.kind == FUSED_DERIVATIVE) {
        const float *parameters = p->constants + (step.in[3] - FUSED_REGISTERS);
        out = function_value(step, x, y, parameters[0], parameters[1]);
        if (step.kind == FUSED_DERIVATIVE) {
            union words dy = operand(p, registers, step.in[2]);
            FOR_QUAD(i)
                out.number[i] *= dy.number[i];
        }
    } else if (step.kind == FUSED_STORE) {
        FOR_QUAD(i)
            if (place->is_inside[i] && (!step.per_row || (i == 0 && place->starts_row)))
                tensors[step.function][offset_of(p, step.function, place->at[i])] = x.bits[i];
        return;
    } else if (step.kind == FUSED_WHERE) {
        union words otherwise = operand(p, registers, step.in[2]);
        FOR_QUAD(i)
            out.bits[i] = x.number[i] != 0.0f ? y.bits[i] : otherwise.bits[i];
    } else if (step.kind == FUSED_EXPAND) {
        out = x;
    } else {
        FOR_QUAD(i)
            out.number[i] = step.kind == FUSED_REDUCE ? total * y.number[i] : (float)x.bits[i];
    }
    registers[step.out] = out;
}

/* A quad's elements are `apart` from each other, so that neighbouring threads read neighbours. */
INLINE void find_place(const struct fused_program *p, struct quad_place *place, int64_t row_start,
                       int64_t count, int column, int apart)
{
    place->starts_row = column == 0;
    FOR_QUAD(i) {
        int own = column + i * apart;
        place->is_inside[i] = own < p->width && row_start + own < count;
        uint32_t element = (uint32_t)(row_start + (place->is_inside[i] ? own : 0));
        uint32_t line = element < (uint32_t)p->dims[2] ? 0u : element / (uint32_t)p->dims[2];
        uint32_t plane = line < (uint32_t)p->dims[1] ? 0u : line / (uint32_t)p->dims[1];
        place->at[i][0] = (int32_t)plane;
        place->at[i][1] = (int32_t)(line - plane * (uint32_t)p->dims[1]);
        place->at[i][2] = (int32_t)(element - line * (uint32_t)p->dims[2]);
    }
}

/* Takes the steps from `first` up to `end`. If that one is a reduction, adds its terms to `so_far`.
 */
INLINE float interpret(const struct fused_program *p, int first, int end, union words *registers,
                       const struct quad_place *place, IN_LOCAL const tensor_pointer *tensors,
                       float total, float so_far)
{
    ROLLED
    for (int i = first; i < end; i++)
        take_step(p, p->steps[i], registers, place, tensors, total);
    if (end == p->step_count)
        return so_far;
    union words terms = operand(p, registers, p->steps[end].in[0]);
    FOR_QUAD(i)
        if (place->is_inside[i])
            so_far = reduction_step(p->steps[end].function, so_far, terms.number[i]);
    return so_far;
}

/* Leaves the result of each `threads` neighbours in the first of them. */
INLINE void combine_rows(IN_LOCAL float *partial, int threads, int reduction)
{
    ROLLED
    for (int gap = threads / 2; gap > 0; gap /= 2) {
        BARRIER();
        FOR_EACH_THREAD(thread) {
            if ((thread & (threads - 1)) < gap)
                partial[thread] = reduction_step(reduction, partial[thread], partial[thread + gap]);
        }
    }
    BARRIER();
}

#define NOTE_TENSOR(index) tensors[index] = TENSOR(int32_t, index);

/* The program's tensors, in its order. `count` is the number of elements, whose last row may be
 * short. */
KERNEL(fused)
{
    LOCAL tensor_pointer tensors[FUSED_TENSORS];
    /* One reduction's results are read while the next one's terms are written. */
    LOCAL float partial[2][GROUP_THREADS];
    PRIVATE(struct registers, registers, GROUP_THREADS);
    const struct fused_program *p = &args.table.fused;
    int threads = args.params.row_threads, per_group = GROUP_THREADS / threads * p->width;
    FOR_EACH_THREAD(thread) {
        if (thread == 0) {
            KERNEL_BUFFERS(NOTE_TENSOR)
        }
    }
    BARRIER();
    FOR_EACH_GROUP(group, (int32_t)(args.count - 1) / per_group + 1) {
        ROLLED
        for (int first = 0, end = 0, pass = 0; end <= p->step_count; first = end++, pass++) {
            while (end < p->step_count && p->steps[end].kind != FUSED_REDUCE)
                end++;
            int reduction = end < p->step_count ? p->steps[end].function : REDUCE_SUM;
            FOR_EACH_THREAD(thread) {
                int column = thread & (threads - 1);
                int64_t row_start = group * per_group + (int64_t)(thread / threads) * p->width;
                float so_far = reduction_start(reduction);
                float total = pass > 0 ? partial[(pass - 1) % 2][thread - column] : 0.0f;
                ROLLED
                for (int quad = 0; row_start < args.count && column < p->width; quad++) {
                    struct quad_place place;
                    find_place(p, &place, row_start, args.count, column, threads);
                    so_far = interpret(p, first, end, PRIVATE_OF(registers, thread)->at[quad],
                                       &place, tensors, total, so_far);
                    column += 4 * threads;
                }
                partial[pass % 2][thread] = so_far;
            }
            combine_rows(partial[pass % 2], end < p->step_count ? threads : 1, reduction);
        }
    }
}
