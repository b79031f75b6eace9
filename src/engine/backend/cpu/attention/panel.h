/* What attention's two passes share. kernels/attention_abi.h has the equations.
 *
 * A thread takes one panel of queries at a time, and passes the keys over it in blocks. The scores
 * lie [key][query], so that a lane is a query. The softmax then needs no sum across lanes, and the
 * result of one product is already the packed panel of the next. The features are the rows or the
 * depth of those products, so a narrow head still fills the vectors. */
#ifndef RECURD_ENGINE_BACKEND_CPU_ATTENTION_PANEL_H
#define RECURD_ENGINE_BACKEND_CPU_ATTENTION_PANEL_H

#include "engine/backend/cpu/log_space.h"
#include "engine/backend/cpu/matmul.h"
#include "engine/backend/cpu/task.h"
#include "engine/backend/kernels/attention.h"

#define lay_out_panel FOR_ISA(lay_out_panel)
#define load_keys FOR_ISA(load_keys)
#define load_queries FOR_ISA(load_queries)
#define load_query_rows FOR_ISA(load_query_rows)
#define store_query_rows FOR_ISA(store_query_rows)
#define compute_scores FOR_ISA(compute_scores)
#define draw_kept FOR_ISA(draw_kept)
#define attend FOR_ISA(attend)
#define attend_backward FOR_ISA(attend_backward)

/* A block's scores, their gradients and its factors of dropout stay in the first-level cache. */
#define KEY_BLOCK ((ptrdiff_t)64)

/* One thread's place in the work, and its scratch space. */
struct panel {
    const struct attention_params *p;
    float *const *operands;
    struct score_place at;   /* of its first query, and of the block's first key */
    ptrdiff_t queries, keys; /* in the panel, and in the block */
    struct positions valid;  /* from the sample's first key that is not masked to its last */
    struct positions seen;   /* those of them that some query of the panel may see */

    float *key_rows, *value_rows; /* [all keys][features] of one head */
    float *rows;                  /* [queries][features], of whatever was loaded last */
    float *query_lanes;           /* [width][PANEL_WIDTH], scaled */
    float *sums;                  /* [features][PANEL_WIDTH]: the output, or the query's gradient */
    float *scores, *kept;         /* [keys][PANEL_WIDTH] */
    /* For the backward pass. */
    float *dscores, *dout_lanes;
    float *packed_queries, *packed_douts; /* with the queries as the depth */
    float *dkeys, *dvalues;               /* like key_rows and value_rows */
};

/* Returns how many floats the panel needs. Without `scratch` it only counts. */
size_t lay_out_panel(struct panel *panel, float *scratch);
/* For `at.sample` and `at.head`. */
void load_keys(struct panel *panel);
/* From `at.query` on. */
void load_queries(struct panel *panel);
/* Puts the panel's rows of a tensor like the query into `rows`, and transposed into `lanes`. */
void load_query_rows(const struct panel *panel, float *lanes, const float *x, ptrdiff_t width,
                     float scale);
/* The reverse, from `sums`, with a factor for each query. One of 0 gives zeros. */
void store_query_rows(const struct panel *panel, float *x, ptrdiff_t width, const float *factors);
void compute_scores(const struct panel *panel);
void draw_kept(const struct panel *panel);

/* An item is a panel. */
void attend(struct panel *panel, struct share share);
/* An item is all that adds to the same gradients: see `gradient_items`. */
void attend_backward(struct panel *panel, struct share share);

/* The samples, and the heads of keys, that can be worked on apart. Those that share elements of a
 * bias cannot, if its gradient is wanted. */
struct gradient_items {
    int64_t samples, key_heads;
};

static inline struct gradient_items gradient_items(const struct attention_params *p, bool for_bias)
{
    return (struct gradient_items){for_bias && !p->bias.sample ? 1 : p->batch,
                                   for_bias && !p->bias.head ? 1 : p->key_heads};
}

/* Moves on to the block that starts at `key`. False if there is none. */
static inline bool enter_block(struct panel *panel, int64_t key)
{
    panel->at.key = key;
    panel->keys = LESSER(KEY_BLOCK, panel->seen.end - key);
    return panel->keys > 0;
}

#define FOR_EACH_BLOCK(panel)                                                                      \
    for (int64_t key_ = (panel)->seen.first; enter_block(panel, key_); key_ += KEY_BLOCK)

/* out[keys][lanes] = the block of x[all keys][width] times lanes[width][lanes] */
static inline void multiply_keys(const struct panel *panel, float *out, const float *x,
                                 ptrdiff_t width, const float *lanes)
{
    multiply_packed(&(struct product){panel->keys,
                                      PANEL_WIDTH,
                                      width,
                                      {x + panel->at.key * width, width, 1},
                                      {.data = lanes},
                                      .out = out,
                                      .out_stride = PANEL_WIDTH},
                    false, (struct lookahead){0});
}

/* sums[width][lanes] += the block of x[all keys][width], transposed, times weights[keys][lanes] */
static inline void add_over_keys(const struct panel *panel, const float *x, ptrdiff_t width,
                                 const float *weights)
{
    multiply_packed(&(struct product){width,
                                      PANEL_WIDTH,
                                      panel->keys,
                                      {x + panel->at.key * width, 1, width},
                                      {.data = weights},
                                      {panel->sums, PANEL_WIDTH, 1},
                                      panel->sums,
                                      .out_stride = PANEL_WIDTH},
                    false, (struct lookahead){0});
}

#endif
