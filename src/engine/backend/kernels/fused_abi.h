/* The program of a fused instruction: a short list of steps on registers, which a back end
 * interprets, so that none needs a compiler at run time. ir/fusion.h has the idea. */
#ifndef RECURD_ENGINE_BACKEND_KERNELS_FUSED_ABI_H
#define RECURD_ENGINE_BACKEND_KERNELS_FUSED_ABI_H

#include "engine/backend/kernels/numbers.h"

#define FUSED_RANK 3
#define FUSED_STEPS 44
#define FUSED_TENSORS 16
#define FUSED_REGISTERS 16
#define FUSED_CONSTANTS 16
#define FUSED_REDUCTIONS 6
#define FUSED_WIDTH 2048

/* A step's inputs are registers, or from FUSED_REGISTERS on, constants. */
enum fused_kind {
    FUSED_LOAD,       /* out = the tensor `function` */
    FUSED_STORE,      /* that tensor = in[0] */
    FUSED_EXPAND,     /* each element of a row = that row's in[0] */
    FUSED_TO_FLOAT,   /* of an int32 */
    FUSED_UNARY,      /* in: x, nothing, nothing, and the first of the constants a and b */
    FUSED_DERIVATIVE, /* in: x, y, dy, and the same */
    FUSED_BINARY,
    FUSED_WHERE,
    FUSED_REDUCE, /* per row: in[0] over the row, times the constant in[1] */
};

/* Aligned, so that a GPU reads it with one load. */
struct __attribute__((aligned(8))) fused_step {
    uint8_t kind, function;
    uint8_t per_row; /* it has one element for each row, not `width` of them */
    uint8_t out, in[4];
};

/* Element (i, j, k) of `dims` is at i strides[0] + j strides[1] + k strides[2] in a tensor. Rows
 * are `width` elements long, which is the product of some of the last `dims`. */
struct fused_program {
    int32_t dims[FUSED_RANK], width, step_count;
    int32_t strides[FUSED_TENSORS][FUSED_RANK];
    float constants[FUSED_CONSTANTS];
    struct fused_step steps[FUSED_STEPS];
};

/* What a GPU's host works out from the program. */
struct fused_launch {
    int32_t groups;
    int32_t row_bits; /* 2 to this power is how many threads share a row */
    int32_t reductions, ends[FUSED_REDUCTIONS + 1]; /* the step of each, and then the step count */
};

#endif
