/* The recurrent kernels' part of abi.h. */
#ifndef RECURD_ENGINE_BACKEND_KERNELS_RECURRENT_ABI_H
#define RECURD_ENGINE_BACKEND_KERNELS_RECURRENT_ABI_H

#include "engine/backend/kernels/numbers.h"

#define MAX_GATES 4

#define RECURRENT_KERNEL_LIST(X)                                                                   \
    X(recurrent_weights)                                                                           \
    X(recurrent_order)                                                                             \
    X(recurrent_gather)                                                                            \
    X(recurrent_spread)                                                                            \
    X(recurrent_collect)                                                                           \
    X(recurrent_scatter)                                                                           \
    X(recurrent_factors)                                                                           \
    X(recurrent_transpose) X(recurrent_begin) X(recurrent_end) X(recurrent_stage) X(recurrent_loop)

/* X(name, the unary function that it is, that function's parameter) */
// clang-format off
#define CELL_ACTIVATIONS(X)                                                                        \
    X(tanh, tanh, 0.0f)                                                                            \
    X(sigmoid, sigmoid, 0.0f)                                                                      \
    X(linear, leaky_relu, 1.0f)                                                                    \
    X(relu, relu, 0.0f)                                                                            \
    X(relu6, relu6, 0.0f)                                                                          \
    X(leaky_relu, leaky_relu, 0.2f)                                                                \
    X(elu, elu, 1.0f)                                                                              \
    X(selu, selu, 0.0f)                                                                            \
    X(gelu, gelu, 0.0f)                                                                            \
    X(silu, silu, 0.0f)                                                                            \
    X(hard_silu, hard_silu, 0.0f)                                                                  \
    X(mish, mish, 0.0f)                                                                            \
    X(hard_sigmoid, hard_sigmoid, 0.0f)                                                            \
    X(softplus, softplus, 0.0f)                                                                    \
    X(softsign, softsign, 0.0f)                                                                    \
    X(exp, exp, 0.0f)
// clang-format on

#define ACTIVATION_ENUMERATOR(name, function, a) ACTIVATION_##name,
enum cell_activation {
    CELL_ACTIVATIONS(ACTIVATION_ENUMERATOR)
};

enum cell {
    CELL_LSTM,
    CELL_GRU,
    CELL_GRU_RESET_BEFORE,
    CELL_SIMPLE,
};

enum direction {
    DIRECTION_FORWARD,
    DIRECTION_BACKWARD,         /* outputs come in the order in which they are computed */
    DIRECTION_BACKWARD_ALIGNED, /* each output lies where its input does */
};

struct recurrent_params {
    int32_t cell, direction, activation, gate_activation;
    int32_t zeros_where_masked; /* or else a masked step repeats the output before it */
    int32_t batch, steps, inputs, units, gates;
};

/* A GRU that resets before its product has a second stage in each step. */
enum cell_stage {
    STAGE_FORWARD,
    STAGE_BACKWARD,
    STAGE_RESET_FORWARD,
    STAGE_RESET_BACKWARD,
};

/* Drivers reset a GPU that spends too long in one launch: AMD's after 10 s, and Windows after 2.
 */
#define MAX_STEPS_IN_A_LAUNCH 512

/* How the tiled kernels hold their factors. All but the first are for tensor cores. */
enum tile_factors {
    FACTORS_PLAIN,
    FACTORS_TF32,
    FACTORS_BFLOAT16,
    FACTORS_FLOAT16,
};

struct cell_params {
    struct recurrent_params layer;
    int32_t stage, step;
    uint32_t carried; /* bits: the gates whose products add to the hidden state's gradient */
    int32_t factors;
};

#define PERSISTENT_TENSORS 11

/* A layer that shares a launch of the persistent kernel with another of its size. */
struct second_layer {
    int32_t is_there, direction;
    int32_t shifts[PERSISTENT_TENSORS]; /* elements from each of the first one's tensors */
};

/* Rows of `width`, `steps` for each sample, times one gate's dropout factors. */
struct factor_params {
    int32_t steps, width, gates, gate, from_stride, adds;
};

/* Where each of Keras's gate blocks lies in a library's weight space, in floats. The first index
 * is 0 for the input side and 1 for the recurrent side. A bias offset of -1 is not transferred. */
struct weight_layout {
    int32_t inputs, units, gates, to_keras;
    int32_t matrix[2][MAX_GATES], bias[2][MAX_GATES];
};

union recurrent_kernel_params {
    struct weight_layout layout;
    struct cell_params cell;
    struct factor_params factors;
};

#endif
