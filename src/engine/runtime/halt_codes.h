/* Faults that only the device can see: an id that was computed out of range, or a whole number that
 * int32 cannot hold. The instruction that meets one sets the halt flag to a code of its own, which
 * suppresses the updates of that step and of those behind it, and comes back with the outputs. */
#ifndef RECURD_ENGINE_RUNTIME_HALT_CODES_H
#define RECURD_ENGINE_RUNTIME_HALT_CODES_H

#include "engine/runtime/workspace.h"

/* After a step of `program` has come back halted with `code`: waits for the queue, clears the flag
 * and sets `error` to the cause. */
void halts_explain(struct workspace *workspace, const struct program *program, int32_t code,
                   struct error *error);

/* For a held step whose forward pass has failed, so that it cannot be resumed. */
void halts_drop_hold(struct workspace *workspace, uint64_t handle);

#endif
