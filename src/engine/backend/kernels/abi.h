/* How a kernel is called. Every kernel has the same parameters: one `struct kernel_args` by value,
 * then KERNEL_TENSORS buffers. It is launched on a 1-D grid of groups of GROUP_THREADS threads. */
#ifndef RECURD_ENGINE_BACKEND_KERNELS_ABI_H
#define RECURD_ENGINE_BACKEND_KERNELS_ABI_H

#include "engine/backend/kernels/attention_abi.h"
#include "engine/backend/kernels/convolution_abi.h"
#include "engine/backend/kernels/ctc_abi.h"
#include "engine/backend/kernels/fused_abi.h"
#include "engine/backend/kernels/recurrent_abi.h"
#include "engine/backend/kernels/samples/abi.h"

#define GROUP_THREADS 256
#define KERNEL_TENSORS FUSED_TENSORS
#define MAX_RANK 6
#define MERGED_PER_THREAD 8
/* A load takes hundreds of cycles, so a thread with many to make starts so many together. */
#define LOADS_AT_ONCE 8
#define REDUCED_COLUMNS 32

#define KERNEL_LIST(X)                                                                             \
    X(fill)                                                                                        \
    X(cast)                                                                                        \
    X(unary)                                                                                       \
    X(unary_gradient)                                                                              \
    X(binary)                                                                                      \
    X(where)                                                                                       \
    X(fused)                                                                                       \
    X(random)                                                                                      \
    X(rearrange)                                                                                   \
    X(windows)                                                                                     \
    X(fold)                                                                                        \
    X(place)                                                                                       \
    X(gather)                                                                                      \
    X(scatter_lines)                                                                               \
    X(scatter_rows)                                                                                \
    X(reduce_short)                                                                                \
    X(reduce_long)                                                                                 \
    X(scan)                                                                                        \
    X(extreme_position)                                                                            \
    X(top_k)                                                                                       \
    X(merge)                                                                                       \
    X(search)                                                                                      \
    X(segments)                                                                                    \
    X(splice)                                                                                      \
    X(roots)                                                                                       \
    X(fourier_pass)                                                                                \
    X(sample)                                                                                      \
    X(sum_above)                                                                                   \
    X(softmax)                                                                                     \
    X(crossentropy)                                                                                \
    X(integer_reduce)                                                                              \
    X(integer_scan)                                                                                \
    X(integer_matmul)                                                                              \
    X(check_finite)                                                                                \
    X(optimize)                                                                                    \
    X(optimize_group)                                                                              \
    X(assign)                                                                                      \
    X(accumulate)                                                                                  \
    CONVOLUTION_KERNEL_LIST(X)                                                                     \
    ATTENTION_KERNEL_LIST(X)                                                                       \
    CTC_KERNEL_LIST(X)                                                                             \
    RECURRENT_KERNEL_LIST(X)

/* Element i has the bits `first` + i `step`. */
struct fill_params {
    uint32_t first, step;
};

/* A cast to int32 halts the step unless the result is from `least` to `most`. */
struct cast_params {
    int32_t to_float, from_float;
    int32_t least, most;
    int32_t id_use; /* for the message: see ir/id_checks.h */
};

struct unary_params {
    int32_t function;
    float a, b; /* clip's bounds; the slope of leaky_relu and elu */
};

#define MAX_STRIDED_INPUTS 3

/* The output is dense over `dims`, and each input has strides of its own: 0 where it repeats. */
struct strided_params {
    int32_t function, on_integers; /* for a binary function */
    int32_t rank, dims[MAX_RANK], strides[MAX_STRIDED_INPUTS][MAX_RANK];
};

enum distribution {
    RANDOM_MASK, /* 0 at `rate`, or else 1 / (1 - rate) */
    RANDOM_UNIFORM,
    RANDOM_NORMAL,
    RANDOM_GAMMA, /* this and the next are for INSTRUCTION_SAMPLE */
    RANDOM_BINOMIAL,
};

struct random_params {
    int32_t distribution;
    float rate;
    uint32_t seed, stream, draw, first_element;
};

/* [outer, length, inner] seen as [outer, count, width, inner]: element k of window i is position
 * start + i stride + k dilation, or `fill_bits` if there is none. Neither step is 0. */
struct window_params {
    int32_t outer, length, inner, count, width;
    int32_t start, stride, dilation;
    uint32_t fill_bits;
};

/* One part of a concatenation: its rows of `width` go to `column` of rows of `row_width`. */
struct place_params {
    int32_t row_width, column, width;
};

/* [outer, length, inner] -> [outer, count, inner]. The ids are [count], or have the output's
 * shape. One that is out of range gives `missing_bits`. */
struct lookup_params {
    int32_t outer, length, inner, count;
    int32_t id_per_element, from_end; /* from_end: a negative id counts from there */
    uint32_t missing_bits;
};

enum reduction {
    REDUCE_SUM,
    REDUCE_PRODUCT,
    REDUCE_MAX,
    REDUCE_MIN,
    REDUCE_SQUARES, /* their sum; only for a reduction whose `inner` is 1 */
};

/* For work along the middle axis of [outer, length, inner]. */
struct axis_params {
    int32_t outer, length, inner, reduction;
    float scale;                /* reduce: multiplies the result */
    int32_t reverse, exclusive; /* scan */
    int32_t on_integers;        /* extreme_position, segments */
};

struct row_params {
    int32_t rows, width;
    int32_t sparse;         /* crossentropy: targets are class ids */
    int32_t logarithm;      /* softmax */
    int32_t k, on_integers; /* top_k */
};

/* For sorting rows of `width`, and for searching in one. */
struct order_params {
    int32_t width, on_integers, descending;
    int32_t after_equal; /* search: a value goes after those that equal it */
    int32_t run;         /* merge: how long the sorted runs are before this pass */
};

/* For complex rows: all the real parts, and then all the imaginary ones. */
struct fourier_params {
    int32_t rows, length, inverse;
    int32_t stride;   /* of one pass: the product of the radices of those before it */
    int32_t is_chirp; /* roots: exp(-pi i k^2 / length), and not exp(-2 pi i k / length) */
};

struct integer_matmul_params {
    int32_t rows, columns, depth;
};

/* The strides are from row to row, and then from column to column. */
struct small_product_params {
    int32_t elements, columns, depth;
    int32_t left_strides[2], right_strides[2], out_stride;
    int32_t slice_bits; /* 2 to this power is how many threads share an element */
    int32_t first_group;
};

#define MAX_SMALL_PRODUCTS 4

/* Bits of an optimizer's rule. With neither of the first two it is SGD. */
enum {
    RULE_ADAM = 1,
    RULE_RMSPROP = 2,
    RULE_MOMENTUM = 4, /* it has a first slot */
    RULE_VARIANT = 8,  /* AMSGrad, centred RMSprop or Nesterov's momentum */
};

/* beta_1 is the momentum and beta_2 RMSprop's rho. The complements are rounded from double
 * precision, as Keras rounds them. */
struct optimizer_params {
    int32_t rule;
    float beta_1, beta_2, one_minus_beta_1, one_minus_beta_2, epsilon, weight_decay;
    int32_t late_epsilon; /* Adam adds it after the variance's bias is corrected */
};

/* The slots are a mean or velocity, a mean square, and that of AMSGrad or centred RMSprop. */
enum optimizer_operand {
    OPTIMIZER_WEIGHT,
    OPTIMIZER_FIRST,
    OPTIMIZER_SECOND,
    OPTIMIZER_THIRD,
    OPTIMIZER_GRADIENT,
    OPTIMIZER_HALT,
    OPTIMIZER_RATE,
    OPTIMIZER_ITERATIONS,
    OPTIMIZER_OPERANDS,
};

union kernel_params {
    int32_t terms; /* sum_above: how many elements each threshold meets */
    float magnitude_limit;
    int32_t product_ends[MAX_SMALL_PRODUCTS]; /* small_product: the group after each one's last */
    struct fused_launch fused;
    struct fill_params fill;
    struct cast_params cast;
    struct unary_params unary;
    struct strided_params strided;
    struct random_params random;
    struct window_params window;
    struct place_params place;
    struct lookup_params lookup;
    struct axis_params axis;
    struct row_params row;
    struct order_params order;
    struct fourier_params fourier;
    struct integer_matmul_params integer_matmul;
    struct optimizer_params optimizer;
    struct convolution_params convolution;
    struct attention_params attention;
    struct ctc_params ctc;
    union recurrent_kernel_params recurrent;
};

#define MAX_GROUPED_TENSORS 24

/* Tensors that one launch updates. They are numbered end to end, and each has its weight, slots
 * and gradient so many floats away from the first one's. */
struct tensor_group {
    int32_t ends[MAX_GROUPED_TENSORS];
    int32_t shifts[MAX_GROUPED_TENSORS][OPTIMIZER_HALT];
};

/* Where a weight lies in a library's weight space. Keras has it as [rows, blocks, units], and each
 * block is there as [units, rows], from its start on. */
struct weight_place {
    int32_t rows, units, blocks, starts[2 * MAX_GATES];
};

#define MAX_KEPT_TENSORS 9

/* Like struct tensor_group, for weights that are in such a space too. */
struct kept_group {
    int32_t ends[MAX_KEPT_TENSORS];
    int32_t shifts[MAX_KEPT_TENSORS][OPTIMIZER_HALT];
    struct weight_place places[MAX_KEPT_TENSORS];
};

#define LISTED_PER_GROUP 1024

/* Tensors that one launch checks or assigns, by their numbers. */
struct tensor_list {
    int32_t counts[KERNEL_TENSORS];
    float limits[KERNEL_TENSORS]; /* check_finite: of each one's magnitudes */
};

struct kernel_args {
    uint64_t offsets[KERNEL_TENSORS]; /* bytes from the start of each buffer */
    int64_t count;                    /* elements, for kernels that visit each one */
    int32_t halt_code;                /* see halt.h */
    union kernel_params params;
    union {
        struct tensor_group group; /* optimize_group */
        struct kept_group kept;    /* optimize_kept */
        struct tensor_list list;
        struct fused_program fused;
        struct small_product_params products[MAX_SMALL_PRODUCTS];
        struct second_layer second_layer;
        struct cut_table cut;
        /* Clang types a union by one member, and Oclgrind checks every index against that type. */
        uint64_t words[sizeof(struct fused_program) / sizeof(uint64_t)];
    } table;
};

// clang-format off
#define KERNEL_BUFFERS(X) \
    X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15)
// clang-format on
#define BUFFER_PARAMETER(index) , GLOBAL char *buffer##index
#define KERNEL(name)                                                                               \
    ENTRY void recurd_##name(struct kernel_args args KERNEL_BUFFERS(BUFFER_PARAMETER))
#define FEW_REGISTERS_KERNEL(name)                                                                 \
    ENTRY FEW_REGISTERS void recurd_##name(struct kernel_args args KERNEL_BUFFERS(BUFFER_PARAMETER))

/* An unused or absent tensor has a null buffer. */
#define TENSOR(type, index)                                                                        \
    (buffer##index ? (GLOBAL type *)(buffer##index + args.offsets[index]) : (GLOBAL type *)0)
/* The same for a number that is not a constant, which must be in the variable `which`. */
#define IF_CHOSEN(index) which == (index) ? TENSOR(char, index):
#define CHOSEN_TENSOR(type) ((GLOBAL type *)(KERNEL_BUFFERS(IF_CHOSEN)(GLOBAL char *) 0))

#endif
