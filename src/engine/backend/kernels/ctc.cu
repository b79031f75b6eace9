/* Kernels for connectionist temporal classification. */
#include "engine/backend/kernels/scalar.h"
