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

/* How an operation treats the first axis, which holds the rows of a batch. */
enum batch_kind {
    BATCH_RULE_MISSING,  /* a mistake, which operation_find asserts against */
    BATCH_WHOLE,         /* it reads no rows, or needs them all at once */
    BATCH_ELEMENTWISE,   /* each element comes from those at the same place, with broadcasting */
    BATCH_BY_ROW,        /* each row comes from the same row of its inputs */
    BATCH_UNLESS_AXIS_0, /* likewise, unless its `axis`, by default the last, is the first */
    BATCH_UNLESS_AXES_0, /* likewise, unless its `axes`, by default all, include the first */
    BATCH_AS_BODY,       /* a scan, which goes row by row if its body does */
};

/* How the results of micro-batches are combined, if it does work along the first axis. */
enum batch_combination {
    COMBINE_NEVER,
    COMBINE_BY_SUM,
    COMBINE_BY_MEAN,
};

/* Sets of inputs. ALIGNED is each one with as many axes as the result, since broadcasting lines up
 * their first axes. */
#define ALIGNED 0u
#define INPUT(index) (1u << (index))

static inline bool has_input(uint32_t inputs, uint32_t index)
{
    return index < 32 && inputs >> index & 1;
}

/* What micro-batching and the test for independent rows need to know. A rule only permits: a node
 * also has to show, in a dry run, that its results shrink with the micro-batch. So a reshape or a
 * transposition is BATCH_BY_ROW, although some of them mix rows. */
struct batch_rule {
    enum batch_kind kind;
    uint32_t row_inputs; /* those that may carry rows */
    enum batch_combination combination;
    uint32_t size_inputs; /* those that may give the length of the result's first axis */
    bool repeats_rows;    /* it fills that length with equal rows */
    bool measures_axis;   /* its result is the length of its input's `axis` */
    bool scales_lengths;  /* from a multiple of the batch's size it makes another */
    bool has_one_use; /* its gradient overwrites what it has saved, so iterations cannot share it */
    /* Optional: one node's rule, where that depends on the shapes of its first input and result. */
    struct batch_rule (*refine)(const struct node *node, struct shape input, struct shape result);
};

static inline bool is_first_axis(double axis, struct shape shape)
{
    return axis == 0 || axis == -shape.rank;
}

// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): in the order that the tables read best
struct operation {
    const char *name;
    uint32_t min_inputs, max_inputs, results; /* one with a subgraph has its outputs instead */
    /* Checks the inputs of `builder->node` and sets its results. */
    void (*lower)(struct builder *builder, struct value **inputs, struct value **results);
    int variant; /* for operations that share `lower` */
    struct attribute_rule attributes[MAX_ATTRIBUTES];
    struct batch_rule batch; /* required */
    bool takes_gradient;     /* of its first input, with respect to each of the others */
    bool stops_gradient;
};

#endif
