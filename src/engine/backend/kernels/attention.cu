/* Kernels for attention. attention_abi.h has the equations and the tensors. The backward kernels
 * have deltas[batch, queries, heads] as their last.
 *
 * A work group owns one tile of the rows that it writes, and passes the tiles of the other side
 * over it in order. So the gradients of queries and of keys are two launches, which both compute
 * the scores. Features pass through local memory a tile at a time, so a head may have any width. */
#include "engine/backend/kernels/attention.h"

/* The odd stride puts a column's elements in different banks. */
#define SCORE_STRIDE (ATTENTION_TILE + 1)
enum {
    SCORE_FLOATS = ATTENTION_TILE * SCORE_STRIDE
};
#define TILE_BANDS (GROUP_THREADS / ATTENTION_TILE)
#define SCORES_PER_THREAD (ATTENTION_TILE / TILE_BANDS)

/* Every thread visits the elements [i, j] of a tile that it owns. */
// NOLINTBEGIN(bugprone-macro-parentheses): these declare the names
#define FOR_EACH_IN_TILE(i, j)                                                                     \
    FOR_EACH_THREAD(thread)                                                                        \
    ROLLED for (int i = thread / ATTENTION_TILE, j = thread % ATTENTION_TILE; i < ATTENTION_TILE;  \
                i += TILE_BANDS)
// NOLINTEND(bugprone-macro-parentheses)

struct attention_inputs {
    GLOBAL float *query, *key, *value, *bias;
    GLOBAL uint32_t *step;
    GLOBAL float *query_mask, *key_mask, *mask, *statistics, *dout, *deltas;
};

#define ATTENTION_INPUTS                                                                           \
    {TENSOR(float, 4),    TENSOR(float, 5),  TENSOR(float, 6),  TENSOR(float, 7),                  \
     TENSOR(uint32_t, 8), TENSOR(float, 9),  TENSOR(float, 10), TENSOR(float, 11),                 \
     TENSOR(float, 13),   TENSOR(float, 14), TENSOR(float, 15)}

/* One head's rows from some position on. There are none if the tensor is absent. */
struct head_rows {
    GLOBAL float *data, *mask;
    int64_t count, width, stride;
};

INLINE struct head_rows query_rows(const struct attention_params *p,
                                   const struct attention_inputs *in, GLOBAL float *x,
                                   int64_t width, struct score_place at)
{
    struct head_rows rows = {x, in->query_mask, x ? p->queries - at.query : 0, width,
                             p->heads * width};
    if (x)
        rows.data += query_row(p, at) * width;
    if (rows.mask)
        rows.mask += at.sample * p->queries + at.query;
    return rows;
}

INLINE struct head_rows key_rows(const struct attention_params *p,
                                 const struct attention_inputs *in, GLOBAL float *x, int64_t width,
                                 struct score_place at)
{
    struct head_rows rows = {x, in->key_mask, x ? p->keys - at.key : 0, width,
                             p->key_heads * width};
    if (x)
        rows.data += key_row(p, at) * width;
    if (rows.mask)
        rows.mask += at.sample * p->keys + at.key;
    return rows;
}

INLINE float row_element(struct head_rows x, int row, int64_t feature)
{
    return row < x.count && feature < x.width && (!x.mask || x.mask[row] != 0.0f)
               ? x.data[row * x.stride + feature]
               : 0.0f;
}

INLINE void clear_rows(struct head_rows x)
{
    FOR_EACH_IN_TILE(i, j)
    for (int64_t feature = j; i < x.count && feature < x.width; feature += ATTENTION_TILE)
        x.data[i * x.stride + feature] = 0.0f;
}

/* out[i, j] = a[i] . b[j]. `staged` has room for two tiles. */
INLINE void multiply_rows(IN_LOCAL float *out, IN_LOCAL float *staged, struct head_rows a,
                          struct head_rows b)
{
    ROLLED for (int64_t first = 0; first < a.width; first += ATTENTION_TILE)
    {
        FOR_EACH_IN_TILE(i, j)
        {
            staged[i * SCORE_STRIDE + j] = row_element(a, i, first + j);
            staged[SCORE_FLOATS + i * SCORE_STRIDE + j] = row_element(b, i, first + j);
        }
        BARRIER();
        FOR_EACH_THREAD(thread) {
            int i = thread / ATTENTION_TILE, j = thread % ATTENTION_TILE;
            float sums[SCORES_PER_THREAD] = {0};
            for (int d = 0; d < ATTENTION_TILE && first + d < a.width; d++)
                for (int k = 0; k < SCORES_PER_THREAD; k++)
                    sums[k] += staged[(i + k * TILE_BANDS) * SCORE_STRIDE + d] *
                               staged[SCORE_FLOATS + j * SCORE_STRIDE + d];
            for (int k = 0; k < SCORES_PER_THREAD; k++) {
                int at = (i + k * TILE_BANDS) * SCORE_STRIDE + j;
                out[at] = first ? out[at] + sums[k] : sums[k];
            }
        }
        BARRIER();
    }
}

/* out[i] = decays[i] out[i] + the sum over j of weights[i, j] x[j]. The decays are the weights'
 * spare column. */
INLINE void add_weighted_rows(struct head_rows out, IN_LOCAL float *weights, IN_LOCAL float *staged,
                              struct head_rows x)
{
    ROLLED for (int64_t first = 0; first < x.width; first += ATTENTION_TILE)
    {
        FOR_EACH_IN_TILE(i, j)
        staged[i * SCORE_STRIDE + j] = row_element(x, i, first + j);
        BARRIER();
        FOR_EACH_THREAD(thread) {
            int band = thread / ATTENTION_TILE, d = thread % ATTENTION_TILE;
            float sums[SCORES_PER_THREAD] = {0};
            for (int j = 0; j < ATTENTION_TILE && first + d < x.width; j++)
                for (int k = 0; k < SCORES_PER_THREAD; k++)
                    sums[k] += weights[(band + k * TILE_BANDS) * SCORE_STRIDE + j] *
                               staged[j * SCORE_STRIDE + d];
            for (int k = 0, i = band; k < SCORES_PER_THREAD; k++, i += TILE_BANDS) {
                int64_t at = i * out.stride + first + d;
                if (i < out.count && first + d < x.width)
                    out.data[at] =
                        out.data[at] * weights[i * SCORE_STRIDE + ATTENTION_TILE] + sums[k];
            }
        }
        BARRIER();
    }
}

INLINE struct score_place place_in_tile(struct score_place corner, int query, int key)
{
    corner.query += query;
    corner.key += key;
    return corner;
}

INLINE int is_seen(const struct attention_params *p, const struct attention_inputs *in,
                   struct score_place at)
{
    return at.query < p->queries && at.key < p->keys && at.query - at.key <= p->behind &&
           at.key - at.query <= p->ahead &&
           (!in->query_mask || in->query_mask[at.sample * p->queries + at.query] != 0.0f) &&
           (!in->key_mask || in->key_mask[at.sample * p->keys + at.key] != 0.0f) &&
           (!in->mask || in->mask[score_offset(p->mask, at)] != 0.0f);
}

INLINE float score_of(const struct attention_params *p, const struct attention_inputs *in,
                      struct score_place at, float product)
{
    return product * p->scale + (in->bias ? in->bias[score_offset(p->bias, at)] : 0.0f);
}

INLINE float kept_factor(const struct attention_params *p, const struct attention_inputs *in,
                         struct score_place at)
{
    if (!in->step)
        return 1.0f;
    struct weight_draws own = weight_draws(p, at);
    struct random_params keys = {RANDOM_MASK, p->rate, p->seed, p->stream, own.draw, 0};
    struct random_words w = random_block(keys, *in->step, own.block);
    return masked_value(
        p->rate, own.word & 2 ? (own.word & 1 ? w.d : w.c) : (own.word & 1 ? w.b : w.a), 1.0f);
}

/* The corner of a group's tile, if `heads` heads each have `length` rows. */
INLINE struct score_place own_tile(int64_t group, int64_t heads, int64_t length)
{
    int64_t tiles = (length + ATTENTION_TILE - 1) / ATTENTION_TILE;
    struct score_place at = {group / tiles / heads, group / tiles % heads,
                             group % tiles * ATTENTION_TILE, 0};
    return at;
}

/* The positions of the other side that a tile from `first` on can meet. */
INLINE struct positions reach_of_tile(int64_t first, int32_t before, int32_t after, int32_t length)
{
    struct positions all = {0, length};
    return positions_within(all, first - before, first + ATTENTION_TILE + after);
}

/* Turns a tile of products into weights that are not yet divided by their totals. */
INLINE void weigh_tile(const struct attention_params *p, const struct attention_inputs *in,
                       struct score_place at, IN_LOCAL float *weights, IN_LOCAL float *undropped,
                       IN_LOCAL float *largest, IN_LOCAL float *totals)
{
    FOR_EACH_IN_TILE(t, s)
    {
        struct score_place own = place_in_tile(at, t, s);
        IN_LOCAL float *score = weights + (t * SCORE_STRIDE + s);
        *score = is_seen(p, in, own) ? score_of(p, in, own, *score) : -INFINITY;
    }
    BARRIER();
    FOR_EACH_THREAD(t) {
        if (t < ATTENTION_TILE) {
            float most = largest[t];
            for (int s = 0; s < ATTENTION_TILE; s++)
                most = fmaxf(most, weights[t * SCORE_STRIDE + s]);
            weights[t * SCORE_STRIDE + ATTENTION_TILE] = expf(largest[t] - most);
            largest[t] = most;
        }
    }
    BARRIER();
    FOR_EACH_IN_TILE(t, s)
    {
        float weight = expf(weights[t * SCORE_STRIDE + s] - largest[t]);
        undropped[t * SCORE_STRIDE + s] = weight;
        weights[t * SCORE_STRIDE + s] =
            weight == 0.0f ? 0.0f : weight * kept_factor(p, in, place_in_tile(at, t, s));
    }
    BARRIER();
    FOR_EACH_THREAD(t) {
        if (t < ATTENTION_TILE) {
            float total = 0.0f;
            for (int s = 0; s < ATTENTION_TILE; s++)
                total += undropped[t * SCORE_STRIDE + s];
            totals[t] = totals[t] * weights[t * SCORE_STRIDE + ATTENTION_TILE] + total;
        }
    }
}

FEW_REGISTERS_KERNEL(attention)
{
    struct attention_params p = args.params.attention;
    struct attention_inputs in = ATTENTION_INPUTS;
    GLOBAL float *statistics = TENSOR(float, 1);
    LOCAL float weights[SCORE_FLOATS], staged[2 * SCORE_FLOATS];
    LOCAL float largest[ATTENTION_TILE], totals[ATTENTION_TILE];
    FOR_EACH_GROUP(group, (int64_t)p.batch * p.heads * ((p.queries - 1) / ATTENTION_TILE + 1)) {
        struct score_place at = own_tile(group, p.heads, p.queries);
        struct head_rows out = query_rows(&p, &in, TENSOR(float, 0), p.value_width, at);
        struct positions keys = reach_of_tile(at.query, p.behind, p.ahead, p.keys);
        clear_rows(out);
        FOR_EACH_THREAD(t)
            if (t < ATTENTION_TILE)
                largest[t] = NO_LARGEST_SCORE, totals[t] = 0.0f;
        BARRIER();
        ROLLED for (at.key = keys.first; at.key < keys.end; at.key += ATTENTION_TILE)
        {
            multiply_rows(weights, staged, query_rows(&p, &in, in.query, p.width, at),
                          key_rows(&p, &in, in.key, p.width, at));
            weigh_tile(&p, &in, at, weights, staged + SCORE_FLOATS, largest, totals);
            add_weighted_rows(out, weights, staged, key_rows(&p, &in, in.value, p.value_width, at));
        }
        FOR_EACH_IN_TILE(t, j)
        {
            float inverse = totals[t] == 0.0f ? 0.0f : 1.0f / totals[t];
            for (int64_t d = j; t < out.count && d < out.width; d += ATTENTION_TILE)
                out.data[t * out.stride + d] =
                    inverse == 0.0f ? 0.0f : out.data[t * out.stride + d] * inverse;
            if (statistics && j < 2 && t < out.count)
                statistics[largest_offset(&p, at) + t + (j ? p.queries : 0)] =
                    j ? inverse : largest[t];
        }
        BARRIER();
    }
}

INLINE float dot_rows(const GLOBAL float *a, const GLOBAL float *b, int32_t width)
{
    float sum = 0.0f;
    for (int32_t d = 0; d < width; d++)
        sum += a[d] * b[d];
    return sum;
}

KERNEL(attention_deltas)
{
    int32_t width = args.params.attention.value_width;
    GLOBAL float *out = TENSOR(float, 12), *dout = TENSOR(float, 14), *deltas = TENSOR(float, 15);
    FOR_EACH_ITEM(row, args.count)
        deltas[row] = dot_rows(out + row * width, dout + row * width, width);
}

struct score_gradient {
    float weight, dscore; /* the weight is the one after dropout */
};

/* From query . key and dout . value, for a score that is seen. */
INLINE struct score_gradient score_gradient(const struct attention_params *p,
                                            const struct attention_inputs *in,
                                            struct score_place at, float product, float dweight)
{
    GLOBAL float *largest = in->statistics + largest_offset(p, at);
    float weight = expf(score_of(p, in, at, product) - *largest) * largest[p->queries];
    float kept = kept_factor(p, in, at);
    struct score_gradient found = {weight * kept,
                                   weight * (dweight * kept - in->deltas[query_row(p, at)])};
    return found;
}

/* Adds one tile's terms to `own` and `dvalues`. Its rows are keys if `to_keys`, or else queries. */
INLINE void add_tile_gradients(const struct attention_params *p, const struct attention_inputs *in,
                               struct score_place at, struct head_rows own,
                               struct head_rows dvalues, IN_LOCAL float *tiles)
{
    int to_keys = p->pass == ATTENTION_BACKWARD_TO_KEYS;
    IN_LOCAL float *weights = tiles, *dscores = tiles + SCORE_FLOATS;
    IN_LOCAL float *staged = dscores + SCORE_FLOATS;
    struct head_rows queries = query_rows(p, in, in->query, p->width, at);
    struct head_rows douts = query_rows(p, in, in->dout, p->value_width, at);
    struct head_rows keys = key_rows(p, in, in->key, p->width, at);
    struct head_rows values = key_rows(p, in, in->value, p->value_width, at);
    multiply_rows(weights, staged, to_keys ? keys : queries, to_keys ? queries : keys);
    multiply_rows(dscores, staged, to_keys ? values : douts, to_keys ? douts : values);
    FOR_EACH_IN_TILE(i, j)
    {
        struct score_place place = place_in_tile(at, to_keys ? j : i, to_keys ? i : j);
        struct score_gradient found = {0.0f, 0.0f};
        int element = i * SCORE_STRIDE + j;
        if (is_seen(p, in, place))
            found = score_gradient(p, in, place, weights[element], dscores[element]);
        weights[element] = found.weight;
        dscores[element] = found.dscore * p->scale;
        if (j == 0)
            weights[element + ATTENTION_TILE] = dscores[element + ATTENTION_TILE] = 1.0f;
    }
    ROLLED for (int part = 0; part <= to_keys; part++)
        add_weighted_rows(part ? dvalues : own, part ? weights : dscores, staged,
                          part ? douts : (to_keys ? queries : keys));
}

FEW_REGISTERS_KERNEL(attention_gradient)
{
    struct attention_params p = args.params.attention;
    struct attention_inputs in = ATTENTION_INPUTS;
    LOCAL float tiles[4 * SCORE_FLOATS];
    int to_keys = p.pass == ATTENTION_BACKWARD_TO_KEYS;
    int64_t heads = to_keys ? p.key_heads : p.heads, length = to_keys ? p.keys : p.queries;
    FOR_EACH_GROUP(group, p.batch * heads * ((length - 1) / ATTENTION_TILE + 1)) {
        struct score_place at = own_tile(group, heads, length);
        int64_t sharing = p.heads / heads, first_head = at.head * sharing;
        at.head = first_head;
        at.key = to_keys ? at.query : 0;
        struct head_rows own = to_keys ? key_rows(&p, &in, TENSOR(float, 1), p.width, at)
                                       : query_rows(&p, &in, TENSOR(float, 0), p.width, at);
        struct head_rows dvalues =
            key_rows(&p, &in, to_keys ? TENSOR(float, 2) : (GLOBAL float *)0, p.value_width, at);
        struct positions others = to_keys ? reach_of_tile(at.key, p.ahead, p.behind, p.queries)
                                          : reach_of_tile(at.query, p.behind, p.ahead, p.keys);
        int64_t count = (others.end - others.first + ATTENTION_TILE - 1) / ATTENTION_TILE;
        clear_rows(own);
        clear_rows(dvalues);
        BARRIER();
        ROLLED for (int64_t tile = 0; tile < sharing * count; tile++)
        {
            int64_t other = others.first + tile % count * ATTENTION_TILE;
            struct score_place corner = {at.sample, first_head + tile / count,
                                         to_keys ? other : at.query, to_keys ? at.key : other};
            add_tile_gradients(&p, &in, corner, own, dvalues, tiles);
        }
    }
}

/* A thread owns an element of the bias, and visits every score that it is added to. */
KERNEL(attention_bias_gradient)
{
    struct attention_params p = args.params.attention;
    struct attention_inputs in = ATTENTION_INPUTS;
    int64_t samples = p.bias.sample ? 1 : p.batch, heads = p.bias.head ? 1 : p.heads;
    int64_t queries = p.bias.query ? 1 : p.queries;
    FOR_EACH_ITEM(element, args.count) {
        float sum = 0.0f;
        ROLLED for (int64_t i = 0; i < samples * heads * queries; i++)
        {
            struct score_place at = {
                p.bias.sample ? element / p.bias.sample : i / queries / heads,
                p.bias.head ? element / p.bias.head % p.heads : i / queries % heads,
                p.bias.query ? element / p.bias.query % p.queries : i % queries, element % p.keys};
            int64_t query = query_row(&p, at), key = key_row(&p, at);
            if (is_seen(&p, &in, at))
                sum += score_gradient(
                           &p, &in, at,
                           dot_rows(in.query + query * p.width, in.key + key * p.width, p.width),
                           dot_rows(in.dout + query * p.value_width, in.value + key * p.value_width,
                                    p.value_width))
                           .dscore;
        }
        TENSOR(float, 3)[element] = sum;
    }
}
