/* Convolution and pooling along one to three axes, with the channels last. */
#include "engine/graph/ops/family.h"

#include <inttypes.h>

static void differentiate_pass(struct builder *builder, struct instruction *instruction);

static struct value *build_pass(struct builder *builder, struct convolution_params p,
                                enum convolution_pass pass, struct shape shape, struct value *first,
                                struct value *second, struct value *bias)
{
    struct value *out = build_value(builder, shape);
    struct instruction *instruction =
        build(builder, INSTRUCTION_CONVOLUTION, 1, OPERANDS(out, first, second, bias));
    p.pass = (int32_t)pass;
    instruction->params.kernel.convolution = p;
    instruction->differentiate =
        pass == PASS_FIND_MAXIMA ? differentiate_nothing : differentiate_pass;
    return out;
}

static void add_pass(struct builder *builder, struct convolution_params p,
                     enum convolution_pass pass, struct value *to, struct value *first,
                     struct value *second)
{
    if (to->varies)
        add_gradient(builder, to, build_pass(builder, p, pass, to->shape, first, second, NULL));
}

/* The three passes of a convolution are the derivatives of one sum of products x kernel y. So the
 * gradient of an input is the pass that gives it, with the output's gradient for the output. */
static void differentiate_pass(struct builder *builder, struct instruction *instruction)
{
    struct convolution_params p = instruction->params.kernel.convolution;
    struct value *d = instruction->operands[0]->gradient, *first = instruction->operands[1];
    struct value *second = instruction->operands[2], *bias = instruction->operands[3];
    if (p.pass == PASS_CONVOLVE) {
        add_pass(builder, p, PASS_TRANSPOSED, first, d, second);
        add_pass(builder, p, PASS_KERNEL_GRADIENT, second, first, d);
    } else if (p.pass == PASS_TRANSPOSED) {
        add_pass(builder, p, PASS_CONVOLVE, first, d, second);
        add_pass(builder, p, PASS_KERNEL_GRADIENT, second, d, first);
    } else if (p.pass == PASS_KERNEL_GRADIENT) {
        add_pass(builder, p, PASS_TRANSPOSED, first, second, d);
        add_pass(builder, p, PASS_CONVOLVE, second, first, d);
    } else {
        add_pass(builder, p, p.pass == PASS_POOL ? PASS_UNPOOL : PASS_POOL, first, d, second);
    }
    if (bias && bias->varies)
        add_gradient(builder, bias, build_sum_to(builder, d, bias->shape));
}

/* The axes of a node's windows, as it gives them. */
struct sliding {
    int count;
    int64_t sizes[SPATIAL_AXES], strides[SPATIAL_AXES], dilations[SPATIAL_AXES];
    enum padding {
        PADDING_VALID,
        PADDING_SAME,
        PADDING_CAUSAL
    } padding;
    int64_t pads[2 * SPATIAL_AXES]; /* before and after each axis */
};

static const char *const convolution_paddings[] = {"valid", "same", "causal", NULL};
static const char *const pool_paddings[] = {"valid", "same", NULL};

/* Leaves `numbers` as they are if the node does not have the attribute. */
static void read_integers(struct builder *builder, const char *name, int count, int64_t least,
                          int64_t *numbers)
{
    const struct attribute *attribute = node_attribute(builder->node, name);
    for (int i = 0; attribute && i < count; i++) {
        if (attribute->count == count && attribute->integers[i] >= least &&
            attribute->integers[i] <= INT32_MAX)
            numbers[i] = attribute->integers[i];
        else
            (void)BUILD_FAIL(builder, OPERATIONS_HINT,
                             "\"%s\" must be %d whole numbers from %" PRId64 " to %d", name, count,
                             least, INT32_MAX);
    }
}

/* `kernel` is NULL for a pool. */
static struct sliding read_sliding(struct builder *builder, const struct value *x,
                                   const struct value *kernel, int64_t least_pad)
{
    struct sliding s = {x->shape.rank - 2, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, PADDING_VALID, {0}};
    if (s.count < 1 || s.count > SPATIAL_AXES)
        (void)BUILD_FAIL(builder, "Give it a batch axis, one to three more, and then the channels.",
                         "The input has shape %s", shape_text(x->shape).text);
    else if (kernel && kernel->shape.rank != x->shape.rank)
        (void)BUILD_FAIL(builder, "A kernel has as many axes as the input.",
                         "The kernel has shape %s, and the input %s",
                         shape_text(kernel->shape).text, shape_text(x->shape).text);
    if (builder->failed || !require_float(builder, "input", x) ||
        (kernel && !require_float(builder, "kernel", kernel)))
        return (struct sliding){0};
    read_integers(builder, "sizes", s.count, 1, s.sizes);
    for (int i = 0; i < s.count; i++) {
        s.sizes[i] = kernel ? kernel->shape.dims[i] : s.sizes[i];
        s.strides[i] = kernel ? 1 : s.sizes[i];
    }
    read_integers(builder, "strides", s.count, 1, s.strides);
    read_integers(builder, "dilations", s.count, 1, s.dilations);
    read_integers(builder, "pads", 2 * s.count, least_pad, s.pads);
    s.padding = choice_attribute(builder, "padding", kernel ? convolution_paddings : pool_paddings);
    if (s.padding != PADDING_VALID && node_attribute(builder->node, "pads"))
        (void)BUILD_FAIL(builder, "Give only one of them.", "It has both \"padding\" and \"pads\"");
    return s;
}

static int64_t span_of(const struct sliding *s, int axis)
{
    return (s->sizes[axis] - 1) * s->dilations[axis] + 1;
}

static struct spatial_axis checked_spatial_axis(struct builder *builder, const struct sliding *s,
                                                int axis, int64_t input, int64_t output,
                                                int64_t before)
{
    int64_t extent = GREATER((output - 1) * s->strides[axis] + span_of(s, axis), before + input);
    if (extent > INT32_MAX)
        (void)BUILD_FAIL(builder, "Use a narrower window, or less dilation, stride or padding.",
                         "With its padding, axis %d would have %" PRId64 " steps", axis + 1,
                         extent);
    return (struct spatial_axis){(int32_t)input,
                                 (int32_t)output,
                                 (int32_t)s->sizes[axis],
                                 output > 1 ? (int32_t)s->strides[axis] : 1,
                                 s->sizes[axis] > 1 ? (int32_t)s->dilations[axis] : 1,
                                 (int32_t)before};
}

static struct spatial_axis slide_along(struct builder *builder, const struct sliding *s, int axis,
                                       int64_t steps)
{
    const int64_t *pads = s->pads + (ptrdiff_t)2 * axis;
    int64_t span = span_of(s, axis), stride = s->strides[axis], padded = pads[0] + steps + pads[1];
    bool is_valid = s->padding == PADDING_VALID;
    if (span > (is_valid ? padded : INT32_MAX)) {
        (void)BUILD_FAIL(builder,
                         is_valid ? "Use longer sequences, a narrower window or padding."
                                  : "Use a narrower window or less dilation.",
                         "A window spans %" PRId64 " steps, and a sequence has %" PRId64, span,
                         padded);
        return (struct spatial_axis){0};
    }
    int64_t count = DIVIDE_UP(is_valid ? padded - span + 1 : steps, stride);
    int64_t excess = GREATER((count - 1) * stride + span - steps, 0);
    int64_t before = is_valid ? pads[0] : (s->padding == PADDING_CAUSAL ? span - 1 : excess / 2);
    return checked_spatial_axis(builder, s, axis, steps, count, before);
}

/* The axis of the convolution that would give `steps` windows. */
static struct spatial_axis spread_along(struct builder *builder, const struct sliding *s, int axis,
                                        int64_t steps)
{
    const int64_t *pads = s->pads + (ptrdiff_t)2 * axis;
    int64_t whole = (steps - 1) * s->strides[axis] + span_of(s, axis);
    if (pads[0] < 0 || pads[0] + pads[1] >= whole) {
        (void)BUILD_FAIL(
            builder, "Crop less, or use longer sequences. Only the second number may be negative.",
            "%" PRId64 " and %" PRId64 " steps cannot be cropped from the %" PRId64 " of axis %d",
            pads[0], pads[1], whole, axis + 1);
        return (struct spatial_axis){0};
    }
    return checked_spatial_axis(builder, s, axis, whole - pads[0] - pads[1], steps, pads[0]);
}

/* Completes `p`, and gives the shape of the result. */
static struct shape place_windows(struct builder *builder, const struct sliding *s,
                                  struct shape from, struct convolution_params *p)
{
    bool spreads = p->pass == PASS_TRANSPOSED;
    int64_t dims[MAX_RANK] = {from.dims[0]};
    p->batch = from.dims[0];
    for (int i = 0; i < SPATIAL_AXES; i++) {
        int axis = i - (SPATIAL_AXES - s->count);
        p->axes[i] = (struct spatial_axis){1, 1, 1, 1, 1, 0};
        if (axis < 0)
            continue;
        p->axes[i] = (spreads ? spread_along : slide_along)(builder, s, axis, from.dims[axis + 1]);
        dims[axis + 1] = spreads ? p->axes[i].input : p->axes[i].output;
    }
    dims[s->count + 1] = spreads ? p->channels : p->filters;
    return checked_shape(builder, DTYPE_FLOAT32, dims, s->count + 2);
}

static bool is_pointwise(const struct convolution_params *p)
{
    for (const struct spatial_axis *a = p->axes; a < p->axes + SPATIAL_AXES; a++)
        if (a->size > 1 || a->stride > 1 || a->before > 0 || a->input != a->output)
            return false;
    return p->groups == 1;
}

/* Each channel `times` over, side by side. */
static struct value *repeat_channels(struct builder *builder, struct value *x, int32_t times)
{
    int32_t count = shape_elements(x->shape);
    struct shape shape =
        with_length(builder, x->shape, x->shape.rank - 1, (int64_t)shape_width(x->shape) * times);
    if (builder->failed)
        return &builder->placeholder;
    struct value *column = build_reshape(builder, x, SHAPE(count, 1));
    return build_reshape(builder, build_broadcast(builder, column, SHAPE(count, times)), shape);
}

/* Below this many filters for each channel, a depthwise pass over copies of the channels is faster
 * than a narrow product for each. */
#define LEAST_FILTERS_OF_A_GROUP 16

static struct value *build_convolution(struct builder *builder, const struct sliding *s,
                                       struct value **inputs)
{
    struct value *x = inputs[0], *kernel = inputs[1], *bias = inputs[2];
    if (builder->failed)
        return &builder->placeholder;
    int32_t channels = shape_width(x->shape), filters = shape_width(kernel->shape);
    int32_t in_group = kernel->shape.dims[s->count], groups = channels / in_group;
    if (channels % in_group != 0 || filters % groups != 0)
        return BUILD_FAIL(
            builder,
            "A kernel is (sizes, channels / groups, filters), and each group has as many filters.",
            "A kernel of shape %s does not suit %d channels", shape_text(kernel->shape).text,
            channels);
    struct convolution_params p = {.channels = channels, .filters = filters, .groups = groups};
    struct shape shape = place_windows(builder, s, x->shape, &p);
    if (builder->failed || (bias && !require_shape(builder, "bias", bias, SHAPE(filters))))
        return &builder->placeholder;
    if (is_pointwise(&p))
        return build_dense(builder, x, build_reshape(builder, kernel, SHAPE(channels, filters)),
                           bias);
    if (in_group == 1 && groups > 1 && filters > groups &&
        filters / groups < LEAST_FILTERS_OF_A_GROUP) {
        x = repeat_channels(builder, x, filters / groups);
        p.channels = p.groups = filters;
    }
    return build_pass(builder, p, PASS_CONVOLVE, shape, x, kernel, bias);
}

static void lower_conv(struct builder *builder, struct value **inputs, struct value **results)
{
    struct sliding s = read_sliding(builder, inputs[0], inputs[1], 0);
    results[0] = build_convolution(builder, &s, inputs);
}

static void lower_conv1d(struct builder *builder, struct value **inputs, struct value **results)
{
    struct sliding s = {.count = 1, .sizes = {inputs[1]->shape.dims[0]}};
    s.strides[0] = whole_attribute(builder, "stride", 1, 1, INT32_MAX);
    s.dilations[0] = whole_attribute(builder, "dilation", 1, 1, INT32_MAX);
    s.padding = choice_attribute(builder, "padding", convolution_paddings);
    if (require_shape(builder, "kernel", inputs[1],
                      SHAPE(FREE_AXIS, shape_width(inputs[0]->shape), FREE_AXIS)) &&
        require_shape(builder, "input", inputs[0], SHAPE(FREE_AXIS, FREE_AXIS, FREE_AXIS)))
        results[0] = build_convolution(builder, &s, inputs);
}

static void lower_transposed(struct builder *builder, struct value **inputs, struct value **results)
{
    struct value *y = inputs[0], *kernel = inputs[1], *bias = inputs[2];
    struct sliding s = read_sliding(builder, y, kernel, -INT32_MAX);
    int32_t groups = (int32_t)whole_attribute(builder, "groups", 1, 1, INT32_MAX);
    int32_t filters = shape_width(y->shape);
    if (shape_width(kernel->shape) != filters || filters % groups != 0)
        (void)BUILD_FAIL(
            builder,
            "A kernel is (sizes, filters / groups, channels), and each group has as many channels.",
            "A kernel of shape %s does not suit %d channels in %d groups",
            shape_text(kernel->shape).text, filters, groups);
    if (builder->failed)
        return;
    struct convolution_params p = {.pass = PASS_TRANSPOSED,
                                   .channels = kernel->shape.dims[s.count] * groups,
                                   .filters = filters,
                                   .groups = groups};
    struct shape shape = place_windows(builder, &s, y->shape, &p);
    if (!bias || require_shape(builder, "bias", bias, SHAPE(p.channels)))
        results[0] = build_pass(builder, p, PASS_TRANSPOSED, shape, y, kernel, bias);
}

/* Drops the taps that are padding in every window, so that the work is bounded by the data. */
static void trim_window(struct spatial_axis *a)
{
    int32_t before = LESSER(a->before, (a->output - 1) * a->stride);
    a->size = LESSER(a->size - (a->before - before), a->input + before);
    a->before = before;
}

static struct value *build_pool(struct builder *builder, const struct sliding *s, struct value *x)
{
    for (int i = 0; i < 2 * s->count; i++)
        if (s->pads[i] >= s->sizes[i / 2])
            (void)BUILD_FAIL(builder, "Pad by less than the size of a window.",
                             "A window along axis %d could hold nothing but padding", i / 2 + 1);
    if (builder->failed)
        return &builder->placeholder;
    int32_t channels = shape_width(x->shape);
    struct convolution_params p = {.channels = channels, .filters = channels, .groups = channels};
    struct shape shape = place_windows(builder, s, x->shape, &p), positions = shape;
    if (builder->failed)
        return &builder->placeholder;
    for (int i = 0; i < SPATIAL_AXES; i++)
        trim_window(&p.axes[i]);
    positions.dtype = DTYPE_INT32;
    struct value *maxima = builder->node->operation->variant == REDUCE_MAX
                               ? build_pass(builder, p, PASS_FIND_MAXIMA, positions, x, NULL, NULL)
                               : NULL;
    return build_pass(builder, p, PASS_POOL, shape, x, maxima, NULL);
}

static void lower_pool(struct builder *builder, struct value **inputs, struct value **results)
{
    struct sliding s = read_sliding(builder, inputs[0], NULL, 0);
    results[0] = build_pool(builder, &s, inputs[0]);
}

static void lower_pool1d(struct builder *builder, struct value **inputs, struct value **results)
{
    struct sliding s = {.count = 1, .dilations = {1}};
    s.sizes[0] = whole_attribute(builder, "size", 1, 1, INT32_MAX);
    s.strides[0] = whole_attribute(builder, "stride", s.sizes[0], 1, INT32_MAX);
    s.padding = choice_attribute(builder, "padding", pool_paddings);
    if (require_shape(builder, "input", inputs[0], SHAPE(FREE_AXIS, FREE_AXIS, FREE_AXIS)))
        results[0] = build_pool(builder, &s, inputs[0]);
}

#define STEPPING OPTIONAL_INTEGERS("strides"), OPTIONAL_INTEGERS("pads")
#define POOL_ATTRIBUTES {"sizes", ATTRIBUTE_INTEGERS, true}, STEPPING, OPTIONAL_TEXT("padding")
#define POOL1D_ATTRIBUTES NUMBER("size"), OPTIONAL_NUMBER("stride"), OPTIONAL_TEXT("padding")

const struct operation convolution_operations[] = {
    {"conv", 2, 3, 1, lower_conv,
     .attributes = {STEPPING, OPTIONAL_INTEGERS("dilations"), OPTIONAL_TEXT("padding"), PRECISION},
     BY_ROW(INPUT(0))},
    {"conv_transpose", 2, 3, 1, lower_transposed,
     .attributes = {STEPPING, OPTIONAL_INTEGERS("dilations"), OPTIONAL_NUMBER("groups"), PRECISION},
     BY_ROW(INPUT(0))},
    {"max_pool", 1, 1, 1, lower_pool, REDUCE_MAX, .attributes = {POOL_ATTRIBUTES},
     BY_ROW(INPUT(0))},
    {"average_pool", 1, 1, 1, lower_pool, REDUCE_SUM, .attributes = {POOL_ATTRIBUTES},
     BY_ROW(INPUT(0))},
    {"conv1d", 2, 3, 1, lower_conv1d,
     .attributes = {OPTIONAL_NUMBER("stride"), OPTIONAL_NUMBER("dilation"),
                    OPTIONAL_TEXT("padding"), PRECISION},
     BY_ROW(INPUT(0))},
    {"max_pool1d", 1, 1, 1, lower_pool1d, REDUCE_MAX, .attributes = {POOL1D_ATTRIBUTES},
     BY_ROW(INPUT(0))},
    {"average_pool1d", 1, 1, 1, lower_pool1d, REDUCE_SUM, .attributes = {POOL1D_ATTRIBUTES},
     BY_ROW(INPUT(0))},
    {0},
};
