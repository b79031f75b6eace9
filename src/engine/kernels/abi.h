/* How a kernel is called. Every kernel has the same parameters: one `struct kernel_args` by value,
 * then KERNEL_TENSORS buffers. It is launched on a 1-D grid of groups of GROUP_LANES lanes. */
#ifndef RECURD_KERNELS_ABI_H
#define RECURD_KERNELS_ABI_H

#include "engine/kernels/recurrent_abi.h"

#include <stdint.h>

#define GROUP_LANES 256
#define KERNEL_TENSORS 7
#define MAX_RANK 6

#define KERNEL_LIST(X)                                                                             \
    X(fill)                                                                                        \
    X(cast)                                                                                        \
    X(unary)                                                                                       \
    X(unary_gradient)                                                                              \
    X(binary)                                                                                      \
    X(dropout)                                                                                     \
    X(reduce)                                                                                      \
    X(argmax)                                                                                      \
    X(softmax)                                                                                     \
    X(crossentropy)                                                                                \
    X(check_finite)                                                                                \
    X(adam)                                                                                        \
    X(adam_group)                                                                                  \
    X(assign)                                                                                      \
    X(increment)                                                                                   \
    X(accumulate)                                                                                  \
    RECURRENT_KERNEL_LIST(X)

struct unary_params {
    int32_t function;
    float a, b; /* clip's bounds; the slope of leaky_relu and elu */
};

/* The output is dense over `dims`; a broadcast axis has stride 0. */
struct binary_params {
    int32_t function, rank;
    int32_t dims[MAX_RANK], left_strides[MAX_RANK], right_strides[MAX_RANK];
};

struct dropout_params {
    float rate;
    uint32_t seed, stream, first_element;
};

/* [outer, length, inner] -> [outer, inner], times `scale`. */
struct reduce_params {
    int32_t outer, length, inner;
    float scale;
};

struct row_params {
    int32_t rows, width;
    int32_t sparse; /* crossentropy: targets are class ids */
};

/* The complements are rounded from double precision, as Keras rounds them. */
struct adam_params {
    float beta_1, beta_2, one_minus_beta_1, one_minus_beta_2, epsilon;
};

union kernel_params {
    uint32_t fill_bits;
    int32_t cast_to_float;
    float magnitude_limit;
    struct unary_params unary;
    struct binary_params binary;
    struct dropout_params dropout;
    struct reduce_params reduce;
    struct row_params row;
    struct adam_params adam;
    union recurrent_kernel_params recurrent;
};

#define MAX_GROUPED_TENSORS 24

/* Tensors that one launch updates. They are numbered end to end, and each has its weight, mean,
 * variance and gradient so many floats away from the first one's. */
struct tensor_group {
    int32_t ends[MAX_GROUPED_TENSORS];
    int32_t shifts[MAX_GROUPED_TENSORS][4];
};

struct kernel_args {
    uint64_t offsets[KERNEL_TENSORS]; /* bytes from the start of each buffer */
    int64_t count;                    /* elements, for kernels that visit each one */
    union kernel_params params;
    struct tensor_group group; /* adam_group */
};

#define KERNEL(name)                                                                               \
    ENTRY void recurd_##name(struct kernel_args args, GLOBAL char *buffer0, GLOBAL char *buffer1,  \
                             GLOBAL char *buffer2, GLOBAL char *buffer3, GLOBAL char *buffer4,     \
                             GLOBAL char *buffer5, GLOBAL char *buffer6)

/* An unused or absent tensor has a null buffer. */
#define TENSOR(type, index)                                                                        \
    (buffer##index ? (GLOBAL type *)(buffer##index + args.offsets[index]) : (GLOBAL type *)0)

#endif
