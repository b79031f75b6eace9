/* What recurrent_cells.c and recurrent_fast.c share: one pass of a layer, and its memory. */
#ifndef RECURD_ENGINE_BACKEND_GPU_RECURRENT_PASS_H
#define RECURD_ENGINE_BACKEND_GPU_RECURRENT_PASS_H

#include "engine/backend/gpu/recurrent.h"

struct pass {
    struct gpu_queue *queue;
    struct product_list *products;
    struct recurrent_params p;
    enum cell_kernels kernels;
    bool forward, looped;
    int32_t rows, width, record;
    int run_count;
    struct gate_run runs[MAX_GATES];
    struct span x, kernel, recurrent_kernel, bias, input_factors, hidden_factors;
    struct span lengths, sequence;
    const struct span *first, *last; /* a hidden and a cell state each, or their gradients */
    struct span records, state, dropped, transposed, ones;
    struct span row_biases; /* each row's part of the bias's gradient, from the fast loops */
    struct span packed, feeds[2], totals; /* the tiled kernel's */
};

static inline int32_t bias_floats(const struct pass *pass)
{
    return pass->p.cell == CELL_GRU ? 2 * pass->width : pass->width;
}

void plan_fast_cells(struct pass *pass, struct recurrent_call *call);
bool queue_fast_cells(const struct pass *passes, int count);

#endif
