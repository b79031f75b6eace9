/* Which nodes of a graph can run on some of a batch's rows at a time. */
#ifndef RECURD_ENGINE_COMPILER_MICROBATCH_NODES_H
#define RECURD_ENGINE_COMPILER_MICROBATCH_NODES_H

#include "engine/graph/graph.h"
#include "engine/ir/builder.h"

enum scope {
    SCOPE_SHARED, /* does not depend on what the rows hold: variables, constants, lengths */
    SCOPE_INPUT,  /* an input whose first axis is the batch */
    SCOPE_ROW,    /* each row of its results comes from the same row of its inputs */
    SCOPE_SUM,    /* the sum of what it gives for each micro-batch */
    SCOPE_MEAN,   /* their mean, weighted by rows */
    SCOPE_WHOLE,  /* needs the whole batch, or follows something that does */
};

static inline bool runs_in_microbatches(enum scope scope)
{
    return scope == SCOPE_ROW || scope == SCOPE_SUM || scope == SCOPE_MEAN;
}

/* A graph lowered for its whole batch, which gives every shape, and what follows from that. */
struct batch_analysis {
    const struct graph *graph;
    struct value ***whole; /* by node and result */
    int32_t batch, microbatch_rows;
    const struct node *scan;        /* whose body the graph is, if it is one */
    enum scope *scopes;             /* by node */
    struct batch_analysis **bodies; /* by node: for each scan that goes row by row */
    const struct node *gradient;    /* NULL if it takes none */
};

/* Sets the last three. Fails the build if the graph cannot be micro-batched at all. */
void batch_classify(struct builder *builder, struct batch_analysis *analysis);

/* Its node's, but that a scan which goes row by row may also have shared results, such as a
 * counter. An input that is left out is shared. */
enum scope result_scope(const struct batch_analysis *analysis, struct reference result);
bool scan_result_has_rows(const struct batch_analysis *body, uint32_t result);

/* For a node that runs in micro-batches: the first axis of the inputs that carry its rows,
 * which is a multiple of the batch. */
int32_t batch_first_axis(const struct batch_analysis *analysis, const struct node *node);
/* Whether it takes only a micro-batch's share of this input. A length's share is a smaller number.
 */
bool batch_cuts_input(const struct batch_analysis *analysis, const struct node *node,
                      uint32_t input, int32_t first_axis);
/* A micro-batch's share of a shape that carries rows. */
struct shape microbatch_shape(const struct batch_analysis *analysis, struct shape whole,
                              int32_t microbatch_rows);

#endif
