/* The part of abi.h for attention. For each sample and head,
 *
 *     scores[t, s] = scale query[t] . key[s] + bias[t, s], or -infinity where t may not see s
 *     weights[t, s] = exp(scores[t, s] - largest[t]) inverse[t]
 *     out[t] = the sum over s of kept[t, s] weights[t, s] value[s]
 *
 * The scores exist only a block at a time. The forward pass keeps each query's largest score so far
 * and its sum of exponentials, and rescales its sums when the largest grows. It saves `largest`,
 * and the `inverse` of that sum, which is 0 for a query that sees no key. The two are the
 * log-sum-exp, kept apart so that a large score costs no digits. From them the backward pass
 * computes the weights again, and with delta[t] = dout[t] . out[t],
 *
 *     dscores[t, s] = weights[t, s] (kept[t, s] dout[t] . value[s] - delta[t])
 *
 * `kept` is dropout's factor. The rows that a query mask or a key mask hides are read as zeros. */
#ifndef RECURD_ENGINE_BACKEND_KERNELS_ATTENTION_ABI_H
#define RECURD_ENGINE_BACKEND_KERNELS_ATTENTION_ABI_H

#include "engine/backend/kernels/numbers.h"

#define ATTENTION_KERNEL_LIST(X)                                                                   \
    X(attention)                                                                                   \
    X(attention_deltas)                                                                            \
    X(attention_gradient)                                                                          \
    X(attention_bias_gradient)

/* A work group holds the scores of so many queries by so many keys. */
#define ATTENTION_TILE 32

/* Both passes have their common inputs in the same places. A gradient may be absent. */
enum attention_operand {
    ATTENTION_OUT,        /* [batch, queries, heads, value_width] */
    ATTENTION_STATISTICS, /* ?[batch, heads, 2, queries]: largest, and then inverse */
    ATTENTION_DQUERY = 0,
    ATTENTION_DKEY,
    ATTENTION_DVALUE,
    ATTENTION_DBIAS,
    ATTENTION_QUERY,      /* [batch, queries, heads, width] */
    ATTENTION_KEY,        /* [batch, keys, key_heads, width] */
    ATTENTION_VALUE,      /* [batch, keys, key_heads, value_width] */
    ATTENTION_BIAS,       /* ?, by its strides */
    ATTENTION_STEP,       /* ?, for dropout */
    ATTENTION_QUERY_MASK, /* ?[batch, queries] */
    ATTENTION_KEY_MASK,   /* ?[batch, keys] */
    ATTENTION_MASK,       /* ?, by its strides */
    ATTENTION_SAVED_OUT,  /* from here on, only for the backward pass */
    ATTENTION_SAVED_STATISTICS,
    ATTENTION_DOUT,
    ATTENTION_OPERANDS,
};

/* A GPU's backward pass is launched once for each of the last two. */
enum attention_pass {
    ATTENTION_FORWARD,
    ATTENTION_BACKWARD,
    ATTENTION_BACKWARD_TO_KEYS,
};

/* Of a tensor that broadcasts to the scores; 0 along an axis where it repeats. */
struct score_strides {
    int32_t sample, head, query, key;
};

struct attention_params {
    int32_t pass;
    int32_t batch, queries, keys, heads, key_heads, width, value_width;
    int32_t behind, ahead; /* query t sees the keys from t - behind to t + ahead */
    float scale;
    struct score_strides bias, mask;
    float rate;
    uint32_t seed, stream, first_sample; /* of a micro-batch, within the whole batch */
};

#endif
