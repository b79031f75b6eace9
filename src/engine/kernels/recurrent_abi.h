/* The recurrent kernels' part of abi.h. */
#ifndef RECURD_KERNELS_RECURRENT_ABI_H
#define RECURD_KERNELS_RECURRENT_ABI_H

#include <stdint.h>

#define MAX_GATES 4

#define RECURRENT_KERNEL_LIST(X) X(recurrent_weights)

/* Where each of Keras's gate blocks lies in a library's weight space, in floats. The first index
 * is 0 for the input side and 1 for the recurrent side. A bias offset of -1 is not transferred. */
struct weight_layout {
    int32_t inputs, units, gates, to_keras;
    int32_t matrix[2][MAX_GATES], bias[2][MAX_GATES];
};

union recurrent_kernel_params {
    struct weight_layout layout;
};

#endif
