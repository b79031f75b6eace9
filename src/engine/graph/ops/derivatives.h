/* The second derivatives of the functions of one element. */
#ifndef RECURD_ENGINE_GRAPH_OPS_DERIVATIVES_H
#define RECURD_ENGINE_GRAPH_OPS_DERIVATIVES_H

#include "engine/ir/builder.h"

/* dy f'(x), where y = f(x). It can be differentiated to any order. */
struct value *build_unary_gradient(struct builder *builder, struct unary_params f, struct value *x,
                                   struct value *y, struct value *dy);

#endif
