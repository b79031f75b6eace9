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

/* A group reads GROUP_THREADS ids at a time, a tile, and lists its own by counting them in runs. */
#define IDS_IN_A_RUN 16
#define RUNS (GROUP_THREADS / IDS_IN_A_RUN)

#define TERMS_IN_FLIGHT 32

/* One of the group's ids: its place in the tile, and the row that it names. */
struct listed_id {
    int32_t place, position;
};

/* Repeats of one id, such as padding, are summed before they are stored. Beyond `count` the last
 * id is read again, so that no load waits for a choice. */
INLINE void add_column(GLOBAL float *dx, const GLOBAL float *d,
                       const IN_LOCAL struct listed_id *listed, int count, int64_t inner)
{
    int32_t current = listed[0].position;
    float sum = dx[current * inner];
    ROLLED
    for (int first = 0; first < count; first += TERMS_IN_FLIGHT) {
        float terms[TERMS_IN_FLIGHT];
        int32_t positions[TERMS_IN_FLIGHT];
        UNROLLED
        for (int i = 0; i < TERMS_IN_FLIGHT; i++) {
            struct listed_id id = listed[first + i < count ? first + i : count - 1];
            terms[i] = d[id.place * inner];
            positions[i] = id.position;
        }
        UNROLLED
        for (int i = 0; i < TERMS_IN_FLIGHT; i++) {
            if (positions[i] != current) {
                dx[current * inner] = sum;
                current = positions[i];
                sum = dx[current * inner];
            }
            sum = first + i < count ? sum + terms[i] : sum;
        }
    }
    dx[current * inner] = sum;
}

/* How many of the group's ids come before a place in the tile. */
INLINE int count_before(const IN_LOCAL int32_t *positions, const IN_LOCAL int32_t *in_runs,
                        int place)
{
    int count = 0;
    for (int run = 0; run < place / IDS_IN_A_RUN; run++)
        count += in_runs[run];
    for (int i = place - place % IDS_IN_A_RUN; i < place; i++)
        count += positions[i] >= 0;
    return count;
}

/* For a table and many ids. Its rows are dealt out to the groups, each of which goes through all
 * the ids, a tile at a time, with its threads across the columns.
 * dx[outer, length, inner] | d[outer, count, inner], ids[count] */
KERNEL(scatter_rows)
{
    struct lookup_params p = args.params.lookup;
    GLOBAL float *dx = TENSOR(float, 0), *d = TENSOR(float, 1);
    GLOBAL int32_t *ids = TENSOR(int32_t, 2);
    LOCAL int32_t positions[GROUP_THREADS], in_runs[RUNS];
    LOCAL struct listed_id listed[GROUP_THREADS];
    for (int64_t tile = 0; tile < p.count; tile += GROUP_THREADS) {
        FOR_EACH_THREAD(thread) {
            int32_t position = tile + thread < p.count ? id_position(p, ids[tile + thread]) : -1;
            positions[thread] = position % (int32_t)GROUP_COUNT == GROUP_ID ? position : -1;
        }
        BARRIER();
        FOR_EACH_THREAD(run) {
            int count = 0;
            for (int i = 0; run < RUNS && i < IDS_IN_A_RUN; i++)
                count += positions[run * IDS_IN_A_RUN + i] >= 0;
            if (run < RUNS)
                in_runs[run] = count;
        }
        BARRIER();
        FOR_EACH_THREAD(thread) {
            struct listed_id id = {thread, positions[thread]};
            if (id.position >= 0)
                listed[count_before(positions, in_runs, thread)] = id;
        }
        BARRIER();
        FOR_EACH_THREAD(thread) {
            int count = count_before(positions, in_runs, GROUP_THREADS);
            for (int64_t line = thread; count > 0 && line < args.count; line += GROUP_THREADS)
                add_column(dx + line_start((int32_t)line, p.length, p.inner),
                           d + line_start((int32_t)line, p.count, p.inner) + tile * p.inner, listed,
                           count, p.inner);
        }
        BARRIER();
    }
}
