/* Leaves in a loop only what must be there: the way from one state to the next.
 *
 * What depends on no state is computed before the loop, for all iterations at once, and the loop
 * reads its ELEMENTs. An input's projection so becomes one large product. What no state depends on
 * is computed after the loop, from STACKs of its inputs. A weight's gradient, the TOTAL of h^T dz,
 * so becomes one product H^T dZ. Elementwise instructions stay where they can: fused with those
 * around them they cost almost nothing, but alone they would take a pass over memory. */
#ifndef RECURD_ENGINE_COMPILER_PASSES_HOISTING_H
#define RECURD_ENGINE_COMPILER_PASSES_HOISTING_H

#include "engine/ir/builder.h"

/* Whether it is likely to be fused with those around it. */
bool is_elementwise(const struct instruction *instruction);
/* Resets the fields that are for one pass, in a body and in all that it reads. */
void clear_marks(const struct builder *builder, struct body body);

/* For a loop without views, once those within it have been done. */
void hoist(struct builder *builder, struct body body);

#endif
