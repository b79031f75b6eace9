/* Depthwise convolutions and pools, in which channels do not mix. A vector holds neighbouring
 * channels, and runs along a stretch of windows. */
#include "engine/backend/cpu/convolution/passes.h"

/* So many channels of a block are taken through all the taps at once, and stay in the cache. */
#define BAND ((ptrdiff_t)64)

/* What a block's work on one band needs beside the operands. */
struct band {
    float shares[BLOCK_WINDOWS];        /* averages: 1 / the number of each window's taps */
    float largest[BLOCK_WINDOWS][BAND]; /* while finding maxima */
};

/* One tap of one stretch. The offsets are those of the band's first channel. */
struct run {
    float *const *operands;
    float *sums;
    struct band *band;
    ptrdiff_t row, rows, x, y, weight;
    ptrdiff_t x_step, y_step;
    int32_t position, stride; /* within the sample */
};

enum rule {
    WEIGH,
    WEIGH_BACK,
    CORRELATE,
    COMPARE,
    AVERAGE,
    AVERAGE_BACK,
    ROUTE_BACK,
};

ALWAYS_INLINE void add_lanes(float *to, vector term, ptrdiff_t count)
{
    store(to, load(to, count) + term, count);
}

/* The first of equals wins, and so does the first NaN. A position below 0 means none so far. */
ALWAYS_INLINE void compare_lanes(float *largest, float *maxima, vector x, int32_t position,
                                 ptrdiff_t count)
{
    vector best = load(largest, LANES), where = load(maxima, count);
    // NOLINTNEXTLINE(misc-redundant-expression): it finds the lanes that are not NaN
    vector_bits wins = (~(x <= best) & (best == best)) | ((vector_bits)where < 0);
    store(largest, choose(wins, x, best), LANES);
    store(maxima, choose(wins, (vector)((vector_bits){0} + position), where), count);
}

ALWAYS_INLINE void apply_rule(enum rule rule, struct run r, ptrdiff_t at, ptrdiff_t count)
{
    float *out = r.operands[0];
    const float *first = r.operands[1], *second = r.operands[2];
    vector weight = {0}, sum = {0};
    if (rule == WEIGH || rule == WEIGH_BACK)
        weight = load(second + r.weight + at, count);
    for (ptrdiff_t i = 0, x = r.x + at, y = r.y + at; i < r.rows;
         i++, x += r.x_step, y += r.y_step) {
        int32_t position = r.position + (int32_t)i * r.stride;
        if (rule == WEIGH)
            add_lanes(out + y, load(first + x, count) * weight, count);
        else if (rule == WEIGH_BACK)
            add_lanes(out + x, load(first + y, count) * weight, count);
        else if (rule == CORRELATE)
            sum += load(first + x, count) * load(second + y, count);
        else if (rule == COMPARE)
            compare_lanes(r.band->largest[r.row + i] + at, out + y, load(first + x, count),
                          position, count);
        else if (rule == AVERAGE)
            add_lanes(out + y, load(first + x, count) * r.band->shares[r.row + i], count);
        else if (rule == AVERAGE_BACK)
            add_lanes(out + x, load(first + y, count) * r.band->shares[r.row + i], count);
        else
            add_lanes(out + x,
                      choose((vector_bits)load(second + y, count) == position,
                             load(first + y, count), (vector){0}),
                      count);
    }
    if (rule == CORRELATE)
        add_lanes(r.sums + r.weight + at, sum, count);
}

ALWAYS_INLINE void apply_to_band(enum rule rule, const struct window_block *block,
                                 struct band *band, ptrdiff_t channel)
{
    const struct convolution_params *p = block->p;
    ptrdiff_t channels = p->channels, width = LESSER(BAND, channels - channel);
    int32_t positions = count_positions(p), stride = p->axes[2].stride;
    struct stretch stretches[BLOCK_WINDOWS];
    for (ptrdiff_t tap = 0; tap < count_taps(p); tap++) {
        if (rule == CORRELATE && block->starts_sums)
            fill_rows(block->sums + tap * channels + channel, NULL, 1, width);
        int count = find_stretches(block, tap, stretches);
        for (const struct stretch *s = stretches; s < stretches + count; s++) {
            struct run run = {block->task->operands,
                              block->sums,
                              band,
                              .row = s->row,
                              .rows = s->count,
                              .x = s->position * channels + channel,
                              .y = (block->first + s->row) * channels + channel,
                              .weight = tap * channels + channel,
                              .x_step = stride * channels,
                              .y_step = channels,
                              .position = (int32_t)s->position % positions,
                              .stride = stride};
            ALONG_ROW(width, apply_rule, rule, run);
        }
    }
}

static void find_shares(const struct window_block *block, float *shares)
{
    for (const struct window_line *line = block->lines; line < block->lines + block->line_count;
         line++) {
        for (int32_t i = 0; i < line->count; i++) {
            int32_t taps = 1;
            for (int axis = 0; axis < SPATIAL_AXES; axis++) {
                struct index_range inside =
                    taps_inside(block->p->axes[axis], line->at[axis] + (axis == 2 ? i : 0));
                taps *= inside.end - inside.first;
            }
            shares[line->row + i] = 1.0f / (float)taps;
        }
    }
}

ALWAYS_INLINE void apply_to_block(enum rule rule, const struct window_block *block)
{
    struct band band;
    float *const *operands = block->task->operands;
    ptrdiff_t channels = block->p->channels;
    if (rule == AVERAGE || rule == AVERAGE_BACK)
        find_shares(block, band.shares);
    if (rule == WEIGH || rule == AVERAGE)
        fill_rows(operands[0] + block->first * channels, operands[3], block->rows, channels);
    if (rule == COMPARE) {
        fill_words((raw_word *)operands[0] + block->first * channels, UINT32_MAX,
                   block->rows * channels);
        memset(band.largest, 0, sizeof band.largest);
    }
    for (ptrdiff_t channel = 0; channel < channels; channel += BAND)
        apply_to_band(rule, block, &band, channel);
}

#define BLOCK_WORK(name, rule)                                                                     \
    static void name(const struct window_block *block)                                             \
    {                                                                                              \
        apply_to_block(rule, block);                                                               \
    }

BLOCK_WORK(weigh, WEIGH)
BLOCK_WORK(weigh_back, WEIGH_BACK)
BLOCK_WORK(compare, COMPARE)
BLOCK_WORK(average, AVERAGE)
BLOCK_WORK(average_back, AVERAGE_BACK)
BLOCK_WORK(route_back, ROUTE_BACK)

static void correlate(const struct window_block *block)
{
    apply_to_band(CORRELATE, block, NULL, block->part * BAND);
}

static void take_maxima(const struct window_block *block)
{
    float *const *operands = block->task->operands;
    ptrdiff_t channels = block->p->channels;
    for (const struct window_line *line = block->lines; line < block->lines + block->line_count;
         line++) {
        const float *x = operands[1] + line->sample * channels * count_positions(block->p);
        ptrdiff_t at = (block->first + line->row) * channels;
        const raw_word *maxima = (const raw_word *)operands[2] + at;
        float *y = operands[0] + at;
        for (int32_t i = 0; i < line->count; i++, y += channels, maxima += channels)
            for (ptrdiff_t c = 0; c < channels; c++)
                y[c] = x[maxima[c] * channels + c];
    }
}

void run_per_channel(const struct task *task)
{
    const struct convolution_params *p = &task->params->convolution;
    bool has_maxima = task->operands[2] != NULL;
    switch ((enum convolution_pass)p->pass) {
    case PASS_CONVOLVE:
        gather_blocks(task, weigh);
        break;
    case PASS_TRANSPOSED:
        scatter_blocks(task, weigh_back);
        break;
    case PASS_KERNEL_GRADIENT:
        sum_blocks(task, DIVIDE_UP(p->channels, BAND), correlate);
        break;
    case PASS_FIND_MAXIMA:
        gather_blocks(task, compare);
        break;
    case PASS_POOL:
        gather_blocks(task, has_maxima ? take_maxima : average);
        break;
    case PASS_UNPOOL:
        scatter_blocks(task, has_maxima ? route_back : average_back);
        break;
    }
}
