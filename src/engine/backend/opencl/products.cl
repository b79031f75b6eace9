/* Matrix products, for which CUDA has cuBLAS:
 * out[products, rows, columns] = left[products, rows, depth] right[products, depth, columns] +
 * bias.
 *
 * A work group computes a tile of 64 by 64. It copies 16 of the depth at a time from both operands
 * into local memory, and each thread adds their products to 4 by 4 sums in its registers. If there
 * are too few tiles to fill the GPU, the depth is cut into slices, whose sums a second kernel adds
 * in order. The order of every sum follows from the shapes. */
#include "engine/backend/kernels/dialect.h"
#include "engine/backend/opencl/product_abi.h"

/* Each thread keeps a square of 4 by 4 sums, and the threads form a square too. */
#define THREADS_ACROSS (PRODUCT_TILE / 4)
/* The 4 extra floats spread a tile's columns over the banks of local memory. */
#define TILE_STRIDE (PRODUCT_TILE + 4)

#define PRODUCT_KERNEL(name)                                                                       \
    ENTRY void recurd_##name(struct product_args p, GLOBAL float *out, const GLOBAL float *left,   \
                             const GLOBAL float *right, const GLOBAL float *bias)

INLINE int64_t place_in(struct matrix_layout m, int64_t product, int64_t row, int64_t column)
{
    return m.first + product * m.shift + row * m.row_step + column * m.column_step;
}

INLINE float with_bias(float sum, const GLOBAL float *bias, int64_t at)
{
    return bias ? sum + bias[at] : sum;
}

/* One thread for each sum: for shapes that would leave most of a tile empty. */
PRODUCT_KERNEL(product_plain)
{
    int32_t area = p.rows * p.columns;
    FOR_EACH_ITEM(i, (int64_t)area * p.products * p.slices) {
        int32_t layer = (int32_t)i / area, at = (int32_t)i % area;
        int32_t row = at / p.columns, column = at % p.columns, product = layer / p.slices;
        int32_t first = layer % p.slices * p.slice_depth;
        const GLOBAL float *a = left + place_in(p.left, product, row, first);
        const GLOBAL float *b = right + place_in(p.right, product, first, column);
        float sum = 0.0f;
        for (int32_t k = 0, depth = min(p.slice_depth, p.depth - first); k < depth; k++)
            sum += a[(int64_t)k * p.left.column_step] * b[(int64_t)k * p.right.row_step];
        out[place_in(p.out, layer, row, column)] = with_bias(sum, bias, p.first_bias + column);
    }
}

/* Fills tile[depth][side], with zeros beyond `sides`. Neighbouring threads read neighbouring floats
 * whichever way the matrix is stored. */
INLINE void load_tile(IN_LOCAL float *tile, const GLOBAL float *from, int32_t side_step,
                      int32_t depth_step, int32_t sides, int32_t depth)
{
    for (uint32_t iteration = 0; iteration < PRODUCT_TILE * PRODUCT_TILE_DEPTH / GROUP_THREADS;
         iteration++) {
        uint32_t i = iteration * GROUP_THREADS + (uint32_t)get_local_id(0);
        int32_t side = side_step == 1 ? i % PRODUCT_TILE : i / PRODUCT_TILE_DEPTH;
        int32_t k = side_step == 1 ? i / PRODUCT_TILE : i % PRODUCT_TILE_DEPTH;
        tile[k * TILE_STRIDE + side] =
            side < sides && k < depth ? from[(int64_t)side * side_step + (int64_t)k * depth_step]
                                      : 0.0f;
    }
}

INLINE void store_sums(struct product_args p, GLOBAL float *out, const GLOBAL float *bias,
                       int32_t layer, int32_t row, int32_t column, float4 sums)
{
    float each[4] = {sums.x, sums.y, sums.z, sums.w};
    for (int32_t i = 0; i < 4; i++)
        if (row < p.rows && i < p.columns - column)
            out[place_in(p.out, layer, row, column + i)] =
                with_bias(each[i], bias, p.first_bias + column + i);
}

/* A group for each tile of each slice of each product. */
PRODUCT_KERNEL(product_tiled)
{
    LOCAL float4 lefts[PRODUCT_TILE_DEPTH * TILE_STRIDE / 4];
    LOCAL float4 rights[PRODUCT_TILE_DEPTH * TILE_STRIDE / 4];
    int32_t across = (p.columns - 1) / PRODUCT_TILE + 1, down = (p.rows - 1) / PRODUCT_TILE + 1;
    int32_t x = (int32_t)get_local_id(0) % THREADS_ACROSS,
            y = (int32_t)get_local_id(0) / THREADS_ACROSS;
    FOR_EACH_GROUP(group, (int64_t)across * down * p.products * p.slices) {
        int32_t tile = (int32_t)group % (across * down), layer = (int32_t)group / (across * down);
        int32_t row = tile / across * PRODUCT_TILE, column = tile % across * PRODUCT_TILE;
        int32_t product = layer / p.slices, first = layer % p.slices * p.slice_depth;
        float4 sums0 = 0.0f, sums1 = 0.0f, sums2 = 0.0f, sums3 = 0.0f;
        for (int32_t rest = min(p.slice_depth, p.depth - first), k = first; rest > 0;
             rest -= PRODUCT_TILE_DEPTH, k += PRODUCT_TILE_DEPTH) {
            load_tile((IN_LOCAL float *)lefts, left + place_in(p.left, product, row, k),
                      p.left.row_step, p.left.column_step, p.rows - row, rest);
            load_tile((IN_LOCAL float *)rights, right + place_in(p.right, product, k, column),
                      p.right.column_step, p.right.row_step, p.columns - column, rest);
            barrier(CLK_LOCAL_MEM_FENCE);
            if (4 * y < p.rows - row && 4 * x < p.columns - column) {
#pragma unroll
                for (int32_t i = 0; i < PRODUCT_TILE_DEPTH; i++) {
                    float4 a = lefts[i * (TILE_STRIDE / 4) + y];
                    float4 b = rights[i * (TILE_STRIDE / 4) + x];
                    sums0 += a.x * b;
                    sums1 += a.y * b;
                    sums2 += a.z * b;
                    sums3 += a.w * b;
                }
            }
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        store_sums(p, out, bias, layer, row + 4 * y, column + 4 * x, sums0);
        store_sums(p, out, bias, layer, row + 4 * y + 1, column + 4 * x, sums1);
        store_sums(p, out, bias, layer, row + 4 * y + 2, column + 4 * x, sums2);
        store_sums(p, out, bias, layer, row + 4 * y + 3, column + 4 * x, sums3);
    }
}

/* `left` has the slices' sums. */
PRODUCT_KERNEL(product_total)
{
    int32_t area = p.rows * p.columns;
    FOR_EACH_ITEM(i, area * p.products) {
        int32_t product = (int32_t)i / area, at = (int32_t)i % area;
        int32_t row = at / p.columns, column = at % p.columns;
        float sum = 0.0f;
        for (int32_t slice = 0; slice < p.slices; slice++)
            sum += left[place_in(p.left, product * p.slices + slice, row, column)];
        out[place_in(p.out, product, row, column)] = with_bias(sum, bias, p.first_bias + column);
    }
}
