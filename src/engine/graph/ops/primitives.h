/* The building blocks that the families offer one another; each is defined in its family's file.
 * They call one another freely, since a gradient is made of other operations: that of a broadcast
 * is a sum, and that of a sum a broadcast. An axis here is counted from 0, and exists. */
#ifndef RECURD_ENGINE_GRAPH_OPS_PRIMITIVES_H
#define RECURD_ENGINE_GRAPH_OPS_PRIMITIVES_H

#include "engine/backend/kernels/scalar.h"
#include "engine/ir/id_checks.h"

struct value *build_constant(struct builder *builder, struct shape shape, float number);
struct value *build_length(struct builder *builder, int32_t length);
/* int32 0, 1, 2, ... */
struct value *build_arange(struct builder *builder, int64_t count);
struct value *build_copy(struct builder *builder, struct value *x);

/* The same bytes as another value, with a gradient of its own. */
struct value *build_alias(struct builder *builder, struct value *x);
/* These two keep x's type. */
struct value *build_reshape(struct builder *builder, struct value *x, struct shape shape);
struct value *build_broadcast(struct builder *builder, struct value *x, struct shape shape);
struct value *build_cast(struct builder *builder, struct value *x, enum dtype dtype);
/* To int32, from either type. `range` has the last three fields. */
struct value *build_cast_in_range(struct builder *builder, struct value *x,
                                  struct cast_params range);
/* Axis i of the result is axes[i] of x. */
struct value *build_transpose(struct builder *builder, struct value *x, const int *axes);
/* That axis and the last change places. */
struct value *build_exchange_with_last(struct builder *builder, struct value *x, int axis);
/* `count` positions of an axis, from `start` in steps of `step`. Those outside it are zeros. */
struct value *build_slice(struct builder *builder, struct value *x, int axis, int32_t start,
                          int32_t count, int32_t step);
struct value *build_concatenate(struct builder *builder, struct value *const *parts, uint32_t count,
                                int axis);
/* The ids as int32. A step fails unless each names one of `limit` things. */
struct value *checked_ids(struct builder *builder, struct value *ids, int32_t limit,
                          enum id_use use);
/* `ids` is int32, with x's shape on every other axis. */
struct value *build_pick(struct builder *builder, struct value *x, struct value *ids, int axis);
/* `ids` is a list of int32 positions on that axis, which are in range. */
struct value *build_positions(struct builder *builder, struct value *x, struct value *ids,
                              int axis);
/* These two are each other's gradient, and pass over an id that names no row. The first looks up
 * rows of a matrix, and the second adds x's rows into `count` new ones. */
struct value *build_rows_or_zeros(struct builder *builder, struct value *x, struct value *ids);
struct value *build_add_rows(struct builder *builder, struct value *x, struct value *ids,
                             int32_t count);
/* If x is zeros but for a few rows that a lookup's gradient has added to, those rows. Otherwise x.
 */
struct value *build_scattered_part(struct builder *builder, struct value *x);
/* The int32 positions that sort the last axis, stably. */
struct value *build_order(struct builder *builder, struct value *x, bool descending);
/* How many elements of a sorted list come before each value. */
struct value *build_search(struct builder *builder, struct value *sorted, struct value *values,
                           bool after_equal);

struct value *build_unary(struct builder *builder, enum unary_function function, struct value *x);
/* dy f'(x), where y = f(x). It can be differentiated in turn. */
struct value *build_unary_gradient(struct builder *builder, struct unary_params f, struct value *x,
                                   struct value *y, struct value *dy);
struct value *build_binary(struct builder *builder, enum binary_function function,
                           struct value *left, struct value *right);
/* An `explain_halt` for sums and products of int32. */
void explain_overflow(const struct instruction *instruction, int32_t bits, struct error *error);
struct value *build_where(struct builder *builder, struct value *condition, struct value *a,
                          struct value *b);
/* x[..., depth] kernel[depth, columns] + bias[columns], if there is one. */
struct value *build_dense(struct builder *builder, struct value *x, struct value *kernel,
                          struct value *bias);

/* Over the axes whose bits are set, which stay with length 1. */
struct value *build_reduce(struct builder *builder, struct value *x, uint32_t axes, bool mean);
/* A scalar. It cannot be differentiated. */
struct value *build_sum_of_squares(struct builder *builder, struct value *x);
/* Undoes a broadcast from `shape`. */
struct value *build_sum_to(struct builder *builder, struct value *x, struct shape shape);
/* Of the largest or the smallest along an axis, which stays with length 1. */
struct value *build_extreme_position(struct builder *builder, struct value *x, int axis,
                                     enum reduction extreme);

/* 0 at `rate`, or else 1 / (1 - rate), keyed by the node's `seed` and `stream`. Axis 0 is the
 * batch. `draw` tells one node's masks apart. */
struct value *build_dropout_mask(struct builder *builder, struct shape shape, double rate, int draw,
                                 struct value *step);

#endif
