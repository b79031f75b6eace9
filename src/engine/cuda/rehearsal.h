/* cuDNN's libraries cannot be unloaded, and abort if they do not match, so each is tried in a child
 * process before it is loaded in ours. */
#ifndef RECURD_ENGINE_CUDA_REHEARSAL_H
#define RECURD_ENGINE_CUDA_REHEARSAL_H

#include "base/error.h"

/* Runs `act(context)` in a child, where it reports to the same `error`. Only the outcome comes
 * back. A crash is blamed on `library`. True also if no child can be started. */
bool rehearse(bool (*act)(void *context), void *context, const char *library, struct error *error);

#endif
