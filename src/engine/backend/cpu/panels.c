#include "engine/backend/cpu/panels.h"

/* `width` may be anything. What lies beyond it reads as zeros. */
ALWAYS_INLINE vector load_within(const float *from, ptrdiff_t at, ptrdiff_t width)
{
    return at < width ? load(from + at, LESSER(width - at, LANES)) : (vector){0};
}

ALWAYS_INLINE void load_line(float *line, const float *from, ptrdiff_t width)
{
    store(line, load_within(from, 0, width), LANES);
    store(line + LANES, load_within(from, LANES, width), LANES);
}

/* A few rows at a time, so that both the reads and the writes come in runs. */
static void pack_rows(float *panels, struct matrix right, ptrdiff_t depth, ptrdiff_t columns)
{
    for (ptrdiff_t first = 0; first < depth; first += ROWS_AHEAD) {
        ptrdiff_t end = LESSER(depth, first + ROWS_AHEAD), j = 0;
        ptrdiff_t ahead = end + ROWS_AHEAD <= depth ? ROWS_AHEAD * right.row_stride : 0;
        for (; j + PANEL_WIDTH <= columns; j += PANEL_WIDTH) {
            for (ptrdiff_t k = first; k < end; k++) {
                const float *from = right.data + k * right.row_stride + j;
                __builtin_prefetch(from + ahead);
                load_line(panels + j * depth + k * PANEL_WIDTH, from, PANEL_WIDTH);
            }
        }
        for (ptrdiff_t k = first; j < columns && k < end; k++)
            load_line(panels + j * depth + k * PANEL_WIDTH, right.data + k * right.row_stride + j,
                      columns - j);
    }
}

#ifdef __AVX512F__
ALWAYS_INLINE vector load_pairs(const float *from, ptrdiff_t count)
{
    if (count >= 2 * LANES)
        return pair_neighbours(load(from, LANES), load(from + LANES, LANES));
    return pair_neighbours(load_within(from, 0, count), load_within(from, LANES, count));
}

/* Each round interleaves the first half of the vectors with the second. */
ALWAYS_INLINE void transpose_square(vector square[LANES])
{
    const vector_bits low = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
#pragma GCC unroll 4
    for (int round = 1; round < LANES; round *= 2) {
        vector from[LANES];
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++)
            from[i] = square[i];
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++)
            square[i] = _mm512_permutex2var_ps(from[i / 2], (__m512i)(low + i % 2 * 8),
                                               from[i / 2 + LANES / 2]);
    }
}

/* Up to a vector of columns becomes up to as many lines. */
ALWAYS_INLINE void pack_square(float *lines, struct matrix from, ptrdiff_t depth, ptrdiff_t columns,
                               const bool rounds)
{
    vector square[LANES];
#pragma GCC unroll 16
    for (int j = 0; j < LANES; j++) {
        const float *column = from.data + j * from.column_stride;
        square[j] = j >= columns ? (vector){0}
                    : rounds     ? load_pairs(column, depth)
                                 : load(column, depth);
    }
    transpose_square(square);
#pragma GCC unroll 16
    for (int k = 0; k < LANES; k++)
        if (k < panel_lines(depth, rounds))
            store(lines + k * PANEL_WIDTH, square[k], LANES);
}

ALWAYS_INLINE void pack_squares(float *panels, struct matrix right, ptrdiff_t depth,
                                ptrdiff_t columns, const bool rounds)
{
    const ptrdiff_t lines = panel_lines(depth, rounds), step = rounds ? 2 * LANES : LANES;
    for (ptrdiff_t j = 0; j < ROUND_UP(columns, PANEL_WIDTH); j += LANES) {
        float *to = panels + j / PANEL_WIDTH * lines * PANEL_WIDTH + j % PANEL_WIDTH;
        for (ptrdiff_t k = 0; k < depth; k += step, to += LANES * PANEL_WIDTH) {
            if (k + step <= depth && j + LANES <= columns)
                pack_square(to, from_corner(right, k, j), step, LANES, rounds);
            else
                pack_square(to, from_corner(right, k, j), LESSER(step, depth - k), columns - j,
                            rounds);
        }
    }
}

static void pack_columns(float *panels, struct matrix right, ptrdiff_t depth, ptrdiff_t columns)
{
    pack_squares(panels, right, depth, columns, false);
}
#else
typedef float quad
    __attribute__((vector_size(4 * sizeof(float)), aligned(sizeof(float)), may_alias));

#if __has_builtin(__builtin_shufflevector)
#define SHUFFLE __builtin_shufflevector
#else
#define SHUFFLE(a, b, ...)                                                                         \
    __builtin_shuffle(a, b, (int32_t __attribute__((vector_size(16)))){__VA_ARGS__})
#endif

/* Four columns' next four elements become four lines' next four. */
ALWAYS_INLINE void transpose_quads(float *lines, const float *columns, ptrdiff_t column_stride)
{
    quad low[2], high[2];
    for (int i = 0; i < 2; i++, columns += 2 * column_stride) {
        quad first = *(const quad *)columns, second = *(const quad *)(columns + column_stride);
        low[i] = SHUFFLE(first, second, 0, 4, 1, 5);
        high[i] = SHUFFLE(first, second, 2, 6, 3, 7);
    }
    *(quad *)lines = SHUFFLE(low[0], low[1], 0, 1, 4, 5);
    *(quad *)(lines + PANEL_WIDTH) = SHUFFLE(low[0], low[1], 2, 3, 6, 7);
    *(quad *)(lines + 2 * PANEL_WIDTH) = SHUFFLE(high[0], high[1], 0, 1, 4, 5);
    *(quad *)(lines + 3 * PANEL_WIDTH) = SHUFFLE(high[0], high[1], 2, 3, 6, 7);
}

static void pack_one_panel(float *panel, struct matrix right, ptrdiff_t depth, ptrdiff_t width)
{
    ptrdiff_t quad_depth = depth / 4 * 4, quad_width = width / 4 * 4;
    if (width < PANEL_WIDTH)
        memset(panel, 0, (size_t)(depth * PANEL_WIDTH) * sizeof(float));
    for (ptrdiff_t j = 0; j < quad_width; j += 4)
        for (ptrdiff_t k = 0; k < quad_depth; k += 4)
            transpose_quads(panel + k * PANEL_WIDTH + j, right.data + j * right.column_stride + k,
                            right.column_stride);
    for (ptrdiff_t j = 0; j < width; j++)
        for (ptrdiff_t k = j < quad_width ? quad_depth : 0; k < depth; k++)
            panel[k * PANEL_WIDTH + j] = right.data[j * right.column_stride + k];
}

static void pack_columns(float *panels, struct matrix right, ptrdiff_t depth, ptrdiff_t columns)
{
    for (ptrdiff_t j = 0; j < columns; j += PANEL_WIDTH)
        pack_one_panel(panels + j * depth, from_corner(right, 0, j), depth,
                       LESSER(PANEL_WIDTH, columns - j));
}
#endif

void pack_panels(float *panels, struct matrix right, ptrdiff_t depth, ptrdiff_t columns)
{
    if (right.column_stride == 1)
        pack_rows(panels, right, depth, columns);
    else
        pack_columns(panels, right, depth, columns);
}

struct matrix gather_left(float *block, struct matrix left, ptrdiff_t rows, ptrdiff_t depth)
{
    if (left.column_stride <= 2 * CACHE_LINE_FLOATS)
        return left;
    for (ptrdiff_t k = 0; k < depth; k++) {
        if (k + ROWS_AHEAD < depth)
            prefetch_row(left.data + (k + ROWS_AHEAD) * left.column_stride, rows);
        ALONG_ROW(rows, copy_lanes, block + k * rows, left.data + k * left.column_stride);
    }
    return (struct matrix){block, 1, rows};
}

#if HAS_BFLOAT16
/* The pairs of `depth` rows, which are at most ROWS_AHEAD, for one vector of a panel. */
ALWAYS_INLINE void pair_rows(float *lines, struct matrix from, ptrdiff_t depth, ptrdiff_t ahead,
                             float *sums, ptrdiff_t count)
{
    vector sum = {0};
    for (ptrdiff_t k = 0; k < depth; k += 2, lines += PANEL_WIDTH) {
        const float *row = from.data + k * from.row_stride;
        __builtin_prefetch(row + ahead);
        __builtin_prefetch(row + from.row_stride + ahead);
        vector first = load(row, count);
        vector second = k + 1 < depth ? load(row + from.row_stride, count) : (vector){0};
        store(lines, pair_lanes(first, second), LANES);
        sum += first + second;
    }
    if (sums)
        store(sums, load(sums, count) + sum, count);
}

static void pack_pairs_of_rows(float *panels, struct matrix right, ptrdiff_t depth,
                               ptrdiff_t columns, float *sums)
{
    ptrdiff_t lines = panel_lines(depth, true);
    for (ptrdiff_t k = 0; k < depth; k += ROWS_AHEAD) {
        ptrdiff_t rows = LESSER(ROWS_AHEAD, depth - k);
        ptrdiff_t ahead = k + 2 * ROWS_AHEAD <= depth ? ROWS_AHEAD * right.row_stride : 0;
        for (ptrdiff_t j = 0; j < columns; j += LANES) {
            float *to = panels + (j / PANEL_WIDTH * lines + k / 2) * PANEL_WIDTH + j % PANEL_WIDTH;
            float *sum = sums ? sums + j : NULL;
            if (rows == ROWS_AHEAD && j + LANES <= columns)
                pair_rows(to, from_corner(right, k, j), ROWS_AHEAD, ahead, sum, LANES);
            else
                pair_rows(to, from_corner(right, k, j), rows, ahead, sum,
                          LESSER(LANES, columns - j));
        }
    }
}

void pack_pairs(float *panels, struct matrix right, ptrdiff_t depth, ptrdiff_t columns,
                float *column_sums)
{
    if (right.column_stride == 1)
        pack_pairs_of_rows(panels, right, depth, columns, column_sums);
    else
        pack_squares(panels, right, depth, columns, true);
}

struct matrix pair_left(float *block, struct matrix left, ptrdiff_t rows, ptrdiff_t depth)
{
    if (left.column_stride == 1) {
        ptrdiff_t stride = ROUND_UP(panel_lines(depth, true), LANES);
        for (ptrdiff_t i = 0; i < rows; i++)
            for (ptrdiff_t k = 0; k < depth; k += 2 * LANES)
                store(block + i * stride + k / 2,
                      load_pairs(left.data + i * left.row_stride + k, depth - k), LANES);
        return (struct matrix){block, stride, 1};
    }
    ptrdiff_t stride = ROUND_UP(rows, LANES);
    for (ptrdiff_t k = 0; k < depth; k += 2) {
        const float *first = left.data + k * left.column_stride;
        for (ptrdiff_t next = ROWS_AHEAD; next < ROWS_AHEAD + 2 && k + next < depth; next++)
            prefetch_row(first + next * left.column_stride, rows);
        for (ptrdiff_t i = 0; i < rows; i += LANES)
            store(block + k / 2 * stride + i,
                  pair_lanes(load_within(first, i, rows),
                             load_within(first + left.column_stride, i, k + 1 < depth ? rows : 0)),
                  LANES);
    }
    return (struct matrix){block, 1, stride};
}
#endif
