/* Matrix products: out[rows, columns] = left[rows, depth] right[depth, columns] + start.
 *
 * The method is Goto's. A block of `right`, BLOCK_DEPTH by BLOCK_COLUMNS, is packed into panels
 * that are two vectors wide, so that the innermost loop reads memory in order. That loop keeps a
 * tile of `out`, TILE_ROWS rows by one panel, in registers. At each depth it adds one element of
 * each row of `left` times one line of the panel. A panel stays in the first-level cache while the
 * rows pass over it. A product of few rows would not repay packing, and reads `right` where it
 * lies.
 *
 * In bfloat16 the same tile runs on pairs: see panels.h. The left operand is rounded block by
 * block.
 *
 * Threads divide the rows or the columns. Only products.c cuts the depth, by the shape alone. So
 * the order of each sum follows from the shape, however the work is divided. */
#ifndef RECURD_ENGINE_BACKEND_CPU_MATMUL_H
#define RECURD_ENGINE_BACKEND_CPU_MATMUL_H

#include "engine/backend/cpu/panels.h"

#define pack_right FOR_ISA(pack_right)
#define multiply_packed FOR_ISA(multiply_packed)
#define pack_by_panels FOR_ISA(pack_by_panels)
#define multiply_by_panels FOR_ISA(multiply_by_panels)
#define multiply_scratch_floats FOR_ISA(multiply_scratch_floats)
#define multiply FOR_ISA(multiply)
#define multiply_group FOR_ISA(multiply_group)
#define sum_rows FOR_ISA(sum_rows)

/* For so few rows, `multiply` reads the right operand where it lies. */
#define MAX_UNPACKED_ROWS 2
/* Up to so many it does too, if that operand is not transposed and fits in the cache. */
#define MAX_IN_PLACE_ROWS 32
/* With fewer rows, reading the right operand takes longer than the arithmetic. */
#define MIN_COUNTED_ROWS 4
#define MIN_ROUNDED_SIDE 16
#define MIN_ROUNDED_TERMS 8192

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
    bool rounds;    /* both operands, to bfloat16 */
    bool from_last; /* the terms are added backward, if `right` is packed and not rounded */
};

/* Products that have the same `right`, `columns`, `depth` and `rounds`, and so read that operand
 * once. */
struct product_group {
    int count;
    struct product products[2];
    float *column_sums; /* of `right`, if they are wanted */
};

/* Whether a product of this shape is faster in bfloat16, for all that it must convert. */
static inline bool repays_rounding(ptrdiff_t rows, ptrdiff_t columns, ptrdiff_t depth)
{
    return rows >= MIN_ROUNDED_SIDE && columns >= MIN_ROUNDED_SIDE && depth >= MIN_ROUNDED_SIDE &&
           (double)rows * (double)columns * (double)depth >= MIN_ROUNDED_TERMS;
}

/* Packs all of `right`, rounded if the product says so. */
void pack_right(float *panels, const struct product *product);
/* On the calling thread, with `right.data` already packed. Products that share their panels
 * find more of them in the cache if they take turns to go right to left. It fetches `ahead` bit by
 * bit, behind the arithmetic. */
void multiply_packed(const struct product *product, bool right_to_left, struct lookahead ahead);

/* The same two, with the panels divided among `shares` threads. Given the same number, a thread
 * reads the panels that it packed, which may still be in its cache. */
void pack_by_panels(struct team *team, int shares, float *panels, const struct product *product);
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
