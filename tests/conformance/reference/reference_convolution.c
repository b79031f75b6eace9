/* Convolution and pooling, as a loop over every window and every tap. */
#include "reference_parts.h"

struct geometry {
    int axes;
    struct shape x, y, taps;
    int strides[3], dilations[3], before[3];
};

static int integer(const struct node_spec *node, const char *name, int index, int fallback)
{
    return attribute(node, name).name ? (int)attribute(node, name).integers[index] : fallback;
}

/* x is what the windows slide over, so it is the result of a transposed convolution. */
static struct geometry geometry_of(const struct node_spec *node, const struct tensor *in)
{
    bool pools = node->input_count == 1;
    struct geometry g = {in[0].shape.rank - 2, in[0].shape, in[0].shape,
                         .taps = {.rank = in[0].shape.rank - 2}};
    assert(g.axes >= 1 && g.axes <= 3);
    for (int i = 0; i < g.axes; i++) {
        int size = pools ? integer(node, "sizes", i, 0) : in[1].shape.dims[i];
        int stride = integer(node, "strides", i, pools ? size : 1), steps = in[0].shape.dims[i + 1];
        int before = integer(node, "pads", 2 * i, 0), after = integer(node, "pads", 2 * i + 1, 0);
        assert(stride > 0);
        g.dilations[i] = integer(node, "dilations", i, 1);
        int span = (size - 1) * g.dilations[i] + 1;
        if (strcmp(attribute(node, "padding").text, "causal") == 0)
            before = span - 1;
        if (strcmp(attribute(node, "padding").text, "same") == 0) {
            int total = (int)fmax(span - (steps % stride ? steps % stride : stride), 0);
            before = total / 2;
            after = total - before;
        }
        if (IS("conv_transpose"))
            g.x.dims[i + 1] = (steps - 1) * stride + span - before - after;
        else
            g.y.dims[i + 1] = (before + steps + after - span) / stride + 1;
        g.taps.dims[i] = size;
        g.strides[i] = stride;
        g.before[i] = before;
    }
    if (IS("conv_transpose"))
        g.x.dims[g.axes + 1] = in[1].shape.dims[g.axes] * whole(node, "groups", 1);
    else if (!pools)
        g.y.dims[g.axes + 1] = shape_width(in[1].shape);
    return g;
}

/* The channels of x under one tap of the window that gives element i of y; NULL for padding. */
static double *under(const struct geometry *g, struct tensor x, int i, int tap)
{
    struct place place = place_of(g->y, i), offset = place_of(g->taps, tap);
    for (int axis = 0; axis < g->axes; axis++) {
        int *at = &place.at[axis + 1];
        *at = *at * g->strides[axis] + offset.at[axis] * g->dilations[axis] - g->before[axis];
        if (*at < 0 || *at >= g->x.dims[axis + 1])
            return NULL;
    }
    place.at[g->axes + 1] = 0;
    return element_at(x, g->axes + 2, place);
}

static struct tensor convolve(const struct node_spec *node, const struct tensor *in)
{
    struct geometry g = geometry_of(node, in);
    bool spreads = IS("conv_transpose");
    struct tensor out = tensor_zeros(spreads ? g.x : g.y);
    struct tensor x = spreads ? out : in[0], y = spreads ? in[0] : out;
    int filters = shape_width(g.y), in_group = in[1].shape.dims[g.axes];
    int groups = shape_width(g.x) / in_group;
    FOR_EACH_PLACE(i, y) {
        int filter = i % filters, first = filter / (filters / groups) * in_group;
        for (int tap = 0; tap < shape_elements(g.taps); tap++) {
            double *channels = under(&g, x, i, tap);
            for (int c = 0; channels && c < in_group; c++) {
                double weight = in[1].data[(tap * in_group + c) * filters + filter];
                if (spreads)
                    channels[first + c] += weight * y.data[i];
                else
                    y.data[i] += weight * channels[first + c];
            }
        }
    }
    for (int i = 0; node->input_count > 2 && i < shape_elements(out.shape); i++)
        out.data[i] += in[2].data[i % shape_width(out.shape)];
    return out;
}

static struct tensor pool(const struct node_spec *node, const struct tensor *in)
{
    struct geometry g = geometry_of(node, in);
    struct tensor y = tensor_zeros(g.y);
    FOR_EACH_PLACE(i, y) {
        double sum = 0, largest = -INFINITY, seen = 0;
        for (int tap = 0; tap < shape_elements(g.taps); tap++) {
            const double *channels = under(&g, in[0], i, tap);
            if (!channels)
                continue;
            sum += channels[i % shape_width(g.y)];
            largest = fmax(largest, channels[i % shape_width(g.y)]);
            seen++;
        }
        y.data[i] = IS("max_pool") ? largest : sum / seen;
    }
    return y;
}

int reference_convolution(const struct node_spec *node, const struct tensor *in, struct tensor *out)
{
    if (IS("conv") || IS("conv_transpose"))
        *out = convolve(node, in);
    else if (IS("max_pool") || IS("average_pool"))
        *out = pool(node, in);
    else
        return 0;
    return 1;
}
