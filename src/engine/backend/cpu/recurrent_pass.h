/* What the CPU's recurrent files share. */
#ifndef RECURD_ENGINE_BACKEND_CPU_RECURRENT_PASS_H
#define RECURD_ENGINE_BACKEND_CPU_RECURRENT_PASS_H

#include "engine/backend/cpu/matmul.h"
#include "engine/backend/kernels/recurrent_record.h"

#define order_words FOR_ISA(order_words)
#define order_steps FOR_ISA(order_steps)
#define panel_floats FOR_ISA(panel_floats)
#define run_time_loop FOR_ISA(run_time_loop)

/* One step of one sample that is not masked. */
struct visit {
    int32_t sample, input_row;
    int32_t output_row, outputs; /* the rows of the sequence that take its result */
};

/* Masked steps are squeezed out, and the samples take slots from the longest to the shortest. The
 * records are every slot's first visit, then every second one, and so on: so the visits of one
 * depth are neighbouring rows of a matrix, and belong to the first few slots. */
struct order {
    ptrdiff_t rows;             /* records in all */
    int32_t *samples, *lengths; /* for each slot */
    int32_t *first_rows;        /* for each depth, and one more */
    struct visit *visits;       /* for each record */
};

size_t order_words(struct recurrent_params p);
struct order order_steps(struct recurrent_params p, const float *mask, int32_t *words);

struct pass {
    struct recurrent_params p;
    bool forward, saves;
    bool unpacked; /* the recurrent kernel is read where it lies; threads share out each product */
    bool skips_first; /* the first state is zero, or going backward its gradient is not wanted */
    bool projects;    /* each step projects its own inputs, so its records are written only once */
    struct team *team;
    float *products; /* scratch space for `multiply` */
    struct order order;
    ptrdiff_t width;  /* of all the gates */
    ptrdiff_t record; /* floats from one record to the next */
    int run_count;
    struct gate_run runs[MAX_GATES];
    const float *inputs, *kernel, *bias; /* if it `projects`; the first has a row for each record */
    const float *recurrent_kernel, *term_bias, *hidden_factors;
    float *records, *panels;
    float *hidden, *cell, *dropped; /* a row for each slot */
    float *sequence;                /* or its gradient */
};

size_t panel_floats(const struct pass *pass);
/* Takes the state, or its gradient, from one end of every sequence to the other. */
void run_time_loop(const struct pass *pass);

static inline const float *factors_of(const float *factors, struct recurrent_params p,
                                      ptrdiff_t sample, int gate, ptrdiff_t width)
{
    return factors ? factors + (sample * p.gates + gate) * width : NULL;
}

ALWAYS_INLINE void scale_lanes(float *to, const float *from, const float *factors, bool adds,
                               ptrdiff_t at, ptrdiff_t count)
{
    vector value = load(from + at, count);
    if (factors)
        value *= load(factors + at, count);
    store(to + at, adds ? load(to + at, count) + value : value, count);
}

/* Stores or adds `from`, times `factors` if there are any. */
ALWAYS_INLINE void scale_row(float *to, const float *from, const float *factors, bool adds,
                             ptrdiff_t width)
{
    ALONG_ROW(width, scale_lanes, to, from, factors, adds);
}

#endif
