/* A graph that has been checked, and its nodes. Each is an operation, its attributes, and the
 * results of other nodes that it reads. */
#ifndef RECURD_ENGINE_IR_NODE_H
#define RECURD_ENGINE_IR_NODE_H

#include "engine/ir/shape.h"
#include "memory/pool.h"

#define MAX_NODE_INPUTS 1024
#define MAX_ATTRIBUTES 10
#define MAX_NAME_BYTES 128

#define OPERATIONS_HINT "docs/operations.md lists each operation and what it takes."

enum attribute_kind {
    ATTRIBUTE_NUMBER,
    ATTRIBUTE_INTEGERS,
    ATTRIBUTE_TEXT,
    ATTRIBUTE_SUBGRAPH,
};

struct attribute {
    const char *name;
    enum attribute_kind kind;
    int count; /* of the integers */
    double number;
    const char *text;
    int64_t integers[MAX_RANK];
    const struct graph_spec *subgraph; /* only in a node_spec; its node has it as its `body` */
};

#define NO_NODE UINT32_MAX

struct reference {
    uint32_t node, result; /* NO_NODE for an optional input that is left out */
};

struct node {
    const char *name;
    const struct operation *operation; /* NULL for one of the graph's inputs */
    struct shape input_shape;          /* if it is one */
    uint32_t input_count, result_count, attribute_count;
    struct reference *inputs;
    struct attribute *attributes;
    const struct graph *body; /* of a loop */
    int gradient_order;       /* see struct builder; within its own graph */
};

/* The graph's inputs are its first nodes. */
struct graph {
    struct pool pool; /* owns the graph and all it points to; empty in a body */
    uint32_t node_count, input_count, output_count;
    struct node *nodes;
    uint32_t *order; /* every node after its inputs */
    struct reference *outputs;
    bool has_loops;
};

/* NULL where the node does not give it. */
const struct attribute *node_attribute(const struct node *node, const char *name);
double node_number(const struct node *node, const char *name, double fallback);

#endif
