/* Interprets a fused instruction: see ir/fusion.h.
 *
 * Every thread takes the same steps, for one element, or for several of a long row. At a reduction,
 * the threads that share a row combine what they have found. A small launch takes as long as one
 * thread's chain of instructions, so a step is decoded with as few branches as can be. */
#include "engine/backend/kernels/lines.h"

/* A register holds a float, or the bits of an int32. */
union word {
    float number;
    int32_t bits;
};

struct registers {
    union word at[FUSED_WIDTH / GROUP_THREADS][FUSED_REGISTERS];
};

/* One of the program's tensors. */
struct operand_place {
    GLOBAL int32_t *start;
    int32_t strides[FUSED_RANK];
};

struct element {
    int32_t place[FUSED_RANK];
    int starts_row;
    union word *registers;
};

INLINE GLOBAL int32_t *address_of(IN_LOCAL const struct operand_place *tensor,
                                  const struct element *e)
{
    return tensor->start + (e->place[0] * tensor->strides[0] + e->place[1] * tensor->strides[1] +
                            e->place[2] * tensor->strides[2]);
}

INLINE union word operand(const struct fused_program *p, const struct element *e, int which)
{
    union word word;
    if (which < FUSED_REGISTERS)
        word = e->registers[which];
    else
        word.number = p->constants[which - FUSED_REGISTERS];
    return word;
}

/* `total` is the result of the reduction, if this step is one. */
INLINE void take_step(const struct fused_program *p, struct fused_step step,
                      const struct element *e, IN_LOCAL const struct operand_place *tensors,
                      float total)
{
    union word x = operand(p, e, step.in[0]), y = operand(p, e, step.in[1]), out = x;
    if (step.kind == FUSED_BINARY && step.function <= BINARY_multiply) {
        float sum = x.number + (step.function == BINARY_add ? y.number : -y.number);
        out.number = step.function == BINARY_multiply ? x.number * y.number : sum;
    } else if (step.kind == FUSED_LOAD) {
        out.bits = *address_of(tensors + step.function, e);
    } else if (step.kind == FUSED_STORE) {
        if (!step.per_row || e->starts_row)
            *address_of(tensors + step.function, e) = x.bits;
        return;
    } else if (step.kind == FUSED_UNARY || step.kind == FUSED_DERIVATIVE) {
        const float *constants = p->constants + (step.in[3] - FUSED_REGISTERS);
        float a = constants[0], b = constants[1], dy = operand(p, e, step.in[2]).number;
        out.number = step.kind == FUSED_UNARY
                         ? unary_value(step.function, x.number, a, b)
                         : dy * unary_derivative(step.function, x.number, y.number, a, b);
    } else if (step.kind == FUSED_BINARY) {
        out.number = binary_value(step.function, x.number, y.number);
    } else if (step.kind == FUSED_WHERE) {
        out = x.number != 0.0f ? y : operand(p, e, step.in[2]);
    } else if (step.kind != FUSED_EXPAND) {
        out.number = step.kind == FUSED_REDUCE ? total * y.number : (float)x.bits;
    }
    e->registers[step.out] = out;
}

INLINE struct element element_at(const struct fused_program *p, uint32_t index, int column,
                                 union word *registers)
{
    uint32_t line = index / (uint32_t)p->dims[2], plane = line / (uint32_t)p->dims[1];
    struct element e = {{(int32_t)plane, (int32_t)(line - plane * (uint32_t)p->dims[1]),
                         (int32_t)(index - line * (uint32_t)p->dims[2])},
                        column == 0,
                        registers};
    return e;
}

/* Takes the steps from `first` up to `end`, and returns the input of that one. */
INLINE float interpret(const struct fused_program *p, int first, int end, const struct element *e,
                       IN_LOCAL const struct operand_place *tensors, float total)
{
    struct fused_step step = p->steps[first];
    ROLLED
    for (int i = first + 1; i <= end; i++) {
        struct fused_step next = p->steps[i < FUSED_STEPS ? i : 0];
        take_step(p, step, e, tensors, total);
        step = next;
    }
    return end < p->step_count ? operand(p, e, step.in[0]).number : 0.0f;
}

/* Leaves the result of each `threads` neighbours in the first of them. */
INLINE void combine_rows(IN_LOCAL float *partial, int threads, int reduction)
{
    ROLLED
    for (int apart = threads; apart > 1; apart = (apart + 3) / 4) {
        int gap = (apart + 3) / 4;
        BARRIER();
        FOR_EACH_THREAD(thread) {
            if ((thread & (threads - 1)) < gap) {
                float two = reduction_step(reduction, partial[thread], partial[thread + gap]);
                partial[thread] =
                    apart == 2 ? two
                               : reduction_step(reduction, two,
                                                reduction_step(reduction, partial[thread + 2 * gap],
                                                               partial[thread + 3 * gap]));
            }
        }
    }
    BARRIER();
}

/* The program's tensors, in its order. `count` is the number of rows. */
KERNEL(fused)
{
    LOCAL struct operand_place tensors[FUSED_TENSORS];
    /* One reduction's results are read while the next one's terms are written. */
    LOCAL float partial[2][GROUP_THREADS];
    PRIVATE(struct registers, registers, GROUP_THREADS);
    const struct fused_program *p = &args.table.fused;
    struct fused_launch launch = args.params.fused;
    int threads = 1 << launch.row_bits;
    FOR_EACH_THREAD(thread) {
        if (thread == 0) {
#define NOTE_TENSOR(index)                                                                         \
    tensors[index].start = (GLOBAL int32_t *)(buffer##index + args.offsets[index]);                \
    UNROLLED for (int axis = 0; axis < FUSED_RANK; axis++) tensors[index].strides[axis] =          \
        p->strides[index][axis];
            KERNEL_BUFFERS(NOTE_TENSOR)
        }
    }
    BARRIER();
    FOR_EACH_GROUP(group, launch.groups) {
        ROLLED
        for (int pass = 0, first = 0; pass <= launch.reductions; pass++) {
            int end = args.params.fused.ends[pass];
            int reduction = pass < launch.reductions ? p->steps[end].function : REDUCE_SUM;
            FOR_EACH_THREAD(thread) {
                int64_t row = (group * GROUP_THREADS + thread) >> launch.row_bits;
                int column = thread & (threads - 1);
                float so_far = reduction_start(reduction);
                float total = pass > 0 ? partial[(pass - 1) % 2][thread - column] : 0.0f;
                ROLLED
                for (int i = 0; row < args.count && column < p->width; i++, column += threads) {
                    struct element e = element_at(p, (uint32_t)(row * p->width + column), column,
                                                  PRIVATE_OF(registers, thread)->at[i]);
                    so_far = reduction_step(reduction, so_far,
                                            interpret(p, first, end, &e, tensors, total));
                }
                partial[pass % 2][thread] = so_far;
            }
            combine_rows(partial[pass % 2], pass < launch.reductions ? threads : 1, reduction);
            first = end;
        }
    }
}
