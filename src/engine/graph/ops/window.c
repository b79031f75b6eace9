/* Operations that look at an axis through windows. A slice, or a padded tensor, is a single one. */
#include "engine/graph/ops/family.h"

#include "base/util.h"
#include "engine/backend/kernels/lines.h"

#include <inttypes.h>

static const struct origin_part *source_of_window(const union kernel_params *params,
                                                  const struct origin_part *parts, int32_t *element)
{
    *element = (int32_t)window_source(params->window, *element);
    return parts;
}

static void differentiate_windows(struct builder *builder, struct instruction *instruction);

static struct value *build_either_way(struct builder *builder, enum instruction_kind kind,
                                      struct value *x, struct shape shape,
                                      struct window_params params)
{
    shape.dtype = x->shape.dtype;
    struct value *out = build_value(builder, shape);
    struct instruction *instruction = build(builder, kind, 1, OPERANDS(out, x));
    instruction->params.kernel.window = params;
    instruction->differentiate = differentiate_windows;
    if (kind == INSTRUCTION_WINDOWS)
        follow_origins(builder, instruction, source_of_window, true);
    return out;
}

/* Taking windows and folding them are each other's gradient. */
static void differentiate_windows(struct builder *builder, struct instruction *instruction)
{
    struct value *d = instruction->operands[0]->gradient, *x = instruction->operands[1];
    struct window_params params = instruction->params.kernel.window;
    params.fill_bits = 0;
    bool folds = instruction->kind == INSTRUCTION_WINDOWS;
    add_gradient(builder, x,
                 build_either_way(builder, folds ? INSTRUCTION_FOLD : INSTRUCTION_WINDOWS, d,
                                  x->shape, params));
}

/* Completes `p` from x's axis. */
static struct value *build_windows(struct builder *builder, struct value *x, int axis,
                                   struct shape shape, struct window_params p)
{
    if (builder->failed)
        return &builder->placeholder;
    p.outer = shape_product(x->shape, 0, axis);
    p.length = x->shape.dims[axis];
    p.inner = shape_product(x->shape, axis + 1, x->shape.rank);
    bool in_order = (p.count == 1 || p.stride == p.width) && (p.width == 1 || p.dilation == 1);
    if (in_order && p.start == 0 && (int64_t)p.count * p.width == p.length)
        return build_reshape(builder, x, shape);
    return build_either_way(builder, INSTRUCTION_WINDOWS, x, shape, p);
}

static struct value *build_one_window(struct builder *builder, struct value *x, int axis,
                                      int32_t start, int64_t width, int32_t step,
                                      uint32_t fill_bits)
{
    struct window_params p = {.count = 1,
                              .width = (int32_t)width,
                              .start = start,
                              .stride = 1,
                              .dilation = step,
                              .fill_bits = fill_bits};
    return build_windows(builder, x, axis, with_length(builder, x->shape, axis, width), p);
}

struct value *build_slice(struct builder *builder, struct value *x, int axis, int32_t start,
                          int32_t count, int32_t step)
{
    return build_one_window(builder, x, axis, start, count, step, 0);
}

/* Python's rule: it counts from the end if negative, and stops at `least` and `most`. */
static int64_t slice_bound(struct builder *builder, const struct value *input, const char *name,
                           int64_t length, bool forward, bool is_start)
{
    int64_t least = forward ? 0 : -1, most = forward ? length : length - 1, bound = 0;
    if (!given_length(builder, input, name, &bound))
        return forward == is_start ? least : most;
    return bound < 0 ? GREATER(bound + length, least) : LESSER(bound, most);
}

static void lower_slice(struct builder *builder, struct value **inputs, struct value **results)
{
    struct shape from = inputs[0]->shape;
    int axis = axis_attribute(builder, from);
    int64_t step = whole_attribute(builder, "step", 1, -INT32_MAX, INT32_MAX);
    int64_t start = slice_bound(builder, inputs[1], "start", from.dims[axis], step > 0, true);
    int64_t stop = slice_bound(builder, inputs[2], "stop", from.dims[axis], step > 0, false);
    int64_t count = step > 0   ? DIVIDE_UP(stop - start, step)
                    : step < 0 ? DIVIDE_UP(start - stop, -step)
                               : 0;
    if (count < 1)
        (void)BUILD_FAIL(builder,
                         "A tensor cannot be empty: check the bounds, and the length of the data.",
                         "The slice from %" PRId64 " to %" PRId64 " in steps of %" PRId64
                         " takes nothing from axis %d of shape %s",
                         start, stop, step, axis, shape_text(from).text);
    results[0] =
        build_slice(builder, inputs[0], axis, (int32_t)start, (int32_t)count, (int32_t)step);
}

static void lower_pad(struct builder *builder, struct value **inputs, struct value **results)
{
    struct shape from = inputs[0]->shape;
    int axis = axis_attribute(builder, from);
    int64_t before = 0, after = 0;
    given_length(builder, inputs[1], "before", &before);
    given_length(builder, inputs[2], "after", &after);
    if (before < 0 || after < 0)
        (void)BUILD_FAIL(builder, "Use a slice to make an axis shorter.",
                         "The padding is %" PRId64 " before and %" PRId64 " after", before, after);
    results[0] =
        build_one_window(builder, inputs[0], axis, (int32_t)-before,
                         before + from.dims[axis] + after, 1, value_attribute(builder, from.dtype));
}

const struct operation window_operations[] = {
    {"slice", 1, 3, 1, lower_slice,
     .attributes = {NUMBER("axis"), OPTIONAL_NUMBER("start"), OPTIONAL_NUMBER("stop"),
                    OPTIONAL_NUMBER("step")},
     BY_ROW_UNLESS_AXIS_0(INPUT(0))},
    {"pad", 1, 3, 1, lower_pad,
     .attributes = {NUMBER("axis"), OPTIONAL_NUMBER("before"), OPTIONAL_NUMBER("after"),
                    OPTIONAL_NUMBER("value")},
     BY_ROW_UNLESS_AXIS_0(INPUT(0))},
    {0},
};
