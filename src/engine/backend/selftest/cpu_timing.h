/* How long a GPU's step would take on one core, so that the user of a tiny model can be told. */
#ifndef RECURD_ENGINE_BACKEND_SELFTEST_CPU_TIMING_H
#define RECURD_ENGINE_BACKEND_SELFTEST_CPU_TIMING_H

#include "engine/runtime/workspace_state.h"

/* Runs the plan's graph a few times on copies of the variables that are all zeros, and gives the
 * shortest time. That is infinite if it needs more than 8 MiB, or the budget lacks those. It stops
 * early once a step has taken far longer than `to_beat`. */
double microseconds_on_cpu(struct workspace *workspace, const struct plan *plan, double to_beat);

#endif
