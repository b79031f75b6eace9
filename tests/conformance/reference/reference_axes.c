/* Reductions, ranks and losses. */
#include "reference_parts.h"

static struct tensor reduce(const struct node_spec *node, struct tensor x)
{
    struct attribute axes = attribute(node, "axes");
    struct shape kept = x.shape, squeezed = {.dtype = x.shape.dtype};
    for (int axis = 0; axis < x.shape.rank; axis++) {
        bool chosen = !axes.name;
        for (int i = 0; i < axes.count; i++)
            chosen |= axes.integers[i] == axis || axes.integers[i] == axis - x.shape.rank;
        if (chosen)
            kept.dims[axis] = 1;
        else
            squeezed.dims[squeezed.rank++] = x.shape.dims[axis];
    }
    bool multiplies = IS("prod"), largest = IS("max"), smallest = IS("min");
    double scale = IS("mean") ? (double)shape_elements(kept) / shape_elements(x.shape) : 1;
    struct tensor out = tensor_zeros(kept);
    FOR_EACH_PLACE(i, out)
        out.data[i] = largest || smallest ? NAN : (double)multiplies;
    FOR_EACH_PLACE(i, x) {
        double *to = element_at(out, kept.rank, place_of(x.shape, i));
        if (largest || smallest)
            *to = largest ? fmax(*to, x.data[i]) : fmin(*to, x.data[i]);
        else
            *to = multiplies ? *to * x.data[i] : *to + x.data[i] * scale;
    }
    out.shape = attribute(node, "keepdims").number == 1 ? kept : squeezed;
    return out;
}

/* Each line is `length` elements that are `stride` apart. */
static void of_line(const struct node_spec *node, double *out, const double *x, ptrdiff_t length,
                    ptrdiff_t stride)
{
    bool logarithm = IS("log_softmax"), sums = IS("cumsum"), reverse = whole(node, "reverse", 0);
    bool multiplies = IS("cumprod");
    double sum = multiplies;
    for (ptrdiff_t i = 0; i < length; i++) {
        ptrdiff_t at = (reverse ? length - 1 - i : i) * stride;
        out[at] = sum = multiplies ? sum * x[at] : sum + (sums ? x[at] : exp(x[at]));
    }
    for (ptrdiff_t at = 0; !sums && !multiplies && at < length * stride; at += stride)
        out[at] = logarithm ? x[at] - log(sum) : exp(x[at]) / sum;
}

static struct tensor by_line(const struct node_spec *node, struct tensor x)
{
    int axis = axis_of(node, x.shape), length = x.shape.dims[axis], lines = 0;
    ptrdiff_t stride = shape_product(x.shape, axis + 1, x.shape.rank);
    struct shape shape = dropping(x.shape, axis);
    shape.dtype = DTYPE_INT32;
    int sign = IS("argmax") - IS("argmin");
    struct tensor out = tensor_zeros(sign ? shape : x.shape);
    FOR_EACH_PLACE(i, x) {
        if (i / stride % length != 0)
            continue;
        if (!sign) {
            of_line(node, out.data + i, x.data + i, length, stride);
            continue;
        }
        int best = 0;
        for (int k = 1; k < length; k++)
            best = sign * x.data[i + k * stride] > sign * x.data[i + best * stride] ? k : best;
        out.data[lines++] = best;
    }
    return out;
}

/* How many of a row exceed one element, or are equal to it and come before `tie_limit`. */
static int ahead_of(const double *row, int width, int which, int tie_limit)
{
    int ahead = 0;
    for (int i = 0; i < width; i++)
        ahead += row[i] > row[which] || (row[i] == row[which] && i < tie_limit);
    return ahead;
}

void reference_top_k(const struct node_spec *node, struct tensor x, struct tensor *out)
{
    int width = shape_width(x.shape), k = whole(node, "k", 0);
    struct shape shape = x.shape;
    shape.dims[shape.rank - 1] = k;
    out[0] = tensor_zeros(shape);
    shape.dtype = DTYPE_INT32;
    out[1] = tensor_zeros(shape);
    FOR_EACH_PLACE(i, x) {
        int rank = ahead_of(x.data + i - i % width, width, i % width, i % width);
        if (rank < k) {
            out[0].data[i / width * k + rank] = x.data[i];
            out[1].data[i / width * k + rank] = i % width;
        }
    }
}

static struct tensor sum_above(const struct tensor *in)
{
    struct tensor out = tensor_zeros(in[2].shape);
    FOR_EACH_PLACE(i, out)
        for (int k = shape_elements(in[0].shape) - 1; k >= 0; k--)
            out.data[i] += in[0].data[k] > in[2].data[i] ? in[1].data[k] : 0;
    return out;
}

static double of_row(const struct node_spec *node, const double *x, struct tensor targets,
                     ptrdiff_t row, int width)
{
    if (IS("in_top_k"))
        return ahead_of(x, width, (int)targets.data[row], 0) < whole(node, "k", 0);
    double sum = 0, loss = 0;
    for (int i = 0; i < width; i++)
        sum += exp(x[i]);
    if (IS("sparse_softmax_crossentropy"))
        return -log(exp(x[(int)targets.data[row]]) / sum);
    for (int i = 0; i < width; i++) {
        double target = targets.data[row * width + i];
        if (IS("mse"))
            loss += (x[i] - target) * (x[i] - target) / width;
        else if (IS("sigmoid_crossentropy"))
            loss += (target * log(1 + exp(-x[i])) + (1 - target) * log(1 + exp(x[i]))) / width;
        else
            loss -= target * log(exp(x[i]) / sum);
    }
    return loss;
}

static struct tensor by_row(const struct node_spec *node, const struct tensor *in)
{
    int width = shape_width(in[0].shape);
    struct shape rows = shape_without_last(in[0].shape);
    rows.dtype = DTYPE_FLOAT32;
    struct tensor out = tensor_zeros(rows);
    FOR_EACH_PLACE(row, out)
        out.data[row] = of_row(node, in[0].data + (ptrdiff_t)row * width, in[1], row, width);
    return out;
}

struct tensor reference_along_axes(const struct node_spec *node, const struct tensor *in)
{
    if (IS("sum") || IS("mean") || IS("prod") || IS("max") || IS("min"))
        return reduce(node, in[0]);
    if (IS("argmax") || IS("argmin") || IS("cumsum") || IS("cumprod") || IS("softmax") ||
        IS("log_softmax"))
        return by_line(node, in[0]);
    if (IS("mse") || IS("in_top_k") || strstr(node->operation, "entropy"))
        return by_row(node, in);
    return IS("sum_above") ? sum_above(in) : (struct tensor){0};
}
