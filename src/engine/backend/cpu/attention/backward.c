/* Attention's backward pass. One thread adds up a head's gradients of keys and values, panel by
 * panel, so their order is fixed. */
#include "engine/backend/cpu/attention/panel.h"

/* The lanes beyond the last query have zeros. */
struct query_numbers {
    float largest[PANEL_WIDTH], inverses[PANEL_WIDTH], deltas[PANEL_WIDTH];
};

ALWAYS_INLINE void add_products(vector *sum, const float *a, const float *b, ptrdiff_t at,
                                ptrdiff_t count)
{
    *sum += load(a + at, count) * load(b + at, count);
}

static void load_panel(struct panel *panel, struct query_numbers *numbers)
{
    const struct attention_params *p = panel->p;
    const ptrdiff_t width = p->value_width;
    load_queries(panel);
    pack_panels(panel->packed_queries, (struct matrix){panel->rows, p->width, 1}, panel->queries,
                p->width);
    load_query_rows(panel, panel->dout_lanes, panel->operands[ATTENTION_DOUT], width, 1);
    pack_panels(panel->packed_douts, (struct matrix){panel->rows, width, 1}, panel->queries, width);
    const float *saved = panel->operands[ATTENTION_SAVED_STATISTICS] + largest_offset(p, panel->at);
    const float *out = panel->operands[ATTENTION_SAVED_OUT] + query_row(p, panel->at) * width;
    *numbers = (struct query_numbers){0};
    for (ptrdiff_t t = 0; t < panel->queries; t++) {
        vector delta = {0};
        ALONG_ROW(width, add_products, &delta, panel->rows + t * width, out + t * p->heads * width);
        numbers->largest[t] = saved[t];
        numbers->inverses[t] = saved[p->queries + t];
        numbers->deltas[t] = sum_of_lanes(delta);
    }
}

/* `scores` become the weights that the values had, and `dscores`, which was their gradient, becomes
 * that of the scores. */
ALWAYS_INLINE void differentiate_softmax(const struct panel *panel,
                                         const struct query_numbers *numbers, bool drops)
{
    float *scores = panel->scores, *dscores = panel->dscores;
    const float *kept = panel->kept;
    const ptrdiff_t end = panel->keys * PANEL_WIDTH;
    for (ptrdiff_t half = 0; half < PANEL_WIDTH; half += LANES) {
        const vector largest = load(numbers->largest + half, LANES);
        const vector inverse = load(numbers->inverses + half, LANES);
        const vector delta = load(numbers->deltas + half, LANES);
        for (ptrdiff_t i = half; i < end; i += PANEL_WIDTH) {
            vector weight = exp_to_one(load(scores + i, LANES) - largest) * inverse;
            vector factor = drops ? load(kept + i, LANES) : in_all_lanes(1);
            store(dscores + i, weight * (load(dscores + i, LANES) * factor - delta), LANES);
            store(scores + i, weight * factor, LANES);
        }
    }
}

/* The block of sums[all keys][width] += weights[keys][queries] times packed[queries][width] */
static void add_over_queries(const struct panel *panel, float *sums, ptrdiff_t width,
                             const float *weights, const float *packed)
{
    sums += panel->at.key * width;
    multiply_packed(&(struct product){panel->keys,
                                      width,
                                      panel->queries,
                                      {weights, PANEL_WIDTH, 1},
                                      {.data = packed},
                                      {sums, width, 1},
                                      sums,
                                      .out_stride = width},
                    false, (struct lookahead){0});
}

static void add_to_bias(const struct panel *panel, float *dbias)
{
    dbias += score_offset(panel->p->bias, panel->at);
    for (ptrdiff_t t = 0; t < panel->queries; t++, dbias += panel->p->bias.query)
        for (ptrdiff_t s = 0; s < panel->keys; s++)
            dbias[s] += panel->dscores[s * PANEL_WIDTH + t];
}

static void differentiate_panel(struct panel *panel)
{
    const struct attention_params *p = panel->p;
    float *const *o = panel->operands;
    struct query_numbers numbers;
    load_panel(panel, &numbers);
    memset(panel->sums, 0, (size_t)(p->width * PANEL_WIDTH) * sizeof(float));
    FOR_EACH_BLOCK(panel)
    {
        compute_scores(panel);
        multiply_keys(panel, panel->dscores, panel->value_rows, p->value_width, panel->dout_lanes);
        if (o[ATTENTION_STEP]) {
            draw_kept(panel);
            differentiate_softmax(panel, &numbers, true);
        } else {
            differentiate_softmax(panel, &numbers, false);
        }
        if (o[ATTENTION_DVALUE])
            add_over_queries(panel, panel->dvalues, p->value_width, panel->scores,
                             panel->packed_douts);
        if (o[ATTENTION_DKEY])
            add_over_queries(panel, panel->dkeys, p->width, panel->dscores, panel->packed_queries);
        if (o[ATTENTION_DQUERY])
            add_over_keys(panel, panel->key_rows, p->width, panel->dscores);
        if (o[ATTENTION_DBIAS])
            add_to_bias(panel, o[ATTENTION_DBIAS]);
    }
    float scales[PANEL_WIDTH];
    for (ptrdiff_t t = 0; t < PANEL_WIDTH; t++)
        scales[t] = numbers.inverses[t] == 0 ? 0 : p->scale;
    if (o[ATTENTION_DQUERY])
        store_query_rows(panel, o[ATTENTION_DQUERY], p->width, scales);
}

static void store_key_rows(const struct panel *panel, float *x, const float *sums, ptrdiff_t width)
{
    const struct attention_params *p = panel->p;
    int64_t row = key_row(p, panel->at);
    for (ptrdiff_t s = 0; x && s < p->keys; s++, row += p->key_heads)
        ALONG_ROW(width, copy_lanes, x + row * width, sums + s * width);
}

static void differentiate_key_head(struct panel *panel, int64_t sample, int64_t key_head)
{
    const struct attention_params *p = panel->p;
    const int64_t sharing = p->heads / p->key_heads;
    const struct score_place first = {sample, key_head * sharing, 0, 0};
    panel->at = first;
    load_keys(panel);
    memset(panel->dkeys, 0, (size_t)p->keys * (size_t)p->width * sizeof(float));
    memset(panel->dvalues, 0, (size_t)p->keys * (size_t)p->value_width * sizeof(float));
    for (; panel->at.head < first.head + sharing; panel->at.head++)
        for (panel->at.query = 0; panel->at.query < p->queries; panel->at.query += PANEL_WIDTH)
            differentiate_panel(panel);
    panel->at = first;
    store_key_rows(panel, panel->operands[ATTENTION_DKEY], panel->dkeys, p->width);
    store_key_rows(panel, panel->operands[ATTENTION_DVALUE], panel->dvalues, p->value_width);
}

void attend_backward(struct panel *panel, struct share share)
{
    const struct attention_params *p = panel->p;
    struct gradient_items items = gradient_items(p, panel->operands[ATTENTION_DBIAS] != NULL);
    for (int64_t item = share.first; item < share.end; item++)
        for (int64_t sample = item / items.key_heads; sample < p->batch; sample += items.samples)
            for (int64_t head = item % items.key_heads; head < p->key_heads;
                 head += items.key_heads)
                differentiate_key_head(panel, sample, head);
}
