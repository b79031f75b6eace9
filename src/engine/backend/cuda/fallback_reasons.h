/* Says why a layer that cuDNN could have run is left to our own kernels. */
#ifndef RECURD_ENGINE_BACKEND_CUDA_FALLBACK_REASONS_H
#define RECURD_ENGINE_BACKEND_CUDA_FALLBACK_REASONS_H

#include "engine/ir/instruction.h"

/* The back end's `explain_fallback`. */
const char *cuda_explain_fallback(const struct instruction *instruction);

#endif
