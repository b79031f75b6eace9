/* The record of one operation: all that the rest of the engine knows about it. */
#ifndef RECURD_ENGINE_GRAPH_OPS_OPERATION_H
#define RECURD_ENGINE_GRAPH_OPS_OPERATION_H

#include "engine/ir/builder.h"

/* A result for each input but the first. */
#define RESULT_PER_SOURCE UINT32_MAX

struct attribute_rule {
    const char *name;
    enum attribute_kind kind;
    bool required;
};

// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): in the order that the tables read best
struct operation {
    const char *name;
    uint32_t min_inputs, max_inputs, results;
    /* Checks the inputs of `builder->node` and sets its results. */
    void (*lower)(struct builder *builder, struct value **inputs, struct value **results);
    int variant; /* for operations that share `lower` */
    struct attribute_rule attributes[MAX_ATTRIBUTES];
};

#endif
