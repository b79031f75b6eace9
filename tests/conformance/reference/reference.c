/* Sources, random numbers, products and windows, and the way to the other parts. */
#include "reference_parts.h"

struct tensor tensor_zeros(struct shape shape)
{
    double *data = calloc((size_t)shape_elements(shape), sizeof *data);
    if (!data)
        abort();
    return (struct tensor){shape, data};
}

static struct tensor source(const struct node_spec *node, const struct tensor *in)
{
    bool is_int = IS("length") || IS("arange") || attribute(node, "dtype").text[0] == 'i';
    struct shape shape =
        IS("arange") ? SHAPE(whole(node, "count", 0)) : shape_of(node, DTYPE_FLOAT32);
    shape.dtype = is_int ? DTYPE_INT32 : DTYPE_FLOAT32;
    struct tensor out = tensor_zeros(shape);
    FOR_EACH_PLACE(i, out)
        out.data[i] = IS("arange") ? i : attribute(node, "value").number;
    if (IS("length"))
        out.data[0] = in[0].shape.dims[axis_of(node, in[0].shape)];
    return out;
}

void reference_philox(uint32_t counter[4], uint32_t key_0, uint32_t key_1)
{
    for (uint32_t iteration = 0; iteration < 10; iteration++) {
        uint64_t even = 0xd2511f53ull * counter[0], odd = 0xcd9e8d57ull * counter[2];
        uint32_t next[] = {(uint32_t)(odd >> 32) ^ counter[1] ^ (key_0 + iteration * 0x9e3779b9u),
                           (uint32_t)odd,
                           (uint32_t)(even >> 32) ^ counter[3] ^ (key_1 + iteration * 0xbb67ae85u),
                           (uint32_t)even};
        memcpy(counter, next, sizeof next);
    }
}

static double uniform(const struct node_spec *node, double step, int element)
{
    uint32_t counter[4] = {(uint32_t)element / 4, (uint32_t)step};
    reference_philox(counter, (uint32_t)attribute(node, "seed").number,
                     (uint32_t)attribute(node, "stream").number);
    return ldexp(counter[element % 4] >> 8, -24);
}

static struct tensor draw(const struct node_spec *node, double step)
{
    struct tensor out = tensor_zeros(shape_of(node, DTYPE_FLOAT32));
    FOR_EACH_PLACE(i, out) {
        double radius = sqrt(-2 * log(1 - uniform(node, step, i - i % 2)));
        double angle = 2 * M_PI * uniform(node, step, i - i % 2 + 1);
        out.data[i] = IS("random_uniform") ? uniform(node, step, i)
                                           : radius * (i % 2 ? sin(angle) : cos(angle));
    }
    return out;
}

static struct tensor dropout(const struct node_spec *node, struct tensor x, double step)
{
    struct attribute noise = attribute(node, "noise_shape");
    struct shape shared = x.shape;
    for (int back = 1; noise.name && back <= shared.rank; back++)
        if (back > noise.count || noise.integers[noise.count - back] == 1)
            shared.dims[shared.rank - back] = 1;
    struct tensor mask = tensor_zeros(shared), out = tensor_zeros(x.shape);
    double rate = (float)attribute(node, "rate").number;
    FOR_EACH_PLACE(i, mask)
        mask.data[i] = (uniform(node, step, i) >= rate) / (1 - rate);
    FOR_EACH_PLACE(i, out)
        out.data[i] = x.data[i] * *element_at(mask, x.shape.rank, place_of(x.shape, i));
    free(mask.data);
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

static struct tensor matmul(const struct node_spec *node, struct tensor a, struct tensor b)
{
    int transpose_a = whole(node, "transpose_a", 0), transpose_b = whole(node, "transpose_b", 0);
    struct shape left = a.shape, right = b.shape;
    int depth = left.dims[left.rank - 1 - transpose_a];
    left.dims[left.rank - 2] = a.shape.dims[left.rank - 2 + transpose_a];
    right.dims[right.rank - 1] = b.shape.dims[right.rank - 1 - transpose_b];
    left.dims[left.rank - 1] = right.dims[right.rank - 2] = 1;
    struct tensor out = tensor_zeros(broadcast_shape(left, right));
    int rank = out.shape.rank;
    FOR_EACH_PLACE(i, out) {
        struct place place = place_of(out.shape, i), in_a = place, in_b = place;
        in_a.at[rank - 2 + transpose_a] = place.at[rank - 2];
        in_b.at[rank - 1 - transpose_b] = place.at[rank - 1];
        in_a.at[rank - 1 - transpose_a] = in_b.at[rank - 2 + transpose_b] = 0;
        const double *row = element_at(a, rank, in_a), *column = element_at(b, rank, in_b);
        ptrdiff_t along_a = transpose_a ? shape_width(a.shape) : 1,
                  along_b = transpose_b ? 1 : shape_width(b.shape);
        for (ptrdiff_t k = 0; k < depth; k++)
            out.data[i] += row[k * along_a] * column[k * along_b];
    }
    return out;
}

/* A convolution or a pooling: the sequence is padded, and a window starts at every stride. */
static struct tensor slide(const struct node_spec *node, const struct tensor *in)
{
    bool convolves = IS("conv1d"), averages = IS("average_pool1d");
    int steps = in[0].shape.dims[1], features = in[0].shape.dims[2];
    int width = convolves ? in[1].shape.dims[0] : whole(node, "size", 0);
    int stride = whole(node, "stride", convolves ? 1 : width),
        dilation = whole(node, "dilation", 1);
    assert(stride > 0);
    int span = (width - 1) * dilation + 1, before = 0, after = 0;
    if (strcmp(attribute(node, "padding").text, "causal") == 0)
        before = span - 1;
    if (strcmp(attribute(node, "padding").text, "same") == 0) {
        int total = (int)fmax(span - (steps % stride ? steps % stride : stride), 0);
        before = total / 2;
        after = total - before;
    }
    struct tensor out =
        tensor_zeros(SHAPE(in[0].shape.dims[0], (before + steps + after - span) / stride + 1,
                           convolves ? in[1].shape.dims[2] : features));
    FOR_EACH_PLACE(i, out) {
        struct place place = place_of(out.shape, i);
        int column = place.at[2], seen = 0;
        double sum = node->input_count > 2 ? in[2].data[column] : 0, largest = -INFINITY;
        for (int k = 0; k < width; k++) {
            int step = place.at[1] * stride + k * dilation - before;
            if (step < 0 || step >= steps)
                continue;
            const double *x = element_at(in[0], 3, (struct place){{place.at[0], step, 0}});
            for (int feature = 0; convolves && feature < features; feature++)
                sum +=
                    x[feature] * in[1].data[(k * features + feature) * out.shape.dims[2] + column];
            if (!convolves) {
                sum += x[column];
                largest = fmax(largest, x[column]);
            }
            seen++;
        }
        out.data[i] = convolves ? sum : (averages ? sum / seen : largest);
    }
    return out;
}

static struct tensor only_result(const struct node_spec *node, const struct tensor *in)
{
    if (IS("constant") || IS("fill") || IS("length") || IS("arange"))
        return source(node, in);
    if (IS("random_uniform") || IS("random_normal"))
        return draw(node, in[0].data[0]);
    if (IS("dropout"))
        return dropout(node, in[0], in[1].data[0]);
    if (IS("dense"))
        return dense(node, in);
    if (IS("matmul"))
        return matmul(node, in[0], in[1]);
    if (IS("conv1d") || IS("max_pool1d") || IS("average_pool1d"))
        return slide(node, in);
    struct tensor out = reference_elementwise(node, in);
    out = out.data ? out : reference_movement(node, in);
    out = out.data ? out : reference_along_axes(node, in);
    if (!out.data)
        abort();
    return out;
}

int reference_run(const struct node_spec *node, const struct tensor *inputs,
                  struct tensor results[MAX_RESULTS])
{
    if (IS("lstm") || IS("gru") || IS("simple_rnn"))
        return reference_recurrent(node, inputs, results);
    if (IS("top_k")) {
        reference_top_k(node, inputs[0], results);
        return 2;
    }
    int count = reference_convolution(node, inputs, results);
    count = count ? count : reference_attention(node, inputs, results);
    count = count ? count : reference_ctc(node, inputs, results);
    count = count ? count : reference_numerics(node, inputs, results);
    if (count)
        return count;
    results[0] = only_result(node, inputs);
    return 1;
}
