/* How the kernels of products.cl are called. */
#ifndef RECURD_ENGINE_BACKEND_OPENCL_PRODUCT_ABI_H
#define RECURD_ENGINE_BACKEND_OPENCL_PRODUCT_ABI_H

#include "engine/backend/kernels/abi.h"

#define PRODUCT_KERNEL_LIST(X) X(product_plain) X(product_tiled) X(product_total)

/* A group's part of the output is a square of this side. */
#define PRODUCT_TILE 64
#define PRODUCT_TILE_DEPTH 16

/* All in floats. Element (row, column) of product i is at
 * first + i shift + row row_step + column column_step. */
struct matrix_layout {
    int64_t first, shift;
    int32_t row_step, column_step;
};

/* The depth is cut into `slices` of `slice_depth`. With more than one, `out` takes the sums of each
 * slice of each product in turn, and product_total adds them up. */
struct product_args {
    struct matrix_layout out, left, right;
    int64_t first_bias;
    int32_t rows, columns, depth, products;
    int32_t slices, slice_depth;
};

#endif
