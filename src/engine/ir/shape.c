#include "engine/ir/shape.h"

#include <inttypes.h>

bool shape_from_dims(struct shape *shape, enum dtype dtype, const int64_t *dims, size_t rank,
                     bool allow_free, struct error *error)
{
    if (rank > MAX_RANK)
        return FAIL(error, ERROR_INVALID, "Merge some axes with a reshape.",
                    "A tensor has %zu axes, and the limit is %d", rank, MAX_RANK);
    *shape = (struct shape){.dtype = dtype, .rank = (int)rank};
    for (size_t axis = 0; axis < rank; axis++) {
        if ((dims[axis] < 1 || dims[axis] > MAX_ELEMENTS) &&
            !(allow_free && dims[axis] == FREE_AXIS))
            return FAIL(error, ERROR_INVALID, "An axis has from 1 to 2147483647 elements.",
                        "Axis %zu has length %" PRId64, axis, dims[axis]);
        shape->dims[axis] = (int32_t)dims[axis];
    }
    return shape_check_size(*shape, error);
}

bool shape_check_size(struct shape shape, struct error *error)
{
    double elements = 1;
    for (int axis = 0; axis < shape.rank; axis++)
        elements *= shape.dims[axis] == FREE_AXIS ? 1 : shape.dims[axis];
    if (elements <= MAX_ELEMENTS)
        return true;
    return FAIL(error, ERROR_INVALID, "Use a smaller batch, shorter sequences or a smaller layer.",
                "A tensor of shape %s has %.0f elements, and the limit is %d",
                shape_text(shape).text, elements, MAX_ELEMENTS);
}

int32_t shape_product(struct shape shape, int first, int end)
{
    int32_t product = 1;
    for (int axis = first; axis < end; axis++)
        product *= shape.dims[axis];
    return product;
}

int32_t shape_elements(struct shape shape)
{
    return shape_product(shape, 0, shape.rank);
}

size_t shape_bytes(struct shape shape)
{
    return (size_t)shape_elements(shape) * ELEMENT_BYTES;
}

int32_t shape_width(struct shape shape)
{
    return shape.rank > 0 ? shape.dims[shape.rank - 1] : 1;
}

struct shape shape_without_last(struct shape shape)
{
    shape.rank -= shape.rank > 0;
    return shape;
}

bool shape_matches(struct shape pattern, struct shape shape)
{
    if (pattern.dtype != shape.dtype || pattern.rank != shape.rank)
        return false;
    for (int axis = 0; axis < shape.rank; axis++)
        if (pattern.dims[axis] != shape.dims[axis] && pattern.dims[axis] != FREE_AXIS)
            return false;
    return true;
}

bool shape_equal(struct shape a, struct shape b)
{
    return shape_matches(a, b) && shape_matches(b, a);
}

struct short_text shape_text(struct shape shape)
{
    struct short_text result = {""};
    text_append(result.text, sizeof result.text, "%s(", shape.dtype == DTYPE_INT32 ? "int32 " : "");
    for (int axis = 0; axis < shape.rank; axis++) {
        const char *separator = axis > 0 ? ", " : "";
        if (shape.dims[axis] == FREE_AXIS)
            text_append(result.text, sizeof result.text, "%sNone", separator);
        else
            text_append(result.text, sizeof result.text, "%s%d", separator, shape.dims[axis]);
    }
    text_append(result.text, sizeof result.text, "%s)", shape.rank == 1 ? "," : "");
    return result;
}

struct short_text shape_position_text(struct shape shape, int32_t element)
{
    struct short_text result = {"["};
    for (int axis = 0; axis < shape.rank; axis++)
        text_append(result.text, sizeof result.text, "%s%d", axis > 0 ? ", " : "",
                    element / shape_product(shape, axis + 1, shape.rank) % shape.dims[axis]);
    text_append(result.text, sizeof result.text, "]");
    return result;
}
