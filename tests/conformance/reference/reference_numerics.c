/* Sorting, segments, blocks, Fourier transforms, and draws with parameters. */
#include "reference_parts.h"

static struct tensor int32_zeros(struct shape shape)
{
    shape.dtype = DTYPE_INT32;
    return tensor_zeros(shape);
}

/* An element's rank is the number of those in its line that go before it. */
static struct tensor argsort(const struct node_spec *node, struct tensor x)
{
    int axis = axis_of(node, x.shape), length = x.shape.dims[axis];
    int stride = shape_product(x.shape, axis + 1, x.shape.rank);
    double sign = whole(node, "descending", 0) ? -1 : 1;
    struct tensor out = int32_zeros(x.shape);
    FOR_EACH_PLACE(i, x) {
        int own = i / stride % length, first = i - own * stride, rank = 0;
        for (int k = 0; k < length; k++) {
            double other = x.data[first + k * stride];
            rank += sign * other < sign * x.data[i] || (other == x.data[i] && k < own);
        }
        out.data[first + rank * stride] = own;
    }
    return out;
}

static struct tensor searchsorted(const struct node_spec *node, const struct tensor *in)
{
    struct tensor out = int32_zeros(in[1].shape);
    bool right = whole(node, "right", 0);
    FOR_EACH_PLACE(i, out)
        for (int k = 0; k < in[0].shape.dims[0]; k++)
            out.data[i] += right ? in[0].data[k] <= in[1].data[i] : in[0].data[k] < in[1].data[i];
    return out;
}

static struct tensor segments(const struct node_spec *node, struct tensor x, struct tensor ids)
{
    struct shape shape = x.shape;
    shape.dims[0] = whole(node, "count", 0);
    int inner = shape_product(shape, 1, shape.rank);
    bool is_int = shape.dtype == DTYPE_INT32, multiplies = IS("segment_prod");
    bool largest = IS("segment_max"), smallest = IS("segment_min");
    struct tensor out = tensor_zeros(shape);
    FOR_EACH_PLACE(i, out)
        out.data[i] = largest    ? (is_int ? (double)INT32_MIN : -INFINITY)
                      : smallest ? (is_int ? (double)INT32_MAX : INFINITY)
                                 : (double)multiplies;
    FOR_EACH_PLACE(i, x) {
        int id = (int)ids.data[i / inner];
        if (id < 0 || id >= shape.dims[0])
            continue;
        double *to = &out.data[id * inner + i % inner];
        if (largest || smallest)
            *to = largest ? fmax(*to, x.data[i]) : fmin(*to, x.data[i]);
        else
            *to = multiplies ? *to * x.data[i] : *to + x.data[i];
    }
    return out;
}

static struct tensor block(const struct node_spec *node, const struct tensor *in)
{
    bool updates = IS("slice_update");
    struct shape shape = in[0].shape;
    int axis = axis_of(node, shape), start = (int)in[updates ? 2 : 1].data[0];
    start += start < 0 ? shape.dims[axis] : 0;
    shape.dims[axis] = whole(node, "count", shape.dims[axis]);
    struct tensor out = tensor_zeros(shape);
    FOR_EACH_PLACE(i, out) {
        struct place place = place_of(shape, i);
        place.at[axis] += updates ? -start : start;
        if (updates && (place.at[axis] < 0 || place.at[axis] >= in[1].shape.dims[axis]))
            out.data[i] = in[0].data[i];
        else
            out.data[i] = *element_at(in[updates], shape.rank, place);
    }
    return out;
}

static void fft(const struct node_spec *node, const struct tensor *in, struct tensor *out)
{
    int n = shape_width(in[0].shape);
    struct tensor roots = tensor_zeros(SHAPE(2, n));
    for (int k = 0; k < n; k++) {
        roots.data[k] = cos(2 * M_PI * k / n);
        roots.data[n + k] = sin(2 * M_PI * k / n) * (whole(node, "inverse", 0) ? 1 : -1);
    }
    out[0] = tensor_zeros(in[0].shape);
    out[1] = tensor_zeros(in[0].shape);
    FOR_EACH_PLACE(i, in[0]) {
        const double *real = in[0].data + i - i % n, *imaginary = in[1].data + i - i % n;
        for (int j = 0; j < n; j++) {
            double c = roots.data[j * (i % n) % n], s = roots.data[n + j * (i % n) % n];
            out[0].data[i] += real[j] * c - imaginary[j] * s;
            out[1].data[i] += real[j] * s + imaginary[j] * c;
        }
    }
    free(roots.data);
}

/* The uniform numbers of one element, four at a time. */
struct draws {
    uint32_t element, step, block, seed;
    double uniform[4];
};

static void next_block(struct draws *d)
{
    uint32_t counter[4] = {d->element, d->step, d->block++};
    reference_philox(counter, d->seed, 0);
    for (int i = 0; i < 4; i++)
        d->uniform[i] = ldexp(counter[i] >> 8, -24);
}

static double draw_gamma(struct draws *draws, double shape)
{
    if (shape < 1)
        return NAN;
    for (double d = shape - 1.0 / 3;;) {
        next_block(draws);
        const double *u = draws->uniform;
        double z = sqrt(-2 * log(1 - u[0])) * cos(2 * M_PI * u[1]), v = pow(1 + z / sqrt(9 * d), 3);
        if (v > 0 && log(1 - u[2]) <= z * z / 2 + d - d * v + d * log(v))
            return d * v;
    }
}

static int draw_binomial(struct draws *draws, int n, double chance)
{
    int successes = 0;
    while (n > 16) {
        int rank = n / 2 + 1;
        double below = draw_gamma(draws, rank);
        double middle = below / (below + draw_gamma(draws, n + 1 - rank));
        if (middle < chance) {
            successes += rank;
            n -= rank;
            chance = (chance - middle) / (1 - middle);
        } else {
            n = rank - 1;
            chance /= middle;
        }
    }
    for (; n > 0; n--) {
        next_block(draws);
        successes += draws->uniform[0] < chance;
    }
    return successes;
}

static struct tensor sample(const struct node_spec *node, const struct tensor *in)
{
    struct tensor out = tensor_zeros(in[1].shape);
    FOR_EACH_PLACE(i, out) {
        struct draws draws = {(uint32_t)i, (uint32_t)in[0].data[0], .seed = whole(node, "seed", 0)};
        int n = (int)in[1].data[i];
        if (IS("random_gamma"))
            out.data[i] = draw_gamma(&draws, in[1].data[i]);
        else if (in[2].data[i] > 0.5)
            out.data[i] = n - draw_binomial(&draws, n, 1 - in[2].data[i]);
        else
            out.data[i] = draw_binomial(&draws, n, in[2].data[i]);
    }
    return out;
}

int reference_numerics(const struct node_spec *node, const struct tensor *in, struct tensor *out)
{
    if (IS("fft")) {
        fft(node, in, out);
        return 2;
    }
    if (IS("argsort"))
        *out = argsort(node, in[0]);
    else if (IS("searchsorted"))
        *out = searchsorted(node, in);
    else if (strstr(node->operation, "segment_"))
        *out = segments(node, in[0], in[1]);
    else if (IS("slice_at") || IS("slice_update"))
        *out = block(node, in);
    else if (IS("random_gamma") || IS("random_binomial"))
        *out = sample(node, in);
    else
        return 0;
    return 1;
}
