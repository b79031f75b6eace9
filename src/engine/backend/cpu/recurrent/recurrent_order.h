/* The order in which the CPU visits the steps of a batch of sequences. */
#ifndef RECURD_ENGINE_BACKEND_CPU_RECURRENT_RECURRENT_ORDER_H
#define RECURD_ENGINE_BACKEND_CPU_RECURRENT_RECURRENT_ORDER_H

#include "engine/backend/cpu/isa.h"

#define order_words FOR_ISA(order_words)
#define order_steps FOR_ISA(order_steps)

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

#endif
