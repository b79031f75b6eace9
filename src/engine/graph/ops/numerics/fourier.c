/* The discrete Fourier transform. One instruction does it for a length whose prime factors are
 * small: see `fourier_radix`. Any other length n goes by Bluestein's method. With
 * c[j] = exp(-pi i j^2 / n), the transform is c[k] sum_j (x[j] c[j]) conj(c[k - j]). That sum is a
 * convolution, which transforms of a power of two compute. */
#include "engine/backend/kernels/lines.h"
#include "engine/graph/ops/family.h"

#define BINARY(function, a, b) build_binary(builder, BINARY_##function, a, b)

/* Each part is [rows, length]. An instruction takes them joined, as [2 rows, length]. */
struct parts {
    struct value *real, *imaginary;
};

static struct parts split(struct builder *builder, struct value *joined)
{
    int32_t rows = joined->shape.dims[0] / 2;
    struct value *real = build_slice(builder, joined, 0, 0, rows, 1);
    return (struct parts){real, build_slice(builder, joined, 0, rows, rows, 1)};
}

static struct value *build_roots(struct builder *builder, int32_t length, bool is_chirp)
{
    struct value *roots = build_value(builder, SHAPE(2, length));
    struct instruction *fill = build(builder, INSTRUCTION_ROOTS, 1, OPERANDS(roots));
    fill->params.kernel.fourier = (struct fourier_params){.length = length, .is_chirp = is_chirp};
    fill->count = length;
    return roots;
}

static void differentiate_transform(struct builder *builder, struct instruction *transform);

static struct value *build_transform(struct builder *builder, struct value *x, struct value *roots,
                                     bool inverse)
{
    struct value *y = build_value(builder, x->shape);
    struct instruction *transform = build(builder, INSTRUCTION_FOURIER, 1, OPERANDS(y, x, roots));
    transform->params.kernel.fourier = (struct fourier_params){
        .rows = x->shape.dims[0] / 2, .length = x->shape.dims[1], .inverse = inverse};
    transform->differentiate = differentiate_transform;
    return y;
}

/* The two directions are each other's gradient, since neither is scaled. */
static void differentiate_transform(struct builder *builder, struct instruction *transform)
{
    add_gradient(builder, transform->operands[1],
                 build_transform(builder, transform->operands[0]->gradient, transform->operands[2],
                                 !transform->params.kernel.fourier.inverse));
}

static struct parts directly(struct builder *builder, struct parts x, struct value *roots,
                             bool inverse)
{
    struct value *joined =
        build_concatenate(builder, (struct value *[]){x.real, x.imaginary}, 2, 0);
    return split(builder, build_transform(builder, joined, roots, inverse));
}

static struct parts times(struct builder *builder, struct parts a, struct parts b)
{
    struct value *real = BINARY(multiply, a.real, b.real);
    struct value *imaginary = BINARY(multiply, a.real, b.imaginary);
    real = BINARY(subtract, real, BINARY(multiply, a.imaginary, b.imaginary));
    return (struct parts){real, BINARY(add, imaginary, BINARY(multiply, a.imaginary, b.real))};
}

static struct parts conjugate(struct builder *builder, struct parts x)
{
    return (struct parts){x.real, build_unary(builder, UNARY_negative, x.imaginary)};
}

/* Columns beyond the last are zeros. */
static struct parts columns(struct builder *builder, struct parts x, int32_t first, int32_t count)
{
    struct value *real = build_slice(builder, x.real, 1, first, count, 1);
    return (struct parts){real, build_slice(builder, x.imaginary, 1, first, count, 1)};
}

static struct parts by_convolution(struct builder *builder, struct parts x, int32_t n, bool inverse)
{
    int64_t padded = 1;
    while (padded < 2 * (int64_t)n - 1)
        padded *= 2;
    int32_t m = with_length(builder, x.real->shape, 1, padded).dims[1];
    if (builder->failed)
        return x;
    struct value *roots = build_roots(builder, m, false), *table = build_roots(builder, n, true);
    /* c[n - 1], ..., c[1], c[0], c[1], ..., c[n - 1] */
    struct value *halves[] = {build_slice(builder, table, 1, n - 1, n - 1, -1), table};
    struct parts filter = split(builder, build_concatenate(builder, halves, 2, 1));
    struct parts chirp = split(builder, table);
    if (inverse)
        chirp = conjugate(builder, chirp);
    else
        filter = conjugate(builder, filter);
    filter = directly(builder, columns(builder, filter, 0, m), roots, false);
    struct value *scale = build_constant(builder, SCALAR_SHAPE, 1.0f / (float)m);
    filter.real = BINARY(multiply, filter.real, scale);
    filter.imaginary = BINARY(multiply, filter.imaginary, scale);
    x = directly(builder, columns(builder, times(builder, x, chirp), 0, m), roots, false);
    x = directly(builder, times(builder, x, filter), roots, true);
    return times(builder, columns(builder, x, n - 1, n), chirp);
}

static bool has_small_factors(int32_t length)
{
    while (length > 1 && fourier_radix(length))
        length /= fourier_radix(length);
    return length == 1;
}

static void lower_fft(struct builder *builder, struct value **inputs, struct value **results)
{
    struct shape shape = inputs[0]->shape;
    int32_t n = shape.dims[checked_axis(builder, shape, -1)];
    require_float(builder, "real part", inputs[0]);
    require_shape(builder, "imaginary part", inputs[1], shape);
    if (builder->failed)
        return;
    bool inverse = switch_attribute(builder, "inverse");
    struct shape rows = SHAPE(shape_elements(shape) / n, n);
    struct parts x = {.real = build_reshape(builder, inputs[0], rows)};
    x.imaginary = build_reshape(builder, inputs[1], rows);
    if (!has_small_factors(n))
        x = by_convolution(builder, x, n, inverse);
    else if (n > 1)
        x = directly(builder, x, build_roots(builder, n, false), inverse);
    results[0] = build_alias(builder, build_reshape(builder, x.real, shape));
    results[1] = build_alias(builder, build_reshape(builder, x.imaginary, shape));
}

const struct operation fourier_operations[] = {
    {"fft", 2, 2, 2, lower_fft, .attributes = {OPTIONAL_NUMBER("inverse")},
     BY_ROW_UNLESS_AXIS_0(INPUT(0) | INPUT(1))},
    {0},
};
