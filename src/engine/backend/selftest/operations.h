/* The self-check's test graphs of the kernels that a plain dense network does not use. */
#ifndef RECURD_ENGINE_BACKEND_SELFTEST_OPERATIONS_H
#define RECURD_ENGINE_BACKEND_SELFTEST_OPERATIONS_H

#include "engine/backend/selftest/recurrent.h"

/* Runs the test graphs that bear on the feature, if there are any. */
bool check_operations(struct backend *backend, struct backend *cpu, comparison *compare,
                      enum feature feature, struct error *error);
bool check_convolution(struct backend *backend, struct backend *cpu, comparison *compare,
                       struct error *error);
bool check_attention(struct backend *backend, struct backend *cpu, comparison *compare,
                     struct error *error);
bool check_ctc(struct backend *backend, struct backend *cpu, comparison *compare,
               struct error *error);
bool check_loops(struct backend *backend, struct backend *cpu, comparison *compare,
                 struct error *error);

#endif
