/* Convolution and pooling. convolution_abi.h has the shapes, and the operands of each pass. */
#include "engine/backend/kernels/abi.h"
#include "engine/backend/kernels/convolution_geometry.h"

/* A window or a position with its sample, or a tap with a channel. */
struct site {
    int32_t at[SPATIAL_AXES], other;
};

INLINE struct site site_among(int32_t index, int32_t planes, int32_t rows, int32_t columns)
{
    struct site site;
    site.at[2] = index % columns;
    site.at[1] = index / columns % rows;
    site.at[0] = index / columns / rows % planes;
    site.other = index / columns / rows / planes;
    return site;
}

INLINE struct site window_site(const struct convolution_params *p, int32_t window)
{
    return site_among(window, p->axes[0].output, p->axes[1].output, p->axes[2].output);
}

INLINE struct site position_site(const struct convolution_params *p, int32_t position)
{
    return site_among(position, p->axes[0].input, p->axes[1].input, p->axes[2].input);
}

INLINE struct site tap_site(const struct convolution_params *p, int32_t index, int32_t channels)
{
    struct site site =
        site_among(index / channels, p->axes[0].size, p->axes[1].size, p->axes[2].size);
    site.other = index % channels;
    return site;
}

INLINE int32_t tap_number(const struct convolution_params *p, struct site tap)
{
    return (tap.at[0] * p->axes[1].size + tap.at[1]) * p->axes[2].size + tap.at[2];
}

/* Counted through the batch; -1 for padding. */
INLINE int32_t position_under(const struct convolution_params *p, struct site window,
                              struct site tap)
{
    int32_t position = window.other;
    for (int i = 0; i < SPATIAL_AXES; i++) {
        struct spatial_axis a = p->axes[i];
        int32_t at = window.at[i] * a.stride + tap.at[i] * a.dilation - a.before;
        if (at < 0 || at >= a.input)
            return -1;
        position = position * a.input + at;
    }
    return position;
}

/* The window that has this tap on this position, counted through the batch; or -1. */
INLINE int32_t window_over(const struct convolution_params *p, struct site position,
                           struct site tap)
{
    int32_t window = position.other;
    for (int i = 0; i < SPATIAL_AXES; i++) {
        struct spatial_axis a = p->axes[i];
        int32_t start = position.at[i] + a.before - tap.at[i] * a.dilation;
        int32_t at = a.stride == 1 ? start : start / a.stride;
        if (start < 0 || at * a.stride != start || at >= a.output)
            return -1;
        window = window * a.output + at;
    }
    return window;
}

/* Each pass is a product for each group, whose left matrix is read from the data as it is needed:
 *
 *                       rows              depth             columns
 *     convolution       windows           taps x channels   filters
 *     transposed        positions         taps x filters    channels
 *     kernel gradient   taps x channels   windows           filters
 *
 * A work group computes one tile of the result, and each thread a patch of that. The group loads a
 * few levels of both matrices into local memory at a time. Rows and levels are turned into sites
 * once, so that loading an element needs no division. */
#define PATCH 4
#define PATCHES (CONVOLUTION_TILE / PATCH)
#define TILE_LEVELS 16

struct convolution_tile {
    struct convolution_product whole;
    int32_t row, column, group, slice, first_level, end_level;
};

struct tile_memory {
    struct site rows[CONVOLUTION_TILE], levels[TILE_LEVELS];
    float left[TILE_LEVELS][CONVOLUTION_TILE + 1], right[TILE_LEVELS][CONVOLUTION_TILE];
    float sums[PATCH * PATCH][GROUP_THREADS];
};

INLINE struct convolution_tile tile_at(const struct convolution_params *p, int64_t index)
{
    struct convolution_tile t;
    t.whole = product_of_pass(p);
    int64_t down = tiles_along(t.whole.rows), across = tiles_along(t.whole.columns);
    t.column = (int32_t)(index % across) * CONVOLUTION_TILE;
    t.row = (int32_t)(index / across % down) * CONVOLUTION_TILE;
    t.group = (int32_t)(index / across / down % p->groups);
    t.slice = (int32_t)(index / across / down / p->groups);
    t.first_level = (int32_t)((int64_t)t.whole.depth * t.slice / p->slices);
    t.end_level = (int32_t)((int64_t)t.whole.depth * (t.slice + 1) / p->slices);
    return t;
}

INLINE struct site site_of(const struct convolution_params *p, int is_row, int32_t index)
{
    int is_tap = is_row == (p->pass == PASS_KERNEL_GRADIENT);
    if (p->pass == PASS_TRANSPOSED)
        return is_tap ? tap_site(p, index, p->filters / p->groups) : position_site(p, index);
    return is_tap ? tap_site(p, index, p->channels / p->groups) : window_site(p, index);
}

INLINE float left_element(const struct convolution_params *p, GLOBAL float *data, int32_t first,
                          struct site row, struct site level)
{
    if (p->pass == PASS_TRANSPOSED) {
        int32_t window = window_over(p, row, level);
        return window < 0 ? 0.0f : data[window * p->filters + first + level.other];
    }
    struct site tap = p->pass == PASS_CONVOLVE ? level : row;
    int32_t position = position_under(p, p->pass == PASS_CONVOLVE ? row : level, tap);
    return position < 0 ? 0.0f : data[position * p->channels + first + tap.other];
}

INLINE void load_levels(const struct convolution_params *p, struct convolution_tile t,
                        int32_t level, GLOBAL float *left, GLOBAL float *right,
                        IN_LOCAL struct tile_memory *m, int thread)
{
    int32_t channel = t.group * (p->channels / p->groups);
    int32_t filter = t.group * (p->filters / p->groups);
    int is_transposed = p->pass == PASS_TRANSPOSED;
    ROLLED for (int i = thread; i < TILE_LEVELS * CONVOLUTION_TILE; i += GROUP_THREADS)
    {
        int k = i / CONVOLUTION_TILE, j = i % CONVOLUTION_TILE;
        float element = 0.0f;
        if (k < t.end_level - level && j < t.whole.columns - t.column)
            element =
                right[is_transposed ? (tap_number(p, m->levels[k]) * t.whole.columns + t.column +
                                       j) * p->filters +
                                          filter + m->levels[k].other
                                    : (level + k) * p->filters + filter + t.column + j];
        m->right[k][j] = element;
        /* Neighbouring threads read neighbouring channels. */
        if (p->pass != PASS_KERNEL_GRADIENT) {
            k = i % TILE_LEVELS;
            j = i / TILE_LEVELS;
        }
        m->left[k][j] =
            k < t.end_level - level && j < t.whole.rows - t.row
                ? left_element(p, left, is_transposed ? filter : channel, m->rows[j], m->levels[k])
                : 0.0f;
    }
}

/* A patch's rows and columns are PATCHES apart. */
INLINE void add_levels(IN_LOCAL struct tile_memory *m, int levels, int thread)
{
    float sums[PATCH * PATCH];
    for (int i = 0; i < PATCH * PATCH; i++)
        sums[i] = 0.0f;
    for (int k = 0; k < levels; k++)
        for (int i = 0; i < PATCH * PATCH; i++)
            sums[i] += m->left[k][thread / PATCHES + i / PATCH * PATCHES] *
                       m->right[k][thread % PATCHES + i % PATCH * PATCHES];
    for (int i = 0; i < PATCH * PATCH; i++)
        m->sums[i][thread] += sums[i];
}

INLINE void store_patch(const struct convolution_params *p, struct convolution_tile t,
                        GLOBAL float *out, GLOBAL float *bias, IN_LOCAL struct tile_memory *m,
                        int thread)
{
    ROLLED for (int i = 0; i < PATCH * PATCH; i++)
    {
        int row = thread / PATCHES + i / PATCH * PATCHES;
        int j = thread % PATCHES + i % PATCH * PATCHES;
        if (row >= t.whole.rows - t.row || j >= t.whole.columns - t.column)
            continue;
        int32_t column = t.group * t.whole.columns + t.column + j;
        int64_t line = (int64_t)t.slice * t.whole.rows + t.row + row;
        out[line * p->groups * t.whole.columns + column] =
            m->sums[i][thread] + (bias ? bias[column] : 0.0f);
    }
}

/* The first three passes. A kernel's gradient is written once for each slice. */
KERNEL(convolve)
{
    LOCAL struct tile_memory memory;
    struct convolution_params p = args.params.convolution;
    FOR_EACH_GROUP(index, args.count) {
        struct convolution_tile t = tile_at(&p, index);
        FOR_EACH_THREAD(thread) {
            for (int i = 0; i < PATCH * PATCH; i++)
                memory.sums[i][thread] = 0.0f;
            if (thread < CONVOLUTION_TILE && thread < t.whole.rows - t.row)
                memory.rows[thread] = site_of(&p, 1, t.row + thread);
        }
        for (int32_t level = t.first_level, levels; level < t.end_level; level += levels) {
            levels = t.end_level - level < TILE_LEVELS ? t.end_level - level : TILE_LEVELS;
            FOR_EACH_THREAD(thread)
                if (thread < levels)
                    memory.levels[thread] = site_of(&p, 0, level + thread);
            BARRIER();
            FOR_EACH_THREAD(thread)
                load_levels(&p, t, level, TENSOR(float, 1), TENSOR(float, 2), &memory, thread);
            BARRIER();
            FOR_EACH_THREAD(thread)
                if (thread % PATCHES < t.whole.columns - t.column)
                    add_levels(&memory, levels, thread);
        }
        FOR_EACH_THREAD(thread)
            store_patch(&p, t, TENSOR(float, 0), TENSOR(float, 3), &memory, thread);
    }
}

/* Some taps, or some windows: a range of each axis. */
struct box {
    struct index_range along[SPATIAL_AXES];
};

INLINE struct box taps_of(const struct convolution_params *p, struct site window)
{
    struct box box;
    for (int i = 0; i < SPATIAL_AXES; i++)
        box.along[i] = taps_inside(p->axes[i], window.at[i]);
    return box;
}

INLINE int32_t box_size(struct box box)
{
    int32_t size = 1;
    for (int i = 0; i < SPATIAL_AXES; i++)
        size *= box.along[i].end - box.along[i].first;
    return size;
}

// NOLINTBEGIN(bugprone-macro-parentheses): it takes a name
#define FOR_EACH_ALONG(site, box, i)                                                               \
    ROLLED for (site.at[i] = (box).along[i].first; site.at[i] < (box).along[i].end; site.at[i]++)
#define FOR_EACH_SITE(site, box)                                                                   \
    FOR_EACH_ALONG(site, box, 0) FOR_EACH_ALONG(site, box, 1) FOR_EACH_ALONG(site, box, 2)
// NOLINTEND(bugprone-macro-parentheses)

/* The first of equals wins, and so does the first NaN. `x` starts at the channel. */
INLINE int32_t position_of_maximum(const struct convolution_params *p, struct site window,
                                   GLOBAL float *x)
{
    struct box taps = taps_of(p, window);
    struct site tap = window;
    int32_t best = -1;
    float largest = 0.0f;
    FOR_EACH_SITE(tap, taps)
    {
        int32_t position = position_under(p, window, tap), at = position * p->channels;
        if (best < 0 || (!(x[at] <= largest) && !isnan(largest))) {
            best = position;
            largest = x[at];
        }
    }
    return best - window.other * count_positions(p);
}

/* Weighted by the kernel, or else the mean. A window of nothing but padding gives 0. */
INLINE float sum_of_window(const struct convolution_params *p, struct site window, int32_t channel,
                           GLOBAL float *x, GLOBAL float *kernel_weights)
{
    struct box taps = taps_of(p, window);
    struct site tap = window;
    float sum = 0.0f, share = kernel_weights ? 0.0f : 1.0f / (float)box_size(taps);
    FOR_EACH_SITE(tap, taps)
    sum += x[position_under(p, window, tap) * p->channels + channel] *
           (kernel_weights ? kernel_weights[tap_number(p, tap) * p->channels + channel] : share);
    return sum;
}

/* What the windows over a position give it back. */
INLINE float sum_over_position(const struct convolution_params *p, int32_t index, int32_t channel,
                               GLOBAL float *y, GLOBAL float *kernel_weights,
                               GLOBAL int32_t *maxima)
{
    struct site position = position_site(p, index), window = position, tap = position;
    struct box windows;
    for (int i = 0; i < SPATIAL_AXES; i++)
        windows.along[i] = windows_around(p->axes[i], position.at[i]);
    float sum = 0.0f;
    FOR_EACH_SITE(window, windows)
    {
        int32_t at = position.other, misses = 0;
        for (int i = 0; i < SPATIAL_AXES; i++) {
            struct spatial_axis a = p->axes[i];
            int32_t distance = position.at[i] + a.before - window.at[i] * a.stride;
            tap.at[i] = a.dilation == 1 ? distance : distance / a.dilation;
            misses |= tap.at[i] * a.dilation != distance;
            at = at * a.output + window.at[i];
        }
        at = at * p->channels + channel;
        if (misses || (maxima && maxima[at] != index - position.other * count_positions(p)))
            continue;
        if (kernel_weights)
            sum += y[at] * kernel_weights[tap_number(p, tap) * p->channels + channel];
        else
            sum += maxima ? y[at] : y[at] * (1.0f / (float)box_size(taps_of(p, window)));
    }
    return sum;
}

/* Every depthwise pass but the kernel's gradient, and the pools. A thread has one element. */
KERNEL(per_channel)
{
    struct convolution_params p = args.params.convolution;
    int convolves = p.pass == PASS_CONVOLVE || p.pass == PASS_TRANSPOSED;
    GLOBAL float *in = TENSOR(float, 1), *bias = TENSOR(float, 3);
    GLOBAL float *weights = convolves ? TENSOR(float, 2) : (GLOBAL float *)0;
    GLOBAL int32_t *maxima = convolves ? (GLOBAL int32_t *)0 : TENSOR(int32_t, 2);
    FOR_EACH_ITEM(item, args.count) {
        int32_t index = (int32_t)item / p.channels, channel = (int32_t)item % p.channels;
        if (p.pass == PASS_FIND_MAXIMA) {
            TENSOR(int32_t, 0)
            [item] = position_of_maximum(&p, window_site(&p, index), in + channel);
            continue;
        }
        float result;
        if (p.pass == PASS_TRANSPOSED || p.pass == PASS_UNPOOL) {
            result = sum_over_position(&p, index, channel, in, weights, maxima);
        } else if (maxima) {
            int32_t position = index / count_windows(&p) * count_positions(&p) + maxima[item];
            result = in[position * p.channels + channel];
        } else {
            result = sum_of_window(&p, window_site(&p, index), channel, in, weights);
        }
        TENSOR(float, 0)[item] = bias ? result + bias[channel] : result;
    }
}

/* sums[slices, taps, channels] | x, y */
KERNEL(depthwise_kernel_gradient)
{
    struct convolution_params p = args.params.convolution;
    int64_t weights = count_taps(&p) * p.channels, windows = (int64_t)p.batch * count_windows(&p);
    GLOBAL float *x = TENSOR(float, 1), *y = TENSOR(float, 2);
    FOR_EACH_ITEM(item, args.count) {
        struct site tap = tap_site(&p, (int32_t)(item % weights), p.channels);
        int64_t slice = item / weights, end = windows * (slice + 1) / p.slices;
        float sum = 0.0f;
        ROLLED for (int32_t window = (int32_t)(windows * slice / p.slices); window < end; window++)
        {
            int32_t position = position_under(&p, window_site(&p, window), tap);
            if (position >= 0)
                sum += x[position * p.channels + tap.other] * y[window * p.channels + tap.other];
        }
        TENSOR(float, 0)[item] = sum;
    }
}
