/* Every GPU kernel. Plain C inside, so that it also compiles for the host: see dialect.h.
 * A kernel's tensors are its instruction's outputs and then its inputs, as in instruction.h. Their
 * shapes are above it, in the names of its parameters: a bar follows the outputs, and `?` marks one
 * that may be absent. */
// NOLINTBEGIN(bugprone-suspicious-include)
#include "engine/backend/kernels/attention.cu"
#include "engine/backend/kernels/axes.cu"
#include "engine/backend/kernels/convolution.cu"
#include "engine/backend/kernels/ctc.cu"
#include "engine/backend/kernels/elementwise.cu"
#include "engine/backend/kernels/fused.cu"
#include "engine/backend/kernels/movement.cu"
#include "engine/backend/kernels/recurrent/cells.cu"
#include "engine/backend/kernels/recurrent/packing.cu"
#include "engine/backend/kernels/recurrent/weights.cu"
#include "engine/backend/kernels/updates.cu"
#ifndef __OPENCL_VERSION__
#include "engine/backend/kernels/product.cu"
#include "engine/backend/kernels/recurrent/persistent.cu"
#include "engine/backend/kernels/recurrent/tensor_tiled.cu"
#include "engine/backend/kernels/recurrent/tiled.cu"
#include "engine/backend/kernels/samples/cutting.cu"
#endif
// NOLINTEND(bugprone-suspicious-include)
