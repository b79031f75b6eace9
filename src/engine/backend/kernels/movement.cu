/* Kernels that move elements of either type, and those that sum their gradients back. */
#include "engine/backend/kernels/lines.h"

/* out[dims] | x, read by its strides */
KERNEL(rearrange)
{
    GLOBAL uint32_t *out = TENSOR(uint32_t, 0), *x = TENSOR(uint32_t, 1);
    FOR_EACH_ITEM(i, args.count)
        out[i] = x[strided_source(&args.params.strided, 0, (int32_t)i)];
}

/* out[outer, count, width, inner] | x[outer, length, inner] */
KERNEL(windows)
{
    GLOBAL uint32_t *out = TENSOR(uint32_t, 0), *x = TENSOR(uint32_t, 1);
    FOR_EACH_ITEM(i, args.count) {
        int64_t at = window_source(args.params.window, (int32_t)i);
        out[i] = at < 0 ? args.params.window.fill_bits : x[at];
    }
}

/* Each element finds the windows that hold it. It tries each window or each place in a window,
 * whichever are fewer, and solves for the other.
 * dx[outer, length, inner] | d[outer, count, width, inner] */
KERNEL(fold)
{
    struct window_params p = args.params.window;
    GLOBAL float *dx = TENSOR(float, 0), *d = TENSOR(float, 1);
    int by_window = p.count <= p.width;
    int64_t tries = by_window ? p.count : p.width, others = by_window ? p.width : p.count;
    int64_t step = by_window ? p.stride : p.dilation,
            other_step = by_window ? p.dilation : p.stride;
    FOR_EACH_ITEM(i, args.count) {
        int32_t row = (int32_t)i / p.inner, column = (int32_t)i % p.inner;
        int64_t outer = row / p.length, offset = (int64_t)(row % p.length) - p.start;
        float sum = 0.0f;
        for (int64_t tried = 0; tried < tries; tried++, offset -= step) {
            int64_t other = offset / other_step;
            if (other * other_step != offset || other < 0 || other >= others)
                continue;
            int64_t window = by_window ? tried : other, place = by_window ? other : tried;
            sum += d[((outer * p.count + window) * p.width + place) * p.inner + column];
        }
        dx[i] = sum;
    }
}

/* out[rows, row_width] | part[rows, width] */
KERNEL(place)
{
    struct place_params p = args.params.place;
    GLOBAL uint32_t *out = TENSOR(uint32_t, 0), *part = TENSOR(uint32_t, 1);
    FOR_EACH_ITEM(i, args.count)
        out[(int32_t)i / p.width * p.row_width + p.column + (int32_t)i % p.width] = part[i];
}

/* out[outer, count, inner] | x[outer, length, inner], ids[count] or of the shape of out */
KERNEL(gather)
{
    struct lookup_params p = args.params.lookup;
    GLOBAL uint32_t *out = TENSOR(uint32_t, 0), *x = TENSOR(uint32_t, 1);
    GLOBAL int32_t *ids = TENSOR(int32_t, 2);
    FOR_EACH_ITEM(i, args.count) {
        int32_t row = (int32_t)i / p.inner;
        int32_t position = id_position(p, ids[p.id_per_element ? i : row % p.count]);
        out[i] = position < 0
                     ? p.missing_bits
                     : x[(row / p.count * p.length + position) * p.inner + (int32_t)i % p.inner];
    }
}

/* out[outer, length, inner] | x of that shape, block[outer, count, inner], start[] */
KERNEL(splice)
{
    struct lookup_params p = args.params.lookup;
    GLOBAL uint32_t *out = TENSOR(uint32_t, 0), *x = TENSOR(uint32_t, 1);
    GLOBAL uint32_t *block = TENSOR(uint32_t, 2);
    int32_t first = *TENSOR(int32_t, 3) * p.inner, whole = p.length * p.inner;
    int32_t part = p.count * p.inner;
    FOR_EACH_ITEM(i, args.count) {
        int32_t offset = (int32_t)i % whole - first;
        out[i] = offset >= 0 && offset < part ? block[(int32_t)i / whole * part + offset] : x[i];
    }
}

/* Both scatters add to a tensor of zeros, in the order of the ids, and each element is written by
 * one thread. Here a thread has a whole line.
 * dx[outer, length, inner] | d[outer, count, inner], ids[count] or of the shape of d */
KERNEL(scatter_lines)
{
    struct lookup_params p = args.params.lookup;
    GLOBAL float *d = TENSOR(float, 1);
    GLOBAL int32_t *ids = TENSOR(int32_t, 2);
    FOR_EACH_ITEM(line, args.count) {
        GLOBAL float *dx = TENSOR(float, 0) + line_start((int32_t)line, p.length, p.inner);
        int64_t at = line_start((int32_t)line, p.count, p.inner);
        for (int32_t i = 0; i < p.count; i++, at += p.inner) {
            int64_t position = id_position(p, ids[p.id_per_element ? at : i]);
            if (position >= 0)
                dx[position * p.inner] += d[at];
        }
    }
}

/* A group reads GROUP_THREADS ids at a time, a tile, and skips the runs of it that it has none in.
 */
#define IDS_IN_A_RUN 16

/* Repeats of one id, such as padding, are summed before they are stored. */
INLINE void add_column(GLOBAL float *dx, const GLOBAL float *d, const IN_LOCAL int32_t *positions,
                       const IN_LOCAL int32_t *found, int32_t tile, int64_t inner)
{
    int32_t current = -1;
    float sum = 0.0f;
    ROLLED
    for (int first = 0; first < GROUP_THREADS; first += IDS_IN_A_RUN) {
        if (found[first / IDS_IN_A_RUN] != tile)
            continue;
        float terms[IDS_IN_A_RUN];
        UNROLLED
        for (int i = 0; i < IDS_IN_A_RUN; i++)
            terms[i] = positions[first + i] < 0 ? 0.0f : d[(first + i) * inner];
        UNROLLED
        for (int i = 0; i < IDS_IN_A_RUN; i++) {
            int32_t position = positions[first + i];
            if (position >= 0 && position != current) {
                if (current >= 0)
                    dx[current * inner] = sum;
                current = position;
                sum = dx[current * inner];
            }
            sum += terms[i];
        }
    }
    if (current >= 0)
        dx[current * inner] = sum;
}

/* For a table and many ids. Its rows are dealt out to the groups, each of which goes through all
 * the ids, a tile at a time, with its threads across the columns.
 * dx[outer, length, inner] | d[outer, count, inner], ids[count] */
KERNEL(scatter_rows)
{
    struct lookup_params p = args.params.lookup;
    GLOBAL float *dx = TENSOR(float, 0), *d = TENSOR(float, 1);
    GLOBAL int32_t *ids = TENSOR(int32_t, 2);
    LOCAL int32_t positions[GROUP_THREADS];
    /* The last tile in which each run had an id of this group's. */
    LOCAL int32_t found[GROUP_THREADS / IDS_IN_A_RUN];
    FOR_EACH_THREAD(thread)
        if (thread < GROUP_THREADS / IDS_IN_A_RUN)
            found[thread] = -1;
    BARRIER();
    for (int64_t tile = 0; tile < p.count; tile += GROUP_THREADS) {
        FOR_EACH_THREAD(thread) {
            int32_t position = tile + thread < p.count ? id_position(p, ids[tile + thread]) : -1;
            int is_ours = position >= 0 && position % (int32_t)GROUP_COUNT == GROUP_ID;
            positions[thread] = is_ours ? position : -1;
            if (is_ours)
                SET_FLAG(&found[thread / IDS_IN_A_RUN], (int32_t)tile);
        }
        BARRIER();
        FOR_EACH_THREAD(thread) {
            for (int64_t line = thread; line < args.count; line += GROUP_THREADS)
                add_column(dx + line_start((int32_t)line, p.length, p.inner),
                           d + line_start((int32_t)line, p.count, p.inner) + tile * p.inner,
                           positions, found, (int32_t)tile, p.inner);
        }
        BARRIER();
    }
}
