#include "reference.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define IS(name) (strcmp(node->operation, name) == 0)

struct tensor tensor_zeros(struct shape shape)
{
    double *data = calloc((size_t)shape_elements(shape), sizeof *data);
    if (!data)
        abort();
    return (struct tensor){shape, data};
}

static struct attribute attribute(const struct node_spec *node, const char *name)
{
    for (size_t i = 0; i < node->attribute_count; i++)
        if (strcmp(node->attributes[i].name, name) == 0)
            return node->attributes[i];
    return (struct attribute){.text = ""};
}

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

static double activation(const struct node_spec *node, double x)
{
    if (IS("relu"))
        return fmax(x, 0);
    if (IS("leaky_relu"))
        return x > 0 ? x : attribute(node, "slope").number * x;
    if (IS("elu"))
        return x > 0 ? x : attribute(node, "alpha").number * (exp(x) - 1);
    if (IS("selu"))
        return 1.0507009873554805 * (x > 0 ? x : 1.6732632423543772 * (exp(x) - 1));
    if (IS("gelu"))
        return x * (1 + erf(x / sqrt(2))) / 2;
    if (IS("silu"))
        return x * sigmoid(x);
    if (IS("sigmoid"))
        return sigmoid(x);
    if (IS("hard_sigmoid"))
        return fmin(fmax(x + 3, 0), 6) / 6;
    if (IS("softplus"))
        return log(1 + exp(x));
    if (IS("softsign"))
        return x / (1 + fabs(x));
    return IS("tanh") ? tanh(x) : NAN;
}

static double of_one(const struct node_spec *node, double x)
{
    if (IS("reshape") || IS("stop_gradient"))
        return x;
    if (IS("cast"))
        return trunc(x);
    if (IS("negative"))
        return -x;
    if (IS("abs"))
        return fabs(x);
    if (IS("square"))
        return x * x;
    if (IS("sqrt"))
        return sqrt(x);
    if (IS("exp"))
        return exp(x);
    if (IS("log"))
        return log(x);
    if (IS("clip"))
        return fmin(fmax(x, attribute(node, "min").number), attribute(node, "max").number);
    return activation(node, x);
}

static double of_two(const struct node_spec *node, double x, double y)
{
    if (IS("add"))
        return x + y;
    if (IS("subtract"))
        return x - y;
    if (IS("multiply"))
        return x * y;
    if (IS("divide"))
        return x / y;
    if (IS("equal"))
        return x == y;
    return IS("greater") ? (double)(x > y) : NAN;
}

/* Where an element of `whole` falls in `part`, which broadcasts to it. */
static int broadcast_position(struct shape whole, struct shape part, int element)
{
    int position = 0, stride = 1;
    for (int back = 1; back <= part.rank; back++) {
        int length = part.dims[part.rank - back];
        position += element % whole.dims[whole.rank - back] % length * stride;
        element /= whole.dims[whole.rank - back];
        stride *= length;
    }
    return position;
}

static struct tensor binary(const struct node_spec *node, struct tensor a, struct tensor b)
{
    struct shape shape = a.shape.rank > b.shape.rank ? a.shape : b.shape;
    struct shape other = a.shape.rank > b.shape.rank ? b.shape : a.shape;
    for (int back = 1; back <= other.rank; back++)
        if (shape.dims[shape.rank - back] == 1)
            shape.dims[shape.rank - back] = other.dims[other.rank - back];
    struct tensor out = tensor_zeros(shape);
    for (int i = 0; i < shape_elements(shape); i++)
        out.data[i] = of_two(node, a.data[broadcast_position(shape, a.shape, i)],
                             b.data[broadcast_position(shape, b.shape, i)]);
    return out;
}

static struct tensor reduce(const struct node_spec *node, struct tensor x)
{
    struct attribute axes = attribute(node, "axes");
    struct shape kept = x.shape, squeezed = SCALAR_SHAPE;
    for (int axis = 0; axis < x.shape.rank; axis++) {
        bool chosen = !axes.name;
        for (int i = 0; i < axes.count; i++)
            chosen |= axes.integers[i] == axis || axes.integers[i] == axis - x.shape.rank;
        if (chosen)
            kept.dims[axis] = 1;
        else
            squeezed.dims[squeezed.rank++] = x.shape.dims[axis];
    }
    struct tensor out = tensor_zeros(attribute(node, "keepdims").number == 1 ? kept : squeezed);
    double scale = IS("mean") ? (double)shape_elements(kept) / shape_elements(x.shape) : 1;
    for (int i = 0; i < shape_elements(x.shape); i++)
        out.data[broadcast_position(x.shape, kept, i)] += x.data[i] * scale;
    return out;
}

static double dot(const double *x, struct tensor w, int column)
{
    double sum = 0;
    for (int k = 0; k < w.shape.dims[0]; k++)
        sum += x[k] * w.data[k * w.shape.dims[1] + column];
    return sum;
}

static struct tensor dense(const struct node_spec *node, const struct tensor *in)
{
    ptrdiff_t depth = in[1].shape.dims[0];
    int columns = in[1].shape.dims[1];
    struct shape shape = in[0].shape;
    shape.dims[shape.rank - 1] = columns;
    struct tensor out = tensor_zeros(shape);
    for (int i = 0; i < shape_elements(shape); i++)
        out.data[i] = dot(in[0].data + i / columns * depth, in[1], i % columns) +
                      (node->input_count > 2 ? in[2].data[i % columns] : 0);
    return out;
}

static double loss_term(const struct node_spec *node, double x, double share, double target,
                        int width)
{
    if (IS("mse"))
        return (x - target) * (x - target) / width;
    if (IS("sigmoid_crossentropy"))
        return -(target * log(sigmoid(x)) + (1 - target) * log(sigmoid(-x))) / width;
    return -target * log(share);
}

static struct tensor by_row(const struct node_spec *node, const struct tensor *in)
{
    int width = shape_width(in[0].shape);
    struct shape rows = shape_without_last(in[0].shape);
    rows.dtype = IS("argmax") ? DTYPE_INT32 : DTYPE_FLOAT32;
    struct tensor out = tensor_zeros(IS("softmax") ? in[0].shape : rows);
    for (ptrdiff_t row = 0; row < shape_elements(rows); row++) {
        const double *x = in[0].data + row * width;
        double sum = 0;
        for (int i = 0; i < width; i++)
            sum += exp(x[i]);
        for (int i = 0; i < width; i++) {
            if (IS("softmax"))
                out.data[row * width + i] = exp(x[i]) / sum;
            else if (IS("argmax"))
                out.data[row] = x[i] > x[(int)out.data[row]] ? i : out.data[row];
            else if (IS("sparse_softmax_crossentropy"))
                out.data[row] -= in[1].data[row] == i ? log(exp(x[i]) / sum) : 0;
            else
                out.data[row] +=
                    loss_term(node, x[i], exp(x[i]) / sum, in[1].data[row * width + i], width);
        }
    }
    return out;
}

static struct shape elementwise_shape(const struct node_spec *node, struct shape from)
{
    struct attribute target = attribute(node, "shape");
    struct shape shape = from;
    if (IS("cast"))
        shape.dtype = attribute(node, "dtype").text[0] == 'i' ? DTYPE_INT32 : DTYPE_FLOAT32;
    if (!IS("reshape"))
        return shape;
    shape.rank = target.count;
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = target.integers[axis] ? (int)target.integers[axis] : from.dims[axis];
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] < 0)
            shape.dims[axis] = shape_elements(from) / -shape_elements(shape);
    return shape;
}

int reference_run(const struct node_spec *node, const struct tensor *inputs,
                  struct tensor results[MAX_RESULTS])
{
    if (IS("lstm") || IS("gru") || IS("simple_rnn"))
        return reference_recurrent(node, inputs, results);
    if (IS("constant")) {
        results[0] = tensor_zeros(SCALAR_SHAPE);
        results[0].data[0] = attribute(node, "value").number;
    } else if (IS("dense")) {
        results[0] = dense(node, inputs);
    } else if (IS("sum") || IS("mean")) {
        results[0] = reduce(node, inputs[0]);
    } else if (IS("softmax") || IS("argmax") || IS("mse") || strstr(node->operation, "entropy")) {
        results[0] = by_row(node, inputs);
    } else if (node->input_count == 2) {
        results[0] = binary(node, inputs[0], inputs[1]);
    } else {
        results[0] = tensor_zeros(elementwise_shape(node, inputs[0].shape));
        for (int i = 0; i < shape_elements(inputs[0].shape); i++)
            results[0].data[i] = of_one(node, inputs[0].data[i]);
    }
    return 1;
}
