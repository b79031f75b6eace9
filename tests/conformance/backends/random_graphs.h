/* Random recurrent graphs, each of which can be written with `scan` or with its steps written out.
 */
#ifndef RECURD_TESTS_RANDOM_GRAPHS_H
#define RECURD_TESTS_RANDOM_GRAPHS_H

#include "engine/backend/selftest/test_graph.h"

struct graph_choices {
    uint32_t seed;
    bool unrolled;
    bool twice;           /* its loss holds a gradient */
    bool inner_gradients; /* so may a step */
    bool for_splits;      /* it has at least three rows, which run along the first axis */
    bool is_deep;         /* its loops lie as deep in one another as they may */
    bool is_wide;         /* its tensors span several blocks of a fused instruction */
};

/* It has the results of the loop, and then their gradients. All of it lies in the pool. */
struct graph_spec random_graph(struct pool *pool, struct graph_choices choices);

#endif
