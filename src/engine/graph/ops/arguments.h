/* Reads and checks what the node being lowered was given. After a failure, each returns something
 * harmless. */
#ifndef RECURD_ENGINE_GRAPH_OPS_ARGUMENTS_H
#define RECURD_ENGINE_GRAPH_OPS_ARGUMENTS_H

#include "engine/ir/builder.h"

/* An attribute that must be a whole number from `least` to `most`. */
int64_t whole_attribute(struct builder *builder, const char *name, int64_t fallback, int64_t least,
                        int64_t most);
bool switch_attribute(const struct builder *builder, const char *name);
/* The position of the attribute's text among `choices`, which end with NULL; 0 if it is absent. */
int choice_attribute(struct builder *builder, const char *name, const char *const *choices);
enum dtype dtype_attribute(struct builder *builder);
/* The attribute `value`, or 0, as an element. */
uint32_t value_attribute(struct builder *builder, enum dtype dtype);

/* Counts an axis of `shape` from 0. */
int checked_axis(struct builder *builder, struct shape shape, int64_t axis);
/* The attribute `axis`, or the last. */
int axis_attribute(struct builder *builder, struct shape shape);

/* A size that is given as `input` or as the attribute `name`. False if it is neither. */
bool given_length(struct builder *builder, const struct value *input, const char *name,
                  int64_t *length);
/* The attribute `shape`, or the node's inputs from `first` on. Returns the rank. */
int given_dims(struct builder *builder, struct value *const *inputs, uint32_t first,
               int64_t dims[MAX_RANK]);

/* Shapes, each checked against the limits. */
struct shape checked_shape(struct builder *builder, enum dtype dtype, const int64_t *dims,
                           int rank);
struct shape with_length(struct builder *builder, struct shape shape, int axis, int64_t length);
struct shape with_new_axis(struct builder *builder, struct shape shape, int axis, int64_t length);
struct shape without_axis(struct shape shape, int axis);
/* What two shapes broadcast to, with the type of the first. */
struct shape broadcast_together(struct builder *builder, struct shape a, struct shape b);

/* The strides with which each input broadcasts to `shape`. */
struct strided_params broadcast_strides(struct shape shape, struct value *const *inputs, int count);
/* Drops axes of length 1 and merges those that follow on, so that back ends see few, long ones. */
struct strided_params merge_axes(struct strided_params params);

#endif
