/* Says why a layer that cuDNN could have run is left to our own kernels. */
#ifndef RECURD_ENGINE_BACKEND_CUDA_CUDNN_FALLBACK_REASONS_H
#define RECURD_ENGINE_BACKEND_CUDA_CUDNN_FALLBACK_REASONS_H

#include "engine/backend/backend.h"

/* The back end's `explain_fallback`. */
const char *cuda_explain_fallback(const struct backend *backend,
                                  const struct instruction *instruction);

static inline bool is_refusal(const struct error *error)
{
    return error->code == ERROR_UNIMPLEMENTED;
}

/* Counts and logs that cuDNN has refused a node, and keeps the sentence for the client. */
void note_fallback(struct backend *backend, const char *node, const char *instead,
                   const struct error *refusal);

#endif
