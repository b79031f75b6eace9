/* The checks and the states of CTC, shared by the GPU kernels and the CPU. */
#ifndef RECURD_ENGINE_BACKEND_KERNELS_CTC_PATHS_H
#define RECURD_ENGINE_BACKEND_KERNELS_CTC_PATHS_H

#include "engine/backend/kernels/abi.h"
#include "engine/backend/kernels/halt.h"

/* What a sum of logarithms is shifted by at least. With -infinity, the shift would give NaN. */
#define LEAST_LOG_SHIFT (-3.40282347e38f)

INLINE float log_of_sum(float a, float b, float c)
{
    float most = fmaxf(fmaxf(a, b), fmaxf(c, LEAST_LOG_SHIFT));
    return most + logf(expf(a - most) + expf(b - most) + expf(c - most));
}

/* Kahan's sum, over the steps. */
struct ctc_sum {
    float total, excess;
};

INLINE void ctc_add(struct ctc_sum *sum, float x)
{
    float term = x - sum->excess, next = sum->total + term;
    sum->excess = isfinite(next) ? (next - sum->total) - term : 0.0f;
    sum->total = next;
}

INLINE int32_t ctc_fault(int32_t fault, int64_t number)
{
    number = number > CTC_LARGEST_REPORTED ? CTC_LARGEST_REPORTED : number;
    number = number < -CTC_LARGEST_REPORTED ? -CTC_LARGEST_REPORTED : number;
    return (int32_t)number * CTC_FAULTS + fault;
}

INLINE int32_t ctc_find_fault(const struct ctc_params *p, struct ctc_sizes sizes,
                              const GLOBAL int32_t *labels)
{
    if (sizes.steps < 0 || sizes.steps > p->steps)
        return ctc_fault(CTC_BAD_LENGTH, sizes.steps);
    if (sizes.labels < 0 || sizes.labels > p->labels)
        return ctc_fault(CTC_BAD_LABEL_LENGTH, sizes.labels);
    int64_t needed = sizes.labels;
    for (int32_t i = 0; labels && i < sizes.labels; i++) {
        if (labels[i] < 0 || labels[i] >= p->classes)
            return ctc_fault(CTC_BAD_LABEL, labels[i]);
        if (labels[i] == p->blank)
            return CTC_BLANK_LABEL;
        needed += i > 0 && labels[i] == labels[i - 1];
    }
    return needed > sizes.steps ? ctc_fault(CTC_TOO_FEW_STEPS, needed) : CTC_NO_FAULT;
}

/* The tensors are those of the whole batch. */
INLINE struct ctc_sizes ctc_check_sample(const struct ctc_params *p, int64_t sample,
                                         const GLOBAL int32_t *labels,
                                         const GLOBAL int32_t *label_lengths,
                                         const GLOBAL int32_t *lengths, GLOBAL int32_t *halt,
                                         int32_t halt_code)
{
    struct ctc_sizes none = {0, 0}, sizes = {lengths ? lengths[sample] : p->steps,
                                             label_lengths ? label_lengths[sample] : p->labels};
    int32_t fault = ctc_find_fault(p, sizes, labels ? labels + sample * p->labels : labels);
    if (fault && !(p->zero_infinity && (fault & (CTC_FAULTS - 1)) == CTC_TOO_FEW_STEPS))
        set_halt(halt, halt_code, fault);
    return fault ? none : sizes;
}

/* A sample that has passed the check has no more labels than steps. */
INLINE int64_t ctc_most_states(const struct ctc_params *p)
{
    return 2 * (int64_t)(p->labels < p->steps ? p->labels : p->steps) + 1;
}

/* A GPU's scratch space for one sample: two rows to sweep with, and then one for each step. */
INLINE int64_t ctc_lattice_floats(const struct ctc_params *p, int with_derivatives)
{
    return ctc_most_states(p) * (2 + (int64_t)(with_derivatives ? p->steps : 0));
}

INLINE int32_t ctc_class(const GLOBAL int32_t *labels, int32_t blank, int64_t state)
{
    return state & 1 ? labels[state / 2] : blank;
}

/* Whether a path may go between two states that are two apart. `other` need not exist. */
INLINE int ctc_may_skip(const GLOBAL int32_t *labels, int64_t states, int64_t state, int64_t other)
{
    return state & 1 && other >= 0 && other < states && labels[state / 2] != labels[other / 2];
}

INLINE float ctc_loss_of(const struct ctc_params *p, float log_probability)
{
    return p->zero_infinity && log_probability == -INFINITY ? 0.0f : 0.0f - log_probability;
}

#endif
