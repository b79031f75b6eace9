/* A graph as a client defines it: named operations in any order, with axes that may be free. */
#ifndef RECURD_ENGINE_GRAPH_GRAPH_H
#define RECURD_ENGINE_GRAPH_GRAPH_H

#include "engine/ir/node.h"

#define MAX_NODES 4096 /* with those of its subgraphs, each counted wherever it is used */
#define MAX_SUBGRAPH_DEPTH 4
#define MAX_GRAPH_INPUTS 32
#define MAX_GRAPH_OUTPUTS 256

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
    struct shape shape; /* not read in a subgraph, which takes what it is given */
};

struct graph_spec {
    size_t input_count;
    const struct input_spec *inputs;
    size_t node_count;
    const struct node_spec *nodes;
    size_t output_count;
    const char *const *outputs;
};

/* Checks everything that does not depend on shapes: names, operations, attributes and cycles. */
struct graph *graph_create(const struct graph_spec *spec, struct error *error);
void graph_destroy(struct graph *graph);

/* `what` is the kind of thing named, for the message. */
bool name_check(const char *what, const char *name, struct error *error);

#endif
