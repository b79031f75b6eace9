/* A workspace's named tensors: weights, optimizer slots, recurrent state and hyperparameters.
 * They are kept in Keras's layout; whatever a back end derives from them lasts one step. */
#ifndef RECURD_ENGINE_RUNTIME_VARIABLES_H
#define RECURD_ENGINE_RUNTIME_VARIABLES_H

#include "engine/graph/graph.h"
#include "engine/ir/variable_table.h"
#include "engine/runtime/device_stream.h"

#define MAX_VARIABLES 4096

bool variables_open(struct variables *variables, struct device_stream *stream, bool shapes_only,
                    struct error *error);
void variables_close(struct variables *variables);

/* Adds all of them, filled with zeros, or none. */
bool variables_declare(struct variables *variables, const struct input_spec *specs, size_t count,
                       struct error *error);
void variable_note_write(const struct variable *variable, uint64_t version);

/* Adds what they hold on the ledger, or would. */
void variables_count_bytes(const struct variables *variables, struct account *account);

#endif
