/* The part of abi.h for convolution and pooling.
 *
 * Windows slide over x, and each gives one position of y. A tap is one place in a window.
 *
 *     x       [batch, inputs of the three axes, channels]
 *     y       [batch, outputs of the three axes, filters]
 *     kernel  [sizes of the three axes, channels / groups, filters]
 *
 * Data with fewer axes uses the last ones. A pool has as many filters and groups as channels. */
#ifndef RECURD_ENGINE_BACKEND_KERNELS_CONVOLUTION_ABI_H
#define RECURD_ENGINE_BACKEND_KERNELS_CONVOLUTION_ABI_H

#include "engine/backend/kernels/numbers.h"

#define CONVOLUTION_KERNEL_LIST(X) X(convolve) X(per_channel) X(depthwise_kernel_gradient)

#define SPATIAL_AXES 3

/* With their operands, of which the first is written. The first three are each other's gradients,
 * and so are the last two. `maxima` is int32, with y's shape: the position in its sample of x that
 * each window takes. Without it, a pool averages the taps that are not padding. */
enum convolution_pass {
    PASS_CONVOLVE,        /* y, x, kernel, [bias of the filters] */
    PASS_TRANSPOSED,      /* x, y, kernel, [bias of the channels] */
    PASS_KERNEL_GRADIENT, /* kernel, x, y */
    PASS_FIND_MAXIMA,     /* maxima, x */
    PASS_POOL,            /* y, x, [maxima] */
    PASS_UNPOOL,          /* x, y, [maxima] */
};

/* Tap k of window i is position i stride + k dilation - before, and is padding if x has none such.
 * Neither that sum nor input + before overflows. */
struct spatial_axis {
    int32_t input, output, size, stride, dilation, before;
};

struct convolution_params {
    int32_t pass, batch, channels, filters, groups;
    struct spatial_axis axes[SPATIAL_AXES];
    int32_t slices; /* for a GPU's launch: the parts in which a kernel's gradient is summed */
};

#endif
