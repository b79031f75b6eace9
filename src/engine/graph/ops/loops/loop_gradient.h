/* The gradient of a loop is a loop that runs the other way. Its body is the gradient of the forward
 * body, and each port becomes its opposite:
 *
 *   forward                      backward
 *   x = ELEMENT(xs)              dxs = STACK(dx)
 *   ys = STACK(y)                dy = ELEMENT(dys)
 *   now, final = STATE(first, next)   dnext, dfirst = STATE(dfinal, dnow)
 *   total = TOTAL(term)          dterm = dtotal
 *   w, read from outside         dw = TOTAL(its term)
 *
 * The backward body is first built as if it could read the forward one's values. Each that it does
 * read is then passed on through a STACK and an ELEMENT. For a checkpointed loop it begins with a
 * copy of the forward body instead, so that it reads only the states and the elements. */
#ifndef RECURD_ENGINE_GRAPH_OPS_LOOPS_LOOP_GRADIENT_H
#define RECURD_ENGINE_GRAPH_OPS_LOOPS_LOOP_GRADIENT_H

#include "engine/ir/builder.h"

void differentiate_loop(struct builder *builder, struct body forward);

#endif
