/* Kernels for convolution and pooling. */
#include "engine/backend/kernels/scalar.h"
