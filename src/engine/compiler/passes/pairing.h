/* Finds instructions that the back end can run as one, such as the two directions of a layer, and
 * makes them neighbours. The first of each pair gets `runs_with_next`. */
#ifndef RECURD_ENGINE_COMPILER_PASSES_PAIRING_H
#define RECURD_ENGINE_COMPILER_PASSES_PAIRING_H

#include "engine/backend/backend.h"
#include "engine/ir/builder.h"

/* No pass may follow it. */
void pair_instructions(struct builder *builder, const struct backend *backend);

#endif
