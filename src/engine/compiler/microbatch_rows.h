/* Lowers nodes for one micro-batch: cuts its rows out of whole tensors, and puts them back. */
#ifndef RECURD_ENGINE_COMPILER_MICROBATCH_ROWS_H
#define RECURD_ENGINE_COMPILER_MICROBATCH_ROWS_H

#include "engine/compiler/microbatch_nodes.h"

/* Neighbouring micro-batches of one size. Those that start at row 0 run as a loop. */
struct segment {
    int32_t first_row, rows, iterations;
};

/* A graph, or a scan's body, while it is lowered in micro-batches. */
struct split_graph {
    const struct batch_analysis *analysis;
    struct value ***values, ***in_microbatch; /* by node and result */
};

static inline struct value **value_at(struct value ***table, struct reference reference)
{
    return &table[reference.node][reference.result];
}

struct value ***new_value_table(struct builder *builder, const struct graph *graph);

/* No gradient passes through it, and `to` may have been written before. */
struct instruction *build_assign(struct builder *builder, struct value *to, struct value *from);
struct value *cut_rows(struct builder *builder, const struct batch_analysis *analysis,
                       struct value *whole, struct segment segment, bool passes_gradient);
void paste_rows(struct builder *builder, struct value *whole, struct value *rows,
                struct segment segment);

/* Each lowers one node, and sets its results in `in_microbatch` or in `values`. */
void lower_for_microbatch(struct builder *builder, struct split_graph split, uint32_t index,
                          struct segment segment);
void lower_for_all_rows(struct builder *builder, struct split_graph split, uint32_t index);
/* Of a scan that goes row by row, sets in `values` the results that have no rows. */
void lower_shared_results(struct builder *builder, struct split_graph split, uint32_t index);

#endif
