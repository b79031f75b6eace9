/* Kernels for attention. */
#include "engine/backend/kernels/scalar.h"
