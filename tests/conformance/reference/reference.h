/* Every operation, written plainly and in double precision from its definition. It shares no
 * arithmetic with the engine. */
#ifndef RECURD_TESTS_REFERENCE_H
#define RECURD_TESTS_REFERENCE_H

#include "engine/graph/graph.h"

#define MAX_RESULTS 3

struct tensor {
    struct shape shape;
    double *data;
};

struct tensor tensor_zeros(struct shape shape);

/* Returns the number of results, whose data the caller frees. */
int reference_run(const struct node_spec *node, const struct tensor *inputs,
                  struct tensor results[MAX_RESULTS]);
/* Its part for the recurrent operations: the sequence and the states. */
int reference_recurrent(const struct node_spec *node, const struct tensor *in, struct tensor *out);

/* Philox 4x32-10, in place. */
void reference_philox(uint32_t counter[4], uint32_t key_0, uint32_t key_1);

#endif
