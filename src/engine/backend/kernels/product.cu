/* Small matrix products with their biases, each of which takes a library two or three launches.
 * Each element's terms are shared out among some threads of a group. */
#include "engine/backend/kernels/cuda_abi.h"
#include "engine/backend/kernels/scalar.h"

/* Offsets fit in 32 bits, which saves a GPU registers and instructions. */
// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result)

#define TERMS_AT_ONCE (2 * LOADS_AT_ONCE)

/* With `is_ones` it reads `left` all the same, since a choice would keep the loads apart. */
INLINE float add_terms(const GLOBAL float *left, const GLOBAL float *right, int32_t left_stride,
                       int32_t right_stride, int32_t count, int is_ones)
{
    float sum = 0.0f;
    ROLLED
    for (int32_t first = 0; first < count; first += TERMS_AT_ONCE) {
        float a[TERMS_AT_ONCE], b[TERMS_AT_ONCE];
        UNROLLED
        for (int i = 0; i < TERMS_AT_ONCE; i++) {
            a[i] = first + i < count ? left[(first + i) * left_stride] : 0.0f;
            b[i] = first + i < count ? right[(first + i) * right_stride] : 0.0f;
        }
        UNROLLED
        for (int i = 0; i < TERMS_AT_ONCE; i++)
            sum += (is_ones ? 1.0f : a[i]) * b[i];
    }
    return sum;
}

#define OF_PRODUCT(a, b, c, d)                                                                     \
    (which == 0   ? TENSOR(float, a)                                                               \
     : which == 1 ? TENSOR(float, b)                                                               \
     : which == 2 ? TENSOR(float, c)                                                               \
                  : TENSOR(float, d))

/* Neighbouring threads read neighbours in `right`, whichever way it lies. Each product has
 * out[rows, columns] | left?, right, bias?[columns], where an absent `left` is ones, and has
 * strides of 0. */
ENTRY_WITH_THREADS(GROUP_THREADS)
void recurd_small_product(struct kernel_args args KERNEL_BUFFERS(BUFFER_PARAMETER))
{
    int32_t which = 0, group = (int32_t)GROUP_ID;
    UNROLLED
    for (int i = 0; i < MAX_SMALL_PRODUCTS - 1; i++)
        which += group >= args.params.product_ends[i];
    struct small_product_params p = args.table.products[which];
    group -= p.first_group;
    GLOBAL float *out = OF_PRODUCT(0, 4, 8, 12), *left = OF_PRODUCT(1, 5, 9, 13);
    GLOBAL float *right = OF_PRODUCT(2, 6, 10, 14), *bias = OF_PRODUCT(3, 7, 11, 15);
    LOCAL float partial[GROUP_THREADS];
    int slices = 1 << p.slice_bits, elements = GROUP_THREADS >> p.slice_bits;
    int along_terms = p.right_strides[0] == 1;
    FOR_EACH_THREAD(thread) {
        int slice = along_terms ? thread & (slices - 1) : thread / elements;
        int own = along_terms ? thread >> p.slice_bits : thread & (elements - 1);
        int32_t element = group * elements + own, row = element / p.columns;
        partial[slice * elements + own] =
            element < p.elements && slice < p.depth
                ? add_terms((left ? left : right) +
                                (row * p.left_strides[0] + slice * p.left_strides[1]),
                            right + (slice * p.right_strides[0] +
                                     (element - row * p.columns) * p.right_strides[1]),
                            slices * p.left_strides[1], slices * p.right_strides[0],
                            (p.depth - slice + slices - 1) >> p.slice_bits, !left)
                : 0.0f;
    }
    BARRIER();
    FOR_THREADS(own, elements) {
        int32_t element = group * elements + own, row = element / p.columns;
        int32_t column = element - row * p.columns;
        float sum = bias ? bias[column] : 0.0f;
        for (int slice = 0; slice < slices; slice++)
            sum += partial[slice * elements + own];
        if (element < p.elements)
            out[row * p.out_stride + column] = sum;
    }
}
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
