/* Copies the operands of a product into the order in which its tiles read them.
 *
 * The right operand is cut into panels of PANEL_WIDTH columns, padded with zeros. A panel
 * has a line for each depth. Rounded to bfloat16, two depths share a line: each float's place then
 * holds a pair, so that a tile reads it as a matrix of half the depth. */
#ifndef RECURD_ENGINE_BACKEND_CPU_PANELS_H
#define RECURD_ENGINE_BACKEND_CPU_PANELS_H

#include "base/util.h"
#include "engine/backend/cpu/bfloat16.h"
#include "engine/backend/cpu/isa.h"

#define pack_panels FOR_ISA(pack_panels)
#define gather_left FOR_ISA(gather_left)
#define pack_pairs FOR_ISA(pack_pairs)
#define pair_left FOR_ISA(pair_left)

#define PANEL_WIDTH (2 * LANES)
/* Rows that lie far apart are fetched this many ahead, since the processor does not foresee them.
 */
#define ROWS_AHEAD ((ptrdiff_t)8)

struct matrix {
    const float *data;
    ptrdiff_t row_stride, column_stride; /* one of them is 1 */
};

static inline struct matrix from_corner(struct matrix matrix, ptrdiff_t row, ptrdiff_t column)
{
    if (matrix.data)
        matrix.data += row * matrix.row_stride + column * matrix.column_stride;
    return matrix;
}

static inline ptrdiff_t panel_lines(ptrdiff_t depth, bool rounds)
{
    return rounds ? DIVIDE_UP(depth, 2) : depth;
}

static inline size_t packed_floats(ptrdiff_t lines, ptrdiff_t columns)
{
    return (size_t)(lines * ROUND_UP(columns, PANEL_WIDTH));
}

void pack_panels(float *panels, struct matrix right, ptrdiff_t depth, ptrdiff_t columns);
/* Copies a transposed operand to `block`, since its steps in depth may be pages apart. */
struct matrix gather_left(float *block, struct matrix left, ptrdiff_t rows, ptrdiff_t depth);

/* These two exist only if HAS_BFLOAT16. The first adds the sums of `right`'s columns, unrounded, to
 * `column_sums` if there are any; `right` is then not transposed. The second needs room for its
 * rows and its lines, each rounded up to whole vectors. */
void pack_pairs(float *panels, struct matrix right, ptrdiff_t depth, ptrdiff_t columns,
                float *column_sums);
struct matrix pair_left(float *block, struct matrix left, ptrdiff_t rows, ptrdiff_t depth);

#endif
