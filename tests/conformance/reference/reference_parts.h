/* What the files of the reference share. Each looks at a tensor through its coordinates. */
#ifndef RECURD_TESTS_REFERENCE_PARTS_H
#define RECURD_TESTS_REFERENCE_PARTS_H

#include "reference.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define IS(name) (strcmp(node->operation, name) == 0)

struct place {
    int at[MAX_RANK];
};

static inline struct place place_of(struct shape shape, int element)
{
    struct place place = {{0}};
    assert(shape.rank >= 0 && shape.rank <= MAX_RANK);
    for (int axis = shape.rank - 1; axis >= 0; element /= shape.dims[axis--])
        place.at[axis] = element % shape.dims[axis];
    return place;
}

/* `place` is in a tensor of `rank` axes, to which x broadcasts. */
static inline double *element_at(struct tensor x, int rank, struct place place)
{
    int element = 0;
    for (int axis = 0; axis < x.shape.rank; axis++)
        element = element * x.shape.dims[axis] +
                  (x.shape.dims[axis] == 1 ? 0 : place.at[rank - x.shape.rank + axis]);
    return &x.data[element];
}

// NOLINTBEGIN(bugprone-macro-parentheses): it declares the name
#define FOR_EACH_PLACE(i, tensor)                                                                  \
    for (int i = 0, count_ = shape_elements((tensor).shape); (i) < count_; (i)++)
// NOLINTEND(bugprone-macro-parentheses)

static inline struct shape broadcast_shape(struct shape a, struct shape b)
{
    struct shape shape = a.rank > b.rank ? a : b, other = a.rank > b.rank ? b : a;
    for (int axis = 0, added = shape.rank - other.rank; axis < shape.rank; axis++)
        if (axis >= added && shape.dims[axis] == 1)
            shape.dims[axis] = other.dims[axis - added];
    shape.dtype = a.dtype;
    return shape;
}

/* Without a name if the node does not give it. */
static inline struct attribute attribute(const struct node_spec *node, const char *name)
{
    for (size_t i = 0; i < node->attribute_count; i++)
        if (strcmp(node->attributes[i].name, name) == 0)
            return node->attributes[i];
    return (struct attribute){.text = ""};
}

static inline int whole(const struct node_spec *node, const char *name, int fallback)
{
    return attribute(node, name).name ? (int)attribute(node, name).number : fallback;
}

static inline int axis_of(const struct node_spec *node, struct shape shape)
{
    int axis = whole(node, "axis", -1);
    axis += axis < 0 ? shape.rank : 0;
    assert(axis >= 0 && axis < shape.rank);
    return axis;
}

static inline struct shape shape_of(const struct node_spec *node, enum dtype dtype)
{
    struct attribute dims = attribute(node, "shape");
    struct shape shape = {.dtype = dtype, .rank = dims.count};
    for (int axis = 0; axis < dims.count; axis++)
        shape.dims[axis] = (int32_t)dims.integers[axis];
    return shape;
}

static inline struct shape dropping(struct shape shape, int axis)
{
    for (shape.rank--; axis < shape.rank; axis++)
        shape.dims[axis] = shape.dims[axis + 1];
    return shape;
}

/* Each gives a tensor without data for an operation that is not its own. */
struct tensor reference_elementwise(const struct node_spec *node, const struct tensor *in);
struct tensor reference_movement(const struct node_spec *node, const struct tensor *in);
struct tensor reference_along_axes(const struct node_spec *node, const struct tensor *in);
void reference_top_k(const struct node_spec *node, struct tensor x, struct tensor *out);
/* These return the number of results: 0 for an operation that is not their own. */
int reference_convolution(const struct node_spec *node, const struct tensor *in,
                          struct tensor *out);
int reference_attention(const struct node_spec *node, const struct tensor *in, struct tensor *out);
int reference_numerics(const struct node_spec *node, const struct tensor *in, struct tensor *out);
int reference_ctc(const struct node_spec *node, const struct tensor *in, struct tensor *out);

#endif
