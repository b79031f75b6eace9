/* Kernels for connectionist temporal classification. ctc_abi.h has the method and the tensors.
 * Tensor 6 is the scratch space. combine_threads is that of axes.cu. */
#include "engine/backend/kernels/ctc_decoding.h"

KERNEL(ctc_check)
{
    struct ctc_params p = args.params.ctc;
    GLOBAL struct ctc_sizes *sizes = TENSOR(struct ctc_sizes, 0);
    FOR_EACH_ITEM(sample, p.batch)
        sizes[sample] = ctc_check_sample(&p, sample, TENSOR(int32_t, 1), TENSOR(int32_t, 2),
                                         TENSOR(int32_t, 3), TENSOR(int32_t, 4), args.halt_code);
}

/* The paths that come to a state from a row. `way` is 1 forward in time, and -1 backward. */
INLINE float ctc_arriving(const GLOBAL float *row, const GLOBAL int32_t *labels, int64_t states,
                          int64_t state, int64_t way)
{
    int64_t near = state - way, distant = near - way;
    return log_of_sum(row[state], near >= 0 && near < states ? row[near] : -INFINITY,
                      ctc_may_skip(labels, states, state, distant) ? row[distant] : -INFINITY);
}

/* A group takes a sample, and its threads the states. */
KERNEL(ctc_loss)
{
    struct ctc_params p = args.params.ctc;
    GLOBAL float *losses = TENSOR(float, 0);
    const int with_derivatives = buffer1 != 0;
    const int64_t stride = ctc_most_states(&p);
    LOCAL float partial[GROUP_THREADS];
    FOR_EACH_GROUP(sample, p.batch) {
        struct ctc_sizes sizes = TENSOR(struct ctc_sizes, 3)[sample];
        GLOBAL float *scores = TENSOR(float, 2) + sample * p.steps * p.classes;
        GLOBAL int32_t *labels = TENSOR(int32_t, 4) + sample * p.labels;
        GLOBAL float *rows = TENSOR(float, 6) + sample * ctc_lattice_floats(&p, with_derivatives);
        const int64_t states = 2 * (int64_t)sizes.labels + 1;
        ROLLED for (int way = 1; way >= (with_derivatives ? -1 : 1); way -= 2)
        {
            FOR_EACH_THREAD(thread)
                for (int64_t s = thread; s < states; s += GROUP_THREADS)
                    rows[s] = s == (way > 0 ? 0 : states - 1) ? 0.0f : -INFINITY;
            BARRIER();
            struct ctc_sum shifts = {0.0f, 0.0f};
            float shift = 0.0f;
            ROLLED for (int64_t i = 0; i < sizes.steps; i++)
            {
                int64_t t = way > 0 ? i : sizes.steps - 1 - i;
                GLOBAL float *from = rows + i % 2 * stride, *to = rows + (1 - i % 2) * stride;
                FOR_EACH_THREAD(thread) {
                    float most = -INFINITY;
                    ROLLED for (int64_t s = thread; s < states; s += GROUP_THREADS)
                    {
                        float arriving = ctc_arriving(from, labels, states, s, way);
                        float score = scores[t * p.classes + ctc_class(labels, p.blank, s)];
                        int64_t kept = (2 + t) * stride + s;
                        to[s] = arriving + (score - shift);
                        most = fmaxf(most, to[s]);
                        if (with_derivatives)
                            rows[kept] = way > 0 ? to[s] : rows[kept] + arriving;
                    }
                    partial[thread] = most;
                }
                ctc_add(&shifts, shift);
                shift = combine_threads(partial, 1);
                shift = shift == -INFINITY ? 0.0f : shift;
            }
            GLOBAL float *last = rows + sizes.steps % 2 * stride;
            FOR_EACH_THREAD(thread)
                if (thread == 0 && way > 0 && losses)
                    losses[sample] = ctc_loss_of(
                        &p, shifts.total + ctc_arriving(last, labels, states, states - 1, 1));
            BARRIER();
        }
    }
}

/* A thread takes one step of one sample. */
KERNEL(ctc_derivatives)
{
    struct ctc_params p = args.params.ctc;
    FOR_EACH_ITEM(item, args.count) {
        int64_t sample = item / p.steps, t = item % p.steps;
        struct ctc_sizes sizes = TENSOR(struct ctc_sizes, 3)[sample];
        GLOBAL float *out = TENSOR(float, 1) + item * p.classes;
        GLOBAL float *scores = TENSOR(float, 2) + item * p.classes;
        GLOBAL int32_t *labels = TENSOR(int32_t, 4) + sample * p.labels;
        GLOBAL float *row =
            TENSOR(float, 6) + sample * ctc_lattice_floats(&p, 1) + (2 + t) * ctc_most_states(&p);
        int64_t states = t < sizes.steps ? 2 * (int64_t)sizes.labels + 1 : 0;
        float most = LEAST_LOG_SHIFT, total = 0.0f;
        for (int64_t s = 0; s < states; s++)
            most = fmaxf(most, row[s]);
        for (int64_t s = 0; s < states; s++)
            total += expf(row[s] - most);
        states = total == 0.0f && p.zero_infinity ? 0 : states;
        for (int32_t c = 0; c < p.classes; c++)
            out[c] = states ? expf(scores[c]) : 0.0f;
        for (int64_t s = 0; s < states; s++)
            out[ctc_class(labels, p.blank, s)] -= expf(row[s] - most) / total;
    }
}

/* One thread of a group takes a sample, since the searches of two would never be in step. */
KERNEL(ctc_decode)
{
    struct ctc_params p = args.params.ctc;
    GLOBAL char *scratch = TENSOR(char, 6);
    FOR_EACH_GROUP(sample, p.batch)
        FOR_EACH_THREAD(thread)
            if (thread == 0)
                ctc_decode_sample(&p, sample, TENSOR(int32_t, 0), TENSOR(float, 1),
                                  TENSOR(float, 2), TENSOR(struct ctc_sizes, 3), TENSOR(int32_t, 4),
                                  scratch ? scratch + sample * ctc_search_bytes(&p) : scratch);
}
