/* Interprets a fused instruction: see ir/fusion.h.
 *
 * Every thread takes the same steps, each for elements of its own. Without reductions that is all.
 * With them, some threads share each row, and there is a pass for each reduction: it computes the
 * steps before that one afresh, and the threads combine what they find. The last pass stores. */
#include "engine/backend/kernels/lines.h"

/* A register holds a float, or the bits of an int32. */
union word {
    float number;
    int32_t bits;
};

typedef GLOBAL int32_t *tensor_pointer;

/* Takes the steps before `end` for one element, and returns the input of that one. `totals` has the
 * results of the row's earlier reductions, GROUP_THREADS apart. */
INLINE float interpret(const struct fused_program *p, int end, int32_t element, int32_t column,
                       IN_LOCAL const tensor_pointer *tensors, IN_LOCAL const float *totals)
{
    union word registers[FUSED_REGISTERS];
    int32_t line = element / p->dims[2],
            place[FUSED_RANK] = {line / p->dims[1], line % p->dims[1], element % p->dims[2]};
    ROLLED for (int i = 0; i < p->step_count; i++)
    {
        struct fused_step step = p->steps[i];
        union word in[3], out;
        for (int k = 0; k < 3; k++) {
            if (step.in[k] < FUSED_REGISTERS)
                in[k] = registers[step.in[k]];
            else
                in[k].number = p->constants[step.in[k] - FUSED_REGISTERS];
        }
        if (i == end)
            return in[0].number;
        float a = p->constants[step.in[3] - FUSED_REGISTERS],
              b = p->constants[step.in[3] - FUSED_REGISTERS + 1];
        out = in[0];
        if (step.kind == FUSED_LOAD || step.kind == FUSED_STORE) {
            tensor_pointer at = tensors[step.function] + (place[0] * p->strides[step.function][0] +
                                                          place[1] * p->strides[step.function][1] +
                                                          place[2] * p->strides[step.function][2]);
            if (step.kind == FUSED_LOAD)
                out.bits = *at;
            else if (end == p->step_count && (!step.per_row || column == 0))
                *at = out.bits;
        } else if (step.kind == FUSED_BINARY) {
            out.number = binary_value(step.function, in[0].number, in[1].number);
        } else if (step.kind == FUSED_UNARY) {
            out.number = unary_value(step.function, in[0].number, a, b);
        } else if (step.kind == FUSED_DERIVATIVE) {
            out.number =
                in[2].number * unary_derivative(step.function, in[0].number, in[1].number, a, b);
        } else if (step.kind == FUSED_WHERE) {
            out.bits = in[0].number != 0.0f ? in[1].bits : in[2].bits;
        } else if (step.kind == FUSED_TO_FLOAT) {
            out.number = (float)in[0].bits;
        } else if (step.kind == FUSED_REDUCE) {
            out.number = *totals * in[1].number;
            totals += GROUP_THREADS;
        }
        if (step.kind != FUSED_STORE)
            registers[step.out] = out;
    }
    return 0.0f;
}

/* Leaves the result of each `threads` neighbours in the first of them. */
INLINE void combine_rows(IN_LOCAL float *partial, int threads, int reduction)
{
    ROLLED for (int gap = threads / 2; gap > 0; gap /= 2)
    {
        BARRIER();
        FOR_EACH_THREAD(thread) {
            if (thread % threads < gap)
                partial[thread] = reduction_step(reduction, partial[thread], partial[thread + gap]);
        }
    }
    BARRIER();
}

#define NOTE_TENSOR(index) tensors[index] = TENSOR(int32_t, index);

/* The program's tensors, in its order. `count` is the number of rows. */
KERNEL(fused)
{
    LOCAL tensor_pointer tensors[FUSED_TENSORS];
    LOCAL float totals[(FUSED_REDUCTIONS + 1) * GROUP_THREADS];
    const struct fused_program *p = &args.table.fused;
    int threads = args.params.row_threads, rows = GROUP_THREADS / threads;
    FOR_EACH_THREAD(thread) {
        if (thread == 0) {
            KERNEL_BUFFERS(NOTE_TENSOR)
        }
    }
    BARRIER();
    FOR_EACH_GROUP(group, (args.count + rows - 1) / rows) {
        IN_LOCAL float *partial = totals;
        ROLLED for (int end = 0; end <= p->step_count; end++, partial += GROUP_THREADS)
        {
            while (end < p->step_count && p->steps[end].kind != FUSED_REDUCE)
                end++;
            int reduction = end < p->step_count ? p->steps[end].function : REDUCE_SUM;
            FOR_EACH_THREAD(thread) {
                int64_t row = group * rows + thread / threads;
                float so_far = reduction_start(reduction);
                ROLLED for (int column = thread % threads; row < args.count && column < p->width;
                            column += threads) so_far =
                    reduction_step(reduction, so_far,
                                   interpret(p, end, (int32_t)(row * p->width + column), column,
                                             tensors, totals + (thread - thread % threads)));
                partial[thread] = so_far;
            }
            combine_rows(partial, end < p->step_count ? threads : 1, reduction);
        }
    }
}
