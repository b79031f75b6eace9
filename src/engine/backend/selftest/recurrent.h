/* The self-check's test graphs of the recurrent layers. */
#ifndef RECURD_ENGINE_BACKEND_SELFTEST_RECURRENT_H
#define RECURD_ENGINE_BACKEND_SELFTEST_RECURRENT_H

#include "engine/backend/selftest/test_graph.h"

/* Runs a graph on both back ends, and fails if they disagree. */
typedef bool comparison(struct backend *backend, struct backend *cpu,
                        const struct test_graph_spec *spec, struct error *error);

/* Runs the test graphs that bear on the feature, if there are any. */
bool check_recurrent(struct backend *backend, struct backend *cpu, comparison *compare,
                     enum feature feature, struct error *error);
/* Stacks of the library's layers that are on, whose weights are variables. */
bool check_stacks(struct backend *backend, struct backend *cpu, comparison *compare,
                  struct error *error);

#endif
