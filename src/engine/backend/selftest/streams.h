/* The self-check of how steps reach the device: several workspaces at once, and direct copies. */
#ifndef RECURD_ENGINE_BACKEND_SELFTEST_STREAMS_H
#define RECURD_ENGINE_BACKEND_SELFTEST_STREAMS_H

#include "engine/backend/selftest/recurrent.h"

/* Runs copies of the test graph at once. Each must give the very bits that one gives alone, so the
 * CPU is not needed. */
comparison compare_side_by_side;

bool check_direct_copies(struct backend *backend, struct backend *cpu, struct error *error);

#endif
