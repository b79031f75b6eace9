/* Kernels whose every element stands alone. */
#include "engine/backend/kernels/integers.h"
#include "engine/backend/kernels/lines.h"

/* out[count] */
KERNEL(fill)
{
    GLOBAL uint32_t *out = TENSOR(uint32_t, 0);
    FOR_EACH_ITEM(i, args.count)
        out[i] = args.params.fill.first + (uint32_t)i * args.params.fill.step;
}

/* out[count] | x[count], halt? */
KERNEL(cast)
{
    GLOBAL int32_t *whole = TENSOR(int32_t, 0), *halt = TENSOR(int32_t, 2);
    FOR_EACH_ITEM(i, args.count) {
        if (args.params.cast.to_float)
            TENSOR(float, 0)[i] = (float)TENSOR(int32_t, 1)[i];
        else
            whole[i] = cast_to_int32(args.params.cast, TENSOR(char, 1), i, halt, args.halt_code);
    }
}

/* y[count] | x[count] */
KERNEL(unary)
{
    struct unary_params p = args.params.unary;
    GLOBAL float *y = TENSOR(float, 0), *x = TENSOR(float, 1);
    FOR_EACH_ITEM(i, args.count)
        y[i] = unary_value(p.function, x[i], p.a, p.b);
}

/* dx[count] | x[count], y[count], dy[count] */
KERNEL(unary_gradient)
{
    struct unary_params p = args.params.unary;
    GLOBAL float *dx = TENSOR(float, 0), *x = TENSOR(float, 1);
    GLOBAL float *y = TENSOR(float, 2), *dy = TENSOR(float, 3);
    FOR_EACH_ITEM(i, args.count)
        dx[i] = dy[i] * unary_derivative(p.function, x[i], y[i], p.a, p.b);
}

/* out[dims] | left and right, each broadcast by its strides, halt? */
KERNEL(binary)
{
    int function = args.params.strided.function;
    FOR_EACH_ITEM(i, args.count) {
        int32_t left = strided_source(&args.params.strided, 0, (int32_t)i);
        int32_t right = strided_source(&args.params.strided, 1, (int32_t)i);
        if (args.params.strided.on_integers) {
            int32_t y = TENSOR(int32_t, 2)[right];
            int64_t result = integer_value(function, TENSOR(int32_t, 1)[left], y);
            TENSOR(int32_t, 0)[i] = narrowed(result, TENSOR(int32_t, 3), args.halt_code, y);
        } else {
            float result = binary_value(function, TENSOR(float, 1)[left], TENSOR(float, 2)[right]);
            TENSOR(float, 0)[i] = result;
        }
    }
}

/* out[dims] | condition, a and b, each broadcast by its strides */
KERNEL(where)
{
    GLOBAL uint32_t *out = TENSOR(uint32_t, 0), *a = TENSOR(uint32_t, 2), *b = TENSOR(uint32_t, 3);
    GLOBAL float *condition = TENSOR(float, 1);
    FOR_EACH_ITEM(i, args.count)
        out[i] = condition[strided_source(&args.params.strided, 0, (int32_t)i)] != 0.0f
                     ? a[strided_source(&args.params.strided, 1, (int32_t)i)]
                     : b[strided_source(&args.params.strided, 2, (int32_t)i)];
}

/* y[count] | x?[count], step[] */
KERNEL(random)
{
    struct random_params p = args.params.random;
    GLOBAL float *y = TENSOR(float, 0), *x = TENSOR(float, 1);
    uint32_t step = *TENSOR(uint32_t, 2);
    FOR_EACH_ITEM(i, args.count)
        y[i] = random_value(p, step, p.first_element + (uint32_t)i, x ? x[i] : 1.0f);
}

/* Draws from a distribution that has parameters for each element.
 * y[count] | step[], a[count], b?[count] */
KERNEL(sample)
{
    GLOBAL float *y = TENSOR(float, 0), *a = TENSOR(float, 2), *b = TENSOR(float, 3);
    uint32_t step = *TENSOR(uint32_t, 1);
    FOR_EACH_ITEM(i, args.count)
        y[i] = sampled_value(args.params.random, step, (uint32_t)i, a[i], b ? b[i] : 0.0f);
}
