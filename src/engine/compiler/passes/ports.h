/* Replaces a loop's ports by addresses, so that nothing is copied from one iteration to the next.
 *
 * An ELEMENT is a part of its sequence, and what is STACKed is written straight into its part of
 * the stack. A STATE has a row of slots: iteration i reads one and writes its neighbour. Two slots,
 * used in turn, are enough unless the state is stacked too. Then there is one more than there are
 * iterations, and the stacks of `now` and of `next` are both that row. A TOTAL is a state that each
 * iteration adds to. */
#ifndef RECURD_ENGINE_COMPILER_PASSES_PORTS_H
#define RECURD_ENGINE_COMPILER_PASSES_PORTS_H

#include "engine/ir/builder.h"

/* For a loop without views or dead code, once those within it have been done. */
void bind_ports(struct builder *builder, struct body body);

#endif
