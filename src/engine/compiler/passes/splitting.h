/* The gradient of a concatenation that a dense layer reads is a product, and then slices of its
 * columns. This makes each slice a product with the same rows of the kernel, so none is copied. */
#ifndef RECURD_ENGINE_COMPILER_PASSES_SPLITTING_H
#define RECURD_ENGINE_COMPILER_PASSES_SPLITTING_H

#include "engine/compiler/program.h"
#include "engine/ir/builder.h"

/* A product that it has split is left as dead code. */
void split_products(struct builder *builder, const struct program *program);

#endif
