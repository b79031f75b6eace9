/* Operations for convolution and pooling. */
#include "engine/graph/ops/family.h"

const struct operation convolution_operations[] = {
    {0},
};
