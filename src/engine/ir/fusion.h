/* What a fused instruction computes.
 *
 * It stands for several elementwise instructions over the same number of elements, which may read
 * their inputs as broadcasts or slices, and write their results as the parts of a concatenation.
 * The elements may also be seen as short rows. It can then sum or compare along those, compute with
 * the results, and broadcast them back, as a normalization does. Only what other instructions read
 * is written to memory. */
#ifndef RECURD_ENGINE_IR_FUSION_H
#define RECURD_ENGINE_IR_FUSION_H

#include "engine/backend/kernels/fused_abi.h"

/* One of the program's tensors starts so many elements into an operand. */
struct fused_tensor {
    int operand;
    int32_t offset;
};

struct fusion {
    struct fused_program program;
    int tensor_count;
    struct fused_tensor tensors[FUSED_TENSORS];
};

#endif
