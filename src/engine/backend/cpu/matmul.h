/* Matrix products: out[rows, columns] = left[rows, depth] right[depth, columns] + start.
 *
 * The method is Goto's. A block of `right`, BLOCK_DEPTH by BLOCK_COLUMNS, is packed into panels
 * that are two vectors wide, so that the innermost loop reads memory in order. That loop keeps a
 * tile of `out`, TILE_ROWS rows by one panel, in registers. At each depth it adds one element of
 * each row of `left` times one line of the panel. A panel stays in the first-level cache while the
 * rows pass over it. A product of few rows would not repay packing, and reads `right` where it
 * lies.
 *
 * Threads divide the rows or the columns. Only products.c cuts the depth, by the shape alone. So
 * the order of each sum follows from the shape, however the work is divided. */
#ifndef RECURD_ENGINE_BACKEND_CPU_MATMUL_H
#define RECURD_ENGINE_BACKEND_CPU_MATMUL_H

#include "base/util.h"
#include "engine/backend/cpu/isa.h"
#include "engine/backend/cpu/vector.h"

#define pack_panels FOR_ISA(pack_panels)
#define multiply_packed FOR_ISA(multiply_packed)
#define pack_by_panels FOR_ISA(pack_by_panels)
#define multiply_by_panels FOR_ISA(multiply_by_panels)
#define multiply_scratch_floats FOR_ISA(multiply_scratch_floats)
#define multiply FOR_ISA(multiply)
#define multiply_group FOR_ISA(multiply_group)
#define sum_rows FOR_ISA(sum_rows)

#define PANEL_WIDTH (2 * LANES)
/* For so few rows, `multiply` reads the right operand where it lies. */
#define MAX_UNPACKED_ROWS 2
/* Up to so many it does too, if that operand is not transposed and fits in the cache. */
#define MAX_IN_PLACE_ROWS 32

struct matrix {
    const float *data;
    ptrdiff_t row_stride, column_stride; /* one of them is 1 */
};

/* Rows that will be wanted soon. */
struct lookahead {
    const float *data;
    ptrdiff_t row_stride, rows, width;
};

/* out = left right + start. `start` may be absent (no data), one row for all (row stride 0), or
 * `out` itself. */
struct product {
    ptrdiff_t rows, columns, depth;
    struct matrix left, right, start;
    float *out;
    ptrdiff_t out_stride;
};

/* Products that have the same `right`, `columns` and `depth`, and so read that operand once. */
struct product_group {
    int count;
    struct product products[2];
    float *column_sums; /* of `right`, if they are wanted */
};

static inline size_t packed_floats(ptrdiff_t depth, ptrdiff_t columns)
{
    return (size_t)(depth * ROUND_UP(columns, PANEL_WIDTH));
}

/* Cuts `right` into panels [depth][PANEL_WIDTH], the last padded with zeros. */
void pack_panels(float *panels, struct matrix right, ptrdiff_t depth, ptrdiff_t columns);
/* On the calling thread, with `right.data` already packed. Products that share their panels
 * find more of them in the cache if they take turns to go right to left. It fetches `ahead` bit by
 * bit, behind the arithmetic. */
void multiply_packed(const struct product *product, bool right_to_left, struct lookahead ahead);

/* The same two, with the panels divided among `shares` threads. Given the same number, a thread
 * reads the panels that it packed, which may still be in its cache. */
void pack_by_panels(struct team *team, int shares, float *panels, struct matrix right,
                    ptrdiff_t depth, ptrdiff_t columns);
void multiply_by_panels(struct team *team, int shares, const struct product *product,
                        bool right_to_left);

/* Enough for any product that is no larger on any side. */
size_t multiply_scratch_floats(const struct team *team, ptrdiff_t rows, ptrdiff_t columns,
                               ptrdiff_t depth);
void multiply(struct team *team, const struct product *product, float *scratch);
/* Needs the scratch space of its largest product. */
void multiply_group(struct team *team, const struct product_group *group, float *scratch);

/* out[column] = the sum of that column of a row-major matrix. */
void sum_rows(struct team *team, float *out, struct matrix x, ptrdiff_t rows, ptrdiff_t columns);

#endif
