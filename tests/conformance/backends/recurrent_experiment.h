/* One recurrent node as a graph on a back end, beside the plain reference. The loss is the sum of
 * the results that are read, each element with a weight of its own. */
#ifndef RECURD_TESTS_RECURRENT_EXPERIMENT_H
#define RECURD_TESTS_RECURRENT_EXPERIMENT_H

#include "engine/backend/selftest/test_graph.h"
#include "recurrent_reference.h"

struct recurrent_case {
    struct plain_layer layer;      /* without its data */
    uint32_t given, sources, read; /* a bit for each enum plain_input, or plain_result */
    int gradients;                 /* how many nodes take one: 0, 1 or 2 */
    double dropout, recurrent_dropout;
    const char *precision; /* NULL leaves it to the device */
    uint32_t seed, splits;
    bool in_scan; /* the layer lies in a loop, whose two steps are averaged */
    bool twice;   /* the gradient is that of the first gradient times the sources, held fixed */
};

#define EXPERIMENT_NODES (6 + 4 * PLAIN_RESULTS + 4 * PLAIN_INPUTS)

/* Points into itself: do not copy it. */
struct experiment {
    struct recurrent_case c;
    struct test_graph test;
    bool has_library_plan; /* the back end gave the layer to cuDNN */

    uint32_t input_at[PLAIN_INPUTS], weights_at[PLAIN_RESULTS], step_at;
    double *results[PLAIN_RESULTS];
    struct graph_spec graph, body;
    struct input_spec inputs[PLAIN_INPUTS + PLAIN_RESULTS + 1];
    struct node_spec nodes[EXPERIMENT_NODES], layer;
    struct attribute attributes[MAX_ATTRIBUTES], body_attribute;
    const char *links[EXPERIMENT_NODES][2 + PLAIN_INPUTS];
    char names[EXPERIMENT_NODES][8];
    const char *outputs[PLAIN_RESULTS + 2 * PLAIN_INPUTS];
};

/* A number below `limit`, from a stream that `seed` carries. */
uint32_t draw(uint32_t *seed, uint32_t limit);

void experiment_open(struct experiment *e, const struct recurrent_case *c, struct backend *backend);
void experiment_close(struct experiment *e);
/* Draws a new mask and takes a step. With `watches`, which a replayed step does not allow, the
 * layer of `e->c` gets the dropout factors that the engine drew. */
void experiment_step(struct experiment *e, int32_t step, bool watches);
/* Fails the test unless the results and the gradients are the reference's. */
void experiment_check(struct experiment *e);

#endif
