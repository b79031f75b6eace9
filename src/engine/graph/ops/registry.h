/* Every operation, by name or by number. */
#ifndef RECURD_ENGINE_GRAPH_OPS_REGISTRY_H
#define RECURD_ENGINE_GRAPH_OPS_REGISTRY_H

#include "engine/graph/ops/operation.h"

#include <stddef.h>

const struct operation *operation_find(const char *name);
/* NULL beyond the last. */
const struct operation *operation_at(size_t index);

#endif
