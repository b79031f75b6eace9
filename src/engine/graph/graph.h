/* A graph as a client defines it: named operations in any order, with axes that may be free. */
#ifndef RECURD_ENGINE_GRAPH_GRAPH_H
#define RECURD_ENGINE_GRAPH_GRAPH_H

#include "engine/ir/shape.h"
#include "memory/pool.h"

#define MAX_NODES 4096
#define MAX_NODE_INPUTS 1024
#define MAX_GRAPH_INPUTS 32
#define MAX_GRAPH_OUTPUTS 256
#define MAX_ATTRIBUTES 10
#define MAX_NAME_BYTES 128

#define OPERATIONS_HINT "docs/operations.md lists each operation and what it takes."

enum attribute_kind {
    ATTRIBUTE_NUMBER,
    ATTRIBUTE_INTEGERS,
    ATTRIBUTE_TEXT,
};

struct attribute {
    const char *name;
    enum attribute_kind kind;
    int count; /* of the integers */
    double number;
    const char *text;
    int64_t integers[MAX_RANK];
};

/* What the caller describes. Nothing in it is trusted, and nothing is kept. */
struct node_spec {
    const char *name, *operation;
    size_t input_count;
    const char *const *inputs; /* "node", "node:1" for its second result, or "" for none */
    size_t attribute_count;
    const struct attribute *attributes;
};

struct input_spec {
    const char *name;
    struct shape shape;
};

struct graph_spec {
    size_t input_count;
    const struct input_spec *inputs;
    size_t node_count;
    const struct node_spec *nodes;
    size_t output_count;
    const char *const *outputs;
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
};

/* The graph's inputs are its first nodes. */
struct graph {
    struct pool pool; /* owns the graph and all it points to */
    uint32_t node_count, input_count, output_count;
    struct node *nodes;
    uint32_t *order; /* every node after its inputs */
    struct reference *outputs;
};

/* Checks everything that does not depend on shapes: names, operations, attributes and cycles. */
struct graph *graph_create(const struct graph_spec *spec, struct error *error);
void graph_destroy(struct graph *graph);

/* `what` is the kind of thing named, for the message. */
bool name_check(const char *what, const char *name, struct error *error);

/* NULL where the node does not give it. */
const struct attribute *node_attribute(const struct node *node, const char *name);
double node_number(const struct node *node, const char *name, double fallback);

#endif
