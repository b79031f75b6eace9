#include "engine/graph/ops/arguments.h"

#include "base/util.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

int64_t whole_attribute(struct builder *builder, const char *name, int64_t fallback, int64_t least,
                        int64_t most)
{
    double number = node_number(builder->node, name, (double)fallback);
    if (number >= (double)least && number <= (double)most && number == floor(number))
        return (int64_t)number;
    (void)BUILD_FAIL(builder, OPERATIONS_HINT,
                     "\"%s\" is %.12g, but must be a whole number from %" PRId64 " to %" PRId64,
                     name, number, least, most);
    return fallback;
}

bool switch_attribute(const struct builder *builder, const char *name)
{
    return node_number(builder->node, name, 0) != 0;
}

int choice_attribute(struct builder *builder, const char *name, const char *const *choices)
{
    const struct attribute *attribute = node_attribute(builder->node, name);
    char hint[128] = "Use";
    for (int i = 0; choices[i]; i++) {
        if (!attribute || strcmp(attribute->text, choices[i]) == 0)
            return i;
        text_append(hint, sizeof hint, choices[i + 1] ? " %s%s" : " or %s%s", choices[i],
                    !choices[i + 1]  ? "."
                    : choices[i + 2] ? ","
                                     : "");
    }
    (void)BUILD_FAIL(builder, hint, "Unknown %s \"%.64s\"", name, attribute ? attribute->text : "");
    return 0;
}

enum dtype dtype_attribute(struct builder *builder)
{
    static const char *const names[] = {[DTYPE_FLOAT32] = "float32", [DTYPE_INT32] = "int32", NULL};
    return choice_attribute(builder, "dtype", names);
}

uint32_t value_attribute(struct builder *builder, enum dtype dtype)
{
    if (dtype == DTYPE_INT32)
        return (uint32_t)whole_attribute(builder, "value", 0, INT32_MIN, INT32_MAX);
    float number = (float)node_number(builder->node, "value", 0);
    uint32_t bits;
    memcpy(&bits, &number, sizeof bits);
    return bits;
}

int checked_axis(struct builder *builder, struct shape shape, int64_t axis)
{
    if (axis >= -shape.rank && axis < shape.rank)
        return (int)(axis < 0 ? axis + shape.rank : axis);
    (void)BUILD_FAIL(builder, "Axes count from 0, or back from -1.",
                     "Shape %s has no axis %" PRId64, shape_text(shape).text, axis);
    return 0;
}

int axis_attribute(struct builder *builder, struct shape shape)
{
    return checked_axis(builder, shape, whole_attribute(builder, "axis", -1, INT32_MIN, INT32_MAX));
}

static int64_t length_of(struct builder *builder, const char *role, const struct value *input)
{
    if (input && input->is_length)
        return input->length;
    (void)BUILD_FAIL(
        builder,
        "Make it of lengths of axes and int32 constants: a size cannot depend on the data.",
        "The %s is not known when the graph is compiled", role);
    return 1;
}

static void refuse_both(struct builder *builder, const char *name)
{
    if (node_attribute(builder->node, name))
        (void)BUILD_FAIL(builder, "Give it once.", "\"%s\" is both an input and an attribute",
                         name);
}

bool given_length(struct builder *builder, const struct value *input, const char *name,
                  int64_t *length)
{
    if (input) {
        refuse_both(builder, name);
        *length = length_of(builder, name, input);
    } else if (node_attribute(builder->node, name)) {
        *length = whole_attribute(builder, name, 1, INT32_MIN, INT32_MAX);
    }
    return input || node_attribute(builder->node, name);
}

int given_dims(struct builder *builder, struct value *const *inputs, uint32_t first,
               int64_t dims[MAX_RANK])
{
    const struct attribute *attribute = node_attribute(builder->node, "shape");
    int rank = (int)(builder->node->input_count - first);
    if (rank == 0 && attribute) {
        memcpy(dims, attribute->integers, sizeof attribute->integers);
        return attribute->count;
    }
    refuse_both(builder, "shape");
    for (int axis = 0; axis < rank; axis++)
        dims[axis] = length_of(builder, "shape", inputs[first + axis]);
    return rank;
}

struct shape checked_shape(struct builder *builder, enum dtype dtype, const int64_t *dims, int rank)
{
    struct shape shape;
    builder->failed = builder->failed ||
                      !shape_from_dims(&shape, dtype, dims, (size_t)rank, false, builder->error);
    return builder->failed ? SCALAR_SHAPE : shape;
}

struct shape with_length(struct builder *builder, struct shape shape, int axis, int64_t length)
{
    int64_t dims[MAX_RANK];
    for (int i = 0; i < shape.rank; i++)
        dims[i] = i == axis ? length : shape.dims[i];
    return checked_shape(builder, shape.dtype, dims, shape.rank);
}

struct shape with_new_axis(struct builder *builder, struct shape shape, int axis, int64_t length)
{
    int64_t dims[MAX_RANK + 1];
    for (int i = 0; i < shape.rank; i++)
        dims[i < axis ? i : i + 1] = shape.dims[i];
    dims[LESSER(axis, shape.rank)] = length;
    return checked_shape(builder, shape.dtype, dims, shape.rank + 1);
}

struct shape without_axis(struct shape shape, int axis)
{
    for (int i = axis; i + 1 < shape.rank; i++)
        shape.dims[i] = shape.dims[i + 1];
    return shape_without_last(shape);
}

/* The length of the axis that is `from_end` before the last, as broadcasting sees it. */
static int32_t axis_from_end(struct shape shape, int from_end)
{
    return from_end < shape.rank ? shape.dims[shape.rank - 1 - from_end] : 1;
}

struct shape broadcast_together(struct builder *builder, struct shape a, struct shape b)
{
    int rank = GREATER(a.rank, b.rank);
    int64_t dims[MAX_RANK];
    for (int i = 0; i < rank; i++) {
        int32_t in_a = axis_from_end(a, i), in_b = axis_from_end(b, i);
        if (in_a != in_b && in_a != 1 && in_b != 1)
            (void)BUILD_FAIL(builder, "Counted from the last, axes must be equal or have length 1.",
                             "Shapes %s and %s do not broadcast together", shape_text(a).text,
                             shape_text(b).text);
        dims[rank - 1 - i] = GREATER(in_a, in_b);
    }
    return checked_shape(builder, a.dtype, dims, rank);
}

struct strided_params broadcast_strides(struct shape shape, struct value *const *inputs, int count)
{
    struct strided_params params = {.rank = shape.rank};
    memcpy(params.dims, shape.dims, sizeof params.dims);
    for (int input = 0; input < count; input++) {
        int32_t stride = 1;
        for (int i = 0; i < shape.rank; i++) {
            int32_t length = axis_from_end(inputs[input]->shape, i);
            params.strides[input][shape.rank - 1 - i] = length == 1 ? 0 : stride;
            stride *= length;
        }
    }
    return merge_axes(params);
}

struct strided_params merge_axes(struct strided_params params)
{
    struct strided_params merged = {.dims = {1}};
    for (int axis = 0; axis < params.rank; axis++) {
        if (params.dims[axis] == 1)
            continue;
        bool follows_on = merged.rank > 0;
        for (int input = 0; input < MAX_STRIDED_INPUTS && follows_on; input++)
            follows_on = merged.strides[input][merged.rank - 1] ==
                         (int64_t)params.strides[input][axis] * params.dims[axis];
        if (!follows_on)
            merged.dims[merged.rank++] = 1;
        merged.dims[merged.rank - 1] *= params.dims[axis];
        for (int input = 0; input < MAX_STRIDED_INPUTS; input++)
            merged.strides[input][merged.rank - 1] = params.strides[input][axis];
    }
    merged.rank = GREATER(merged.rank, 1);
    return merged;
}
