/* Every GPU kernel. Plain C inside, so that it also compiles for the host: see dialect.h.
 * A kernel's tensors are its instruction's outputs and then its inputs, as in instruction.h. Their
 * shapes are above it, in the names of its parameters: a bar follows the outputs, and `?` marks one
 * that may be absent. */
#include "engine/backend/kernels/attention.cu"   // NOLINT(bugprone-suspicious-include)
#include "engine/backend/kernels/axes.cu"        // NOLINT(bugprone-suspicious-include)
#include "engine/backend/kernels/convolution.cu" // NOLINT(bugprone-suspicious-include)
#include "engine/backend/kernels/ctc.cu"         // NOLINT(bugprone-suspicious-include)
#include "engine/backend/kernels/elementwise.cu" // NOLINT(bugprone-suspicious-include)
#include "engine/backend/kernels/fused.cu"       // NOLINT(bugprone-suspicious-include)
#include "engine/backend/kernels/movement.cu"    // NOLINT(bugprone-suspicious-include)
#include "engine/backend/kernels/recurrent.cu"   // NOLINT(bugprone-suspicious-include)
#include "engine/backend/kernels/updates.cu"     // NOLINT(bugprone-suspicious-include)
