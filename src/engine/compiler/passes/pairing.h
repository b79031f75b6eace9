/* Finds independent instructions that the back end can run as one, and makes them neighbours: two
 * recurrent ones, such as the directions of a layer, or up to MAX_TOGETHER others. All but the last
 * of such a run get `runs_with_next`. */
#ifndef RECURD_ENGINE_COMPILER_PASSES_PAIRING_H
#define RECURD_ENGINE_COMPILER_PASSES_PAIRING_H

#include "engine/backend/backend.h"
#include "engine/ir/builder.h"

/* No pass may follow it. */
void pair_instructions(struct builder *builder, const struct backend *backend);

#endif
