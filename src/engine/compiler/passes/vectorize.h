/* Turns an instruction of a loop into one that does the work of all its iterations at once. */
#ifndef RECURD_ENGINE_COMPILER_PASSES_VECTORIZE_H
#define RECURD_ENGINE_COMPILER_PASSES_VECTORIZE_H

#include "engine/ir/loop.h"

/* Changes its sizes so that it takes a stack for each input that is computed in its loop, and gives
 * a stack for each output. With `totals` it gives the sum over the iterations instead. The caller
 * replaces the operands. False, with nothing changed, if it has no such form. */
bool vectorize(struct instruction *instruction, bool totals);

#endif
