/* The order of every sum follows from the length alone. A long one is made in pieces, which keeps
 * it accurate. */
#include "engine/backend/cpu/reductions.h"

#include "engine/backend/cpu/families.h"
#include "engine/backend/kernels/lines.h"

/* So many independent vectors hide the latency of an addition. */
#define CHAINS 4
#define PIECE_LENGTH (LONGEST_CHAIN * CHAINS * LANES)
/* Down columns: the rows and columns of a piece, and the rows that are read side by side. */
#define PIECE_ROWS ((ptrdiff_t)256)
#define PIECE_COLUMNS ((ptrdiff_t)1024)
#define ROWS_AT_ONCE ((ptrdiff_t)8)

/* Calls `function(reduction, ...)` with a constant, so that each reduction compiles on its own. */
#define SPECIALISED(reduction, function, ...)                                                      \
    ((reduction) == REDUCE_SUM       ? function(REDUCE_SUM, __VA_ARGS__)                           \
     : (reduction) == REDUCE_MAX     ? function(REDUCE_MAX, __VA_ARGS__)                           \
     : (reduction) == REDUCE_SQUARES ? function(REDUCE_SQUARES, __VA_ARGS__)                       \
     : (reduction) == REDUCE_MIN     ? function(REDUCE_MIN, __VA_ARGS__)                           \
                                     : function(REDUCE_PRODUCT, __VA_ARGS__))

ALWAYS_INLINE bool adds(const int reduction)
{
    return reduction == REDUCE_SUM || reduction == REDUCE_SQUARES;
}

/* The reduction that joins partial results. */
ALWAYS_INLINE int joining(const int reduction)
{
    return adds(reduction) ? REDUCE_SUM : reduction;
}

ALWAYS_INLINE vector start_lanes(const int reduction)
{
    return (vector){0} + reduction_start(reduction);
}

ALWAYS_INLINE vector step_lanes(const int reduction, vector so_far, vector x)
{
    vector next = x;
    _Pragma("GCC unroll 1") for (int lane = 0; lane < LANES; lane++) next[lane] =
        reduction_step(reduction, so_far[lane], x[lane]);
    return next;
}

ALWAYS_INLINE float join_lanes(const int reduction, vector x)
{
    if (LANES > 8)
        x = step_lanes(reduction, x, swap_lanes(x, 8));
    if (LANES > 4)
        x = step_lanes(reduction, x, swap_lanes(x, 4));
    x = step_lanes(reduction, x, swap_lanes(x, 2));
    return step_lanes(reduction, x, swap_lanes(x, 1))[0];
}

/* Element i goes to the same chain whatever the length, so zeros at the end change no sum. */
ALWAYS_INLINE float reduce_piece(const int reduction, const float *x, ptrdiff_t length)
{
    vector chains[CHAINS];
    for (int k = 0; k < CHAINS; k++)
        chains[k] = start_lanes(reduction);
    for (; length >= CHAINS * LANES; length -= CHAINS * LANES, x += CHAINS * LANES)
        for (int k = 0; k < CHAINS; k++)
            chains[k] = step_lanes(reduction, chains[k], load(x + k * LANES, LANES));
    _Pragma("GCC unroll 4") for (int k = 0; k < CHAINS; k++)
    {
        ptrdiff_t left = length - k * LANES;
        if (left <= 0)
            break;
        chains[k] =
            step_lanes(reduction, chains[k],
                       load_padded(x + k * LANES, LESSER(left, LANES), reduction_start(reduction)));
    }
    const int join = joining(reduction);
    return join_lanes(join, step_lanes(join, step_lanes(join, chains[0], chains[1]),
                                       step_lanes(join, chains[2], chains[3])));
}

ALWAYS_INLINE float reduce_row(const int reduction, const float *x, ptrdiff_t length)
{
    if (length <= PIECE_LENGTH || !adds(reduction))
        return reduce_piece(reduction, x, length);
    double sum = 0;
    for (ptrdiff_t at = 0; at < length; at += PIECE_LENGTH)
        sum += reduce_piece(reduction, x + at, LESSER(PIECE_LENGTH, length - at));
    return (float)sum;
}

float reduce_line(int reduction, const float *x, ptrdiff_t length)
{
    return SPECIALISED(reduction, reduce_row, x, length);
}

ALWAYS_INLINE void reduce_rows(const int reduction, float *out, const float *x, ptrdiff_t rows,
                               ptrdiff_t length, float scale)
{
    for (ptrdiff_t row = 0; row < rows; row++)
        out[row] = reduce_row(reduction, x + row * length, length) * scale;
}

void reduce_lines(int reduction, float *out, const float *x, ptrdiff_t rows, ptrdiff_t length,
                  float scale)
{
    SPECIALISED(reduction, reduce_rows, out, x, rows, length, scale);
}

/* Takes so many rows into the partial results of `count` columns. */
ALWAYS_INLINE void take_rows(const int reduction, vector *partial, const float *x, ptrdiff_t rows,
                             ptrdiff_t stride, ptrdiff_t at, ptrdiff_t count)
{
    vector so_far = partial[(size_t)at / LANES];
    for (ptrdiff_t row = 0; row < rows; row++)
        so_far = step_lanes(reduction, so_far, load(x + row * stride + at, count));
    partial[(size_t)at / LANES] = so_far;
}

ALWAYS_INLINE void store_scaled(float *out, const vector *totals, float scale, ptrdiff_t at,
                                ptrdiff_t count)
{
    store(out + at, totals[(size_t)at / LANES] * scale, count);
}

/* Of at most PIECE_COLUMNS columns. */
ALWAYS_INLINE void reduce_down(const int reduction, float *out, const float *x, ptrdiff_t rows,
                               ptrdiff_t columns, ptrdiff_t stride, float scale)
{
    vector totals[PIECE_COLUMNS / LANES], partial[PIECE_COLUMNS / LANES];
    const ptrdiff_t vectors = DIVIDE_UP(columns, LANES);
    for (ptrdiff_t i = 0; i < vectors; i++)
        totals[i] = partial[i] = start_lanes(reduction);
    for (ptrdiff_t row = 0; row < rows;) {
        const ptrdiff_t end = LESSER(row + PIECE_ROWS, rows);
        for (; row + ROWS_AT_ONCE <= end; row += ROWS_AT_ONCE)
            ALONG_ROW(columns, take_rows, reduction, partial, x + row * stride, ROWS_AT_ONCE,
                      stride);
        if (row < end)
            ALONG_ROW(columns, take_rows, reduction, partial, x + row * stride, end - row, stride);
        row = end;
        for (ptrdiff_t i = 0; i < vectors; i++) {
            totals[i] = step_lanes(joining(reduction), totals[i], partial[i]);
            partial[i] = start_lanes(reduction);
        }
    }
    ALONG_ROW(columns, store_scaled, out, totals, scale);
}

void reduce_columns(int reduction, float *out, const float *x, ptrdiff_t rows, ptrdiff_t columns,
                    ptrdiff_t stride, float scale)
{
    for (ptrdiff_t at = 0; at < columns; at += PIECE_COLUMNS)
        SPECIALISED(reduction, reduce_down, out + at, x + at, rows,
                    LESSER(PIECE_COLUMNS, columns - at), stride, scale);
}
