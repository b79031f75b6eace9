/* The self-check of batches that are cut on the device, and of steps that are launched in groups.
 */
#ifndef RECURD_ENGINE_BACKEND_SELFTEST_BATCHES_H
#define RECURD_ENGINE_BACKEND_SELFTEST_BATCHES_H

#include "engine/backend/selftest/test_graph.h"

bool check_cut_batches(struct backend *backend, struct error *error);
/* A group must give the bits of the same steps launched one by one. `cpu` is not used. */
bool compare_in_a_group(struct backend *backend, struct backend *cpu,
                        const struct test_graph_spec *spec, struct error *error);
bool check_halt_in_a_group(struct backend *backend, struct error *error);

#endif
