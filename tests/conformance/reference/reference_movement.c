/* Movement and lookups. */
#include "reference_parts.h"

static struct shape reshaped(const struct node_spec *node, struct shape from)
{
    struct shape shape = from;
    if (IS("cast"))
        shape.dtype = attribute(node, "dtype").text[0] == 'i' ? DTYPE_INT32 : DTYPE_FLOAT32;
    if (IS("squeeze"))
        return dropping(from, axis_of(node, from));
    if (IS("expand_dims")) {
        shape.rank++;
        int added = axis_of(node, shape);
        for (int axis = added; axis < from.rank; axis++)
            shape.dims[axis + 1] = from.dims[axis];
        shape.dims[added] = 1;
    }
    if (!IS("reshape"))
        return shape;
    shape = shape_of(node, from.dtype);
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = shape.dims[axis] ? shape.dims[axis] : from.dims[axis];
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] < 0)
            shape.dims[axis] = shape_elements(from) / -shape_elements(shape);
    return shape;
}

static struct tensor in_place(const struct node_spec *node, struct tensor x)
{
    struct tensor out = tensor_zeros(reshaped(node, x.shape));
    FOR_EACH_PLACE(i, out)
        out.data[i] = out.shape.dtype == DTYPE_INT32 ? trunc(x.data[i]) : x.data[i];
    return out;
}

static struct tensor transpose(const struct node_spec *node, struct tensor x)
{
    struct attribute axes = attribute(node, "axes");
    struct shape shape = x.shape;
    int rank = shape.rank, order[MAX_RANK] = {0};
    for (int axis = 0; axis < rank; axis++) {
        order[axis] = axes.name ? (int)(axes.integers[axis] + rank) % rank : rank - 1 - axis;
        shape.dims[axis] = x.shape.dims[order[axis]];
    }
    struct tensor out = tensor_zeros(shape);
    FOR_EACH_PLACE(i, out) {
        struct place to = place_of(shape, i), from = {{0}};
        for (int axis = 0; axis < rank; axis++)
            from.at[order[axis]] = to.at[axis];
        out.data[i] = *element_at(x, rank, from);
    }
    return out;
}

static struct tensor broadcast(const struct node_spec *node, struct tensor x)
{
    struct shape shape = shape_of(node, x.shape.dtype);
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] += shape.dims[axis] == 0;
    struct tensor out = tensor_zeros(broadcast_shape(x.shape, shape));
    FOR_EACH_PLACE(i, out)
        out.data[i] = *element_at(x, out.shape.rank, place_of(out.shape, i));
    return out;
}

#define MAX_POSITIONS 4096

/* Lists the positions of an axis that are taken, with -1 for padding, and returns how many. */
static int list_positions(const struct node_spec *node, int length, int *positions)
{
    int count = 0, copies = whole(node, "count", 0), before = whole(node, "before", 0);
    for (; count < length * copies; count++)
        positions[count] = IS("tile") ? count % length : count / copies;
    for (; IS("pad") && count < before + length + whole(node, "after", 0); count++)
        positions[count] = count >= before && count < before + length ? count - before : -1;
    if (!IS("slice"))
        return count;
    int step = whole(node, "step", 1), beyond = 2 * length + 1;
    int start = whole(node, "start", step > 0 ? 0 : -1),
        stop = whole(node, "stop", step > 0 ? beyond : -beyond);
    start += start < 0 ? length : 0;
    stop += stop < 0 ? length : 0;
    for (int at = (int)(step > 0 ? fmax(start, 0) : fmin(start, length - 1));
         at >= 0 && at < length && (step > 0 ? at < stop : at > stop); at += step)
        positions[count++] = at;
    return count;
}

static struct tensor along_one_axis(const struct node_spec *node, struct tensor x)
{
    static int positions[MAX_POSITIONS];
    struct shape shape = x.shape;
    int axis = axis_of(node, shape);
    shape.dims[axis] = list_positions(node, shape.dims[axis], positions);
    struct tensor out = tensor_zeros(shape);
    double padding = attribute(node, "value").number;
    FOR_EACH_PLACE(i, out) {
        struct place place = place_of(shape, i);
        place.at[axis] = positions[place.at[axis]];
        out.data[i] = place.at[axis] < 0 ? padding : *element_at(x, shape.rank, place);
    }
    return out;
}

static struct tensor concatenate(const struct node_spec *node, const struct tensor *in)
{
    struct shape shape = in[0].shape;
    int axis = axis_of(node, shape);
    for (size_t part = 1; part < node->input_count; part++)
        shape.dims[axis] += in[part].shape.dims[axis];
    struct tensor out = tensor_zeros(shape);
    FOR_EACH_PLACE(i, out) {
        struct place place = place_of(shape, i);
        const struct tensor *part = in;
        for (; place.at[axis] >= part->shape.dims[axis]; part++)
            place.at[axis] -= part->shape.dims[axis];
        out.data[i] = *element_at(*part, shape.rank, place);
    }
    return out;
}

static int wrapped(double id, int length)
{
    return ((int)id + length) % length;
}

static struct tensor take(struct tensor x, struct tensor ids, int axis)
{
    struct shape shape = x.shape;
    int added = ids.shape.rank - 1;
    assert(axis >= 0 && added >= -1);
    shape.rank += added;
    for (int k = axis; k < shape.rank; k++)
        shape.dims[k] = k <= axis + added ? ids.shape.dims[k - axis] : x.shape.dims[k - added];
    struct tensor out = tensor_zeros(shape);
    FOR_EACH_PLACE(i, out) {
        struct place to = place_of(shape, i), from = to;
        from.at[axis] = wrapped(*element_at(ids, axis + ids.shape.rank, to), x.shape.dims[axis]);
        for (int k = axis + 1; k < x.shape.rank; k++)
            from.at[k] = to.at[k + added];
        out.data[i] = *element_at(x, x.shape.rank, from);
    }
    return out;
}

static struct tensor take_along_axis(struct tensor x, struct tensor ids, int axis)
{
    struct shape shape = broadcast_shape(x.shape, ids.shape);
    shape.dims[axis] = ids.shape.dims[axis];
    struct tensor out = tensor_zeros(shape);
    FOR_EACH_PLACE(i, out) {
        struct place place = place_of(shape, i);
        place.at[axis] = wrapped(*element_at(ids, shape.rank, place), x.shape.dims[axis]);
        out.data[i] = *element_at(x, shape.rank, place);
    }
    return out;
}

static struct tensor one_hot(struct tensor ids, int depth)
{
    assert(depth > 0);
    struct shape shape = ids.shape;
    shape.dtype = DTYPE_FLOAT32;
    shape.dims[shape.rank++] = depth;
    struct tensor out = tensor_zeros(shape);
    FOR_EACH_PLACE(i, out)
        out.data[i] = (int)ids.data[i / depth] == i % depth;
    return out;
}

struct tensor reference_movement(const struct node_spec *node, const struct tensor *in)
{
    if (IS("cast") || IS("identity") || IS("stop_gradient") || IS("reshape") || IS("squeeze") ||
        IS("expand_dims"))
        return in_place(node, in[0]);
    if (IS("transpose"))
        return transpose(node, in[0]);
    if (IS("broadcast"))
        return broadcast(node, in[0]);
    if (IS("slice") || IS("pad") || IS("tile") || IS("repeat"))
        return along_one_axis(node, in[0]);
    if (IS("concatenate"))
        return concatenate(node, in);
    if (IS("take") || IS("embedding"))
        return take(in[0], in[1], IS("take") ? axis_of(node, in[0].shape) : 0);
    if (IS("take_along_axis"))
        return take_along_axis(in[0], in[1], axis_of(node, in[0].shape));
    return IS("one_hot") ? one_hot(in[0], whole(node, "depth", 0)) : (struct tensor){0};
}
