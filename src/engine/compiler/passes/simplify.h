/* Rewrites what differentiation has emitted into cheaper instructions with the same results. */
#ifndef RECURD_ENGINE_COMPILER_PASSES_SIMPLIFY_H
#define RECURD_ENGINE_COMPILER_PASSES_SIMPLIFY_H

#include "engine/ir/builder.h"

void simplify(struct builder *builder);

#endif
