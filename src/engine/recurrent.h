/* The operands and parameters of the two recurrent instructions. */
#ifndef RECURD_ENGINE_RECURRENT_H
#define RECURD_ENGINE_RECURRENT_H

#include "engine/kernels/recurrent_abi.h"

/* Sequences are [batch, steps, width] and states [batch, units]. Every output may be absent; an
 * absent state is zeros. SAVED is present when a gradient follows, and is the back end's own. */
enum recurrent_operand {
    FORWARD_SEQUENCE,
    FORWARD_HIDDEN,
    FORWARD_CELL,
    FORWARD_SAVED,
    FORWARD_X,
    FORWARD_KERNEL,
    FORWARD_RECURRENT_KERNEL,
    FORWARD_BIAS,
    FORWARD_FIRST_HIDDEN,
    FORWARD_FIRST_CELL,
};

/* Every output may be absent, and an absent gradient is zeros. SEQUENCE is present only if the
 * forward pass wrote it. SAVED is overwritten. */
enum recurrent_gradient_operand {
    BACKWARD_DX,
    BACKWARD_DKERNEL,
    BACKWARD_DRECURRENT_KERNEL,
    BACKWARD_DBIAS,
    BACKWARD_DFIRST_HIDDEN,
    BACKWARD_DFIRST_CELL,
    BACKWARD_X,
    BACKWARD_KERNEL,
    BACKWARD_RECURRENT_KERNEL,
    BACKWARD_FIRST_HIDDEN,
    BACKWARD_FIRST_CELL,
    BACKWARD_SEQUENCE,
    BACKWARD_SAVED,
    BACKWARD_DSEQUENCE,
    BACKWARD_DHIDDEN,
    BACKWARD_DCELL,
};

enum cell {
    CELL_LSTM,
    CELL_GRU,
};

struct recurrent_params {
    enum cell cell;
    int32_t batch, steps, inputs, units, gates;
};

#endif
