/* Every GPU kernel. Plain C inside, so that it also compiles for the host: see dialect.h.
 * A kernel's tensors are its instruction's outputs and then its inputs, as in instruction.h. */
#include "engine/kernels/axes.cu"        // NOLINT(bugprone-suspicious-include)
#include "engine/kernels/elementwise.cu" // NOLINT(bugprone-suspicious-include)
#include "engine/kernels/integers.cu"    // NOLINT(bugprone-suspicious-include)
#include "engine/kernels/movement.cu"    // NOLINT(bugprone-suspicious-include)
#include "engine/kernels/recurrent.cu"   // NOLINT(bugprone-suspicious-include)
#include "engine/kernels/updates.cu"     // NOLINT(bugprone-suspicious-include)
