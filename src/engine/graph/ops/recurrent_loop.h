/* A recurrent layer as a loop of plain instructions. Unlike the fused instruction, it can be
 * differentiated any number of times, and a loop around it can keep its activations. */
#ifndef RECURD_ENGINE_GRAPH_OPS_RECURRENT_LOOP_H
#define RECURD_ENGINE_GRAPH_OPS_RECURRENT_LOOP_H

#include "engine/ir/builder.h"

/* Takes the fused instruction's inputs from `operands`, and sets its outputs there, but for
 * FORWARD_SAVED. */
void build_recurrent_loop(struct builder *builder, struct recurrent_params params,
                          struct value **operands);

#endif
