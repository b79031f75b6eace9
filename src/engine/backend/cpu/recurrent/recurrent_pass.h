/* One forward or backward pass of a recurrent layer, as recurrent.c hands it to the time loop. */
#ifndef RECURD_ENGINE_BACKEND_CPU_RECURRENT_RECURRENT_PASS_H
#define RECURD_ENGINE_BACKEND_CPU_RECURRENT_RECURRENT_PASS_H

#include "engine/backend/cpu/matmul.h"
#include "engine/backend/cpu/recurrent/recurrent_order.h"
#include "engine/backend/kernels/recurrent_record.h"
#include "engine/ir/recurrent.h"

struct pass {
    struct recurrent_params p;
    bool forward, saves;
    bool unpacked; /* the recurrent kernel is read where it lies; threads share out each product */
    bool was_packed;    /* `panels` has both kernels already, and is kept from step to step */
    bool shares_panels; /* it is packed, and each thread takes the same panels at every step */
    bool skips_first;   /* the first state is zero, or going backward its gradient is not wanted */
    bool projects; /* each step projects its own inputs, so its records are written only once */
    bool rounds_state, rounds_inputs; /* to bfloat16, in the products with U and with W */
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

/* Then no record outlasts its step, and each slot has only one. */
static inline bool reuses_records(const struct pass *pass)
{
    return pass->projects && !pass->saves;
}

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
