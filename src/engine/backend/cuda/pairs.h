/* What the CUDA back end runs at once: small products, or two layers of one size on the persistent
 * kernel. */
#ifndef RECURD_ENGINE_BACKEND_CUDA_PAIRS_H
#define RECURD_ENGINE_BACKEND_CUDA_PAIRS_H

#include "engine/backend/backend.h"

/* A sum along the rows, such as a bias's gradient, is a product with ones. */
bool runs_as_small_product(const struct backend *backend, const struct instruction *instruction);
bool cuda_can_pair(const struct backend *backend, const struct instruction *first,
                   const struct instruction *second);
/* For those that have been paired, or for one small product. */
bool cuda_execute_pairs(struct backend *backend, const struct located_instruction *located,
                        int count, struct error *error);

#endif
