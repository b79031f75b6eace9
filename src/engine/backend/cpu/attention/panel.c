#include "engine/backend/cpu/attention/panel.h"

size_t lay_out_panel(struct panel *panel, float *scratch)
{
    const struct attention_params *p = panel->p;
    const ptrdiff_t width = p->width, value_width = p->value_width, keys = p->keys;
    const ptrdiff_t widest = GREATER(width, value_width), backward = p->pass != ATTENTION_FORWARD;
    const struct {
        float **start;
        ptrdiff_t floats;
    } parts[] = {
        {&panel->rows, widest * PANEL_WIDTH},
        {&panel->query_lanes, width * PANEL_WIDTH},
        {&panel->sums, widest * PANEL_WIDTH},
        {&panel->scores, KEY_BLOCK * PANEL_WIDTH},
        {&panel->kept, (KEY_BLOCK + 4) * PANEL_WIDTH},
        {&panel->dscores, backward * KEY_BLOCK * PANEL_WIDTH},
        {&panel->dout_lanes, backward * value_width * PANEL_WIDTH},
        {&panel->packed_queries, backward * (ptrdiff_t)packed_floats(PANEL_WIDTH, width)},
        {&panel->packed_douts, backward * (ptrdiff_t)packed_floats(PANEL_WIDTH, value_width)},
        {&panel->key_rows, keys * width},
        {&panel->value_rows, keys * value_width},
        {&panel->dkeys, backward * keys * width},
        {&panel->dvalues, backward * keys * value_width},
    };
    size_t floats = 0;
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        *parts[i].start = scratch ? scratch + floats : NULL;
        floats += (size_t)ROUND_UP(parts[i].floats, CACHE_LINE_FLOATS);
    }
    return floats;
}

ALWAYS_INLINE void scale_lanes(float *to, const float *from, float scale, ptrdiff_t at,
                               ptrdiff_t count)
{
    store(to + at, load(from + at, count) * scale, count);
}

/* One head's rows lie far apart, and would compete for a few lines of the cache. */
static void gather_rows(float *to, struct matrix x, ptrdiff_t rows, ptrdiff_t width,
                        const float *mask, float scale)
{
    for (ptrdiff_t i = 0; i < rows; i++, to += width) {
        if (mask && mask[i] == 0)
            memset(to, 0, (size_t)width * sizeof *to);
        else
            ALONG_ROW(width, scale_lanes, to, x.data + i * x.row_stride, scale);
    }
}

static const float *key_mask_of(const struct panel *panel)
{
    const float *mask = panel->operands[ATTENTION_KEY_MASK];
    return mask ? mask + panel->at.sample * panel->p->keys : NULL;
}

static const float *query_mask_of(const struct panel *panel)
{
    const float *mask = panel->operands[ATTENTION_QUERY_MASK];
    return mask ? mask + panel->at.sample * panel->p->queries + panel->at.query : NULL;
}

void load_keys(struct panel *panel)
{
    const struct attention_params *p = panel->p;
    const float *mask = key_mask_of(panel);
    panel->valid = (struct positions){0, p->keys};
    while (mask && panel->valid.end > 0 && mask[panel->valid.end - 1] == 0)
        panel->valid.end--;
    while (mask && panel->valid.first < panel->valid.end && mask[panel->valid.first] == 0)
        panel->valid.first++;
    panel->at.key = 0;
    for (int input = ATTENTION_KEY; input <= ATTENTION_VALUE; input++) {
        ptrdiff_t width = input == ATTENTION_KEY ? p->width : p->value_width;
        struct matrix x = {panel->operands[input] + key_row(p, panel->at) * width,
                           p->key_heads * width, 1};
        gather_rows(input == ATTENTION_KEY ? panel->key_rows : panel->value_rows, x,
                    panel->valid.end, width, mask, 1);
    }
}

void load_query_rows(const struct panel *panel, float *lanes, const float *x, ptrdiff_t width,
                     float scale)
{
    struct matrix rows = {x + query_row(panel->p, panel->at) * width, panel->p->heads * width, 1};
    gather_rows(panel->rows, rows, panel->queries, width, query_mask_of(panel), scale);
    pack_panels(lanes, (struct matrix){panel->rows, 1, width}, width, panel->queries);
}

void load_queries(struct panel *panel)
{
    const struct attention_params *p = panel->p;
    const float *mask = query_mask_of(panel);
    panel->queries = LESSER(PANEL_WIDTH, p->queries - panel->at.query);
    bool any = !mask;
    for (ptrdiff_t i = 0; i < panel->queries && !any; i++)
        any = mask[i] != 0;
    panel->seen = positions_within(panel->valid, panel->at.query - p->behind,
                                   any ? panel->at.query + panel->queries + p->ahead : 0);
    load_query_rows(panel, panel->query_lanes, panel->operands[ATTENTION_QUERY], p->width,
                    p->scale);
}

void store_query_rows(const struct panel *panel, float *x, ptrdiff_t width, const float *factors)
{
    x += query_row(panel->p, panel->at) * width;
    for (ptrdiff_t first = 0; first < width; first += PANEL_WIDTH) {
        float rows[PANEL_WIDTH * PANEL_WIDTH];
        ptrdiff_t count = LESSER(PANEL_WIDTH, width - first);
        pack_panels(rows, (struct matrix){panel->sums + first * PANEL_WIDTH, 1, PANEL_WIDTH},
                    panel->queries, count);
        for (ptrdiff_t i = 0; i < panel->queries; i++) {
            float *to = x + i * panel->p->heads * width + first;
            if (factors[i] == 0)
                memset(to, 0, (size_t)count * sizeof *to);
            else
                ALONG_ROW(count, scale_lanes, to, rows + i * PANEL_WIDTH, factors[i]);
        }
    }
}

/* The block's part of a bias or a mask. It borrows `kept`, which is drawn later. */
static const float *gather_like_scores(const struct panel *panel, const float *x,
                                       struct score_strides strides)
{
    x += score_offset(strides, panel->at);
    if (strides.key == 0 && strides.query == 0)
        for (ptrdiff_t i = 0; i < panel->keys * PANEL_WIDTH; i++)
            panel->kept[i] = *x;
    else
        pack_panels(panel->kept, (struct matrix){x, strides.key, strides.query}, panel->keys,
                    panel->queries);
    return panel->kept;
}

static void mask_beyond_band(const struct panel *panel)
{
    const int32_t behind = panel->p->behind, ahead = panel->p->ahead;
    int32_t lag = (int32_t)(panel->at.query - panel->at.key);
    if (lag + panel->queries - 1 <= behind && lag - (panel->keys - 1) >= -ahead)
        return;
    for (ptrdiff_t s = 0; s < panel->keys; s++, lag--) {
        float *scores = panel->scores + s * PANEL_WIDTH;
        for (int32_t t = 0; t < PANEL_WIDTH; t++)
            scores[t] = (lag + t > behind) | (lag + t < -ahead) ? -INFINITY : scores[t];
    }
}

void compute_scores(const struct panel *panel)
{
    const struct attention_params *p = panel->p;
    const float *bias = panel->operands[ATTENTION_BIAS], *mask = panel->operands[ATTENTION_MASK];
    const ptrdiff_t count = panel->keys * PANEL_WIDTH;
    float *scores = panel->scores;
    multiply_keys(panel, scores, panel->key_rows, p->width, panel->query_lanes);
    if (bias) {
        bias = gather_like_scores(panel, bias, p->bias);
        for (ptrdiff_t i = 0; i < count; i++)
            scores[i] += bias[i];
    }
    if (mask) {
        mask = gather_like_scores(panel, mask, p->mask);
        for (ptrdiff_t i = 0; i < count; i++)
            scores[i] = mask[i] == 0 ? -INFINITY : scores[i];
    }
    mask_beyond_band(panel);
    const float *key_mask = key_mask_of(panel), *query_mask = query_mask_of(panel);
    for (ptrdiff_t s = 0; key_mask && s < panel->keys; s++)
        if (key_mask[panel->at.key + s] == 0)
            for (ptrdiff_t t = 0; t < PANEL_WIDTH; t++)
                scores[s * PANEL_WIDTH + t] = -INFINITY;
    for (ptrdiff_t t = 0; query_mask && t < panel->queries; t++)
        if (query_mask[t] == 0)
            for (ptrdiff_t s = 0; s < panel->keys; s++)
                scores[s * PANEL_WIDTH + t] = -INFINITY;
}

/* Each lane draws whole blocks of four words. A lane whose first key is not the first of a block
 * then moves its factors up. */
void draw_kept(const struct panel *panel)
{
    const struct attention_params *p = panel->p;
    const uint32_t step = *(const raw_word *)panel->operands[ATTENTION_STEP];
    uint32_t blocks[PANEL_WIDTH], skipped[PANEL_WIDTH], draws[PANEL_WIDTH], most_skipped = 0;
    struct score_place at = panel->at;
    for (ptrdiff_t t = 0; t < PANEL_WIDTH; t++, at.query++) {
        struct weight_draws first = weight_draws(p, at);
        blocks[t] = first.block, skipped[t] = first.word, draws[t] = first.draw;
        most_skipped = GREATER(most_skipped, first.word);
    }
    const struct random_params keys = {RANDOM_MASK, p->rate, p->seed, p->stream, 0, 0};
    for (ptrdiff_t s = 0; s < panel->keys + most_skipped; s += 4) {
        float *restrict kept = panel->kept + s * PANEL_WIDTH;
        for (ptrdiff_t t = 0; t < PANEL_WIDTH; t++) {
            struct random_params own = keys;
            own.draw = draws[t];
            struct random_words words = random_block(own, step, blocks[t] + (uint32_t)s / 4);
            kept[t] = masked_value(keys.rate, words.a, 1);
            kept[t + PANEL_WIDTH] = masked_value(keys.rate, words.b, 1);
            kept[t + 2 * PANEL_WIDTH] = masked_value(keys.rate, words.c, 1);
            kept[t + 3 * PANEL_WIDTH] = masked_value(keys.rate, words.d, 1);
        }
    }
    for (ptrdiff_t half = 0; most_skipped && half < PANEL_WIDTH; half += LANES) {
        vector_bits distance;
        memcpy(&distance, skipped + half, sizeof distance);
        for (float *kept = panel->kept + half; kept < panel->kept + panel->keys * PANEL_WIDTH;
             kept += PANEL_WIDTH) {
            vector own = load(kept, LANES);
            for (int32_t k = 1; k <= (int32_t)most_skipped; k++)
                own = choose(distance == k, load(kept + k * PANEL_WIDTH, LANES), own);
            store(kept, own, LANES);
        }
    }
}
