/* A checker of bounds sees only buffers, and one arena holds many tensors. */
#ifndef RECURD_TESTS_ISOLATION_H
#define RECURD_TESTS_ISOLATION_H

#include "engine/backend/backend.h"

/* From now on each operand of each instruction, and its scratch, is in a buffer of exactly its own
 * size while that runs. For small cases on the OpenCL back end, of up to so many elements. */
void isolate_tensors(struct backend *backend, size_t largest);

#endif
