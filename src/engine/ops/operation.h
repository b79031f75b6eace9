/* The catalogue of operations. Each file here holds one family: its shape rules, the instructions
 * it lowers to, and their gradients. */
#ifndef RECURD_ENGINE_OPS_OPERATION_H
#define RECURD_ENGINE_OPS_OPERATION_H

#include "engine/builder.h"
#include "engine/kernels/scalar.h"

/* A result for each input but the first. */
#define RESULT_PER_SOURCE UINT32_MAX

struct attribute_rule {
    const char *name;
    enum attribute_kind kind;
    bool required;
};

// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): in the order that the tables read best
struct operation {
    const char *name;
    uint32_t min_inputs, max_inputs, results;
    /* Checks the inputs of `builder->node` and sets its results. */
    void (*lower)(struct builder *builder, struct value **inputs, struct value **results);
    int variant; /* for operations that share `lower` */
    struct attribute_rule attributes[MAX_ATTRIBUTES];
};

/* Each family's table ends with a nameless entry. */
extern const struct operation binary_operations[], loss_operations[], matmul_operations[],
    movement_operations[], recurrent_operations[], reduce_operations[], unary_operations[],
    update_operations[];

const struct operation *operation_find(const char *name);
/* NULL beyond the last. */
const struct operation *operation_at(size_t index);

/* What the families offer one another. */
struct value *build_constant(struct builder *builder, struct shape shape, float number);
struct value *build_copy(struct builder *builder, struct value *x);
/* The same bytes as another value, with a gradient of its own. */
struct value *build_alias(struct builder *builder, struct value *x);
struct value *build_reshape(struct builder *builder, struct value *x, struct shape shape);
struct value *build_unary(struct builder *builder, enum unary_function function, struct value *x);
struct value *build_binary(struct builder *builder, enum binary_function function,
                           struct value *left, struct value *right);
struct value *build_broadcast(struct builder *builder, struct value *x, struct shape shape);
/* Over the axes whose bits are set, which stay with length 1. */
struct value *build_reduce(struct builder *builder, struct value *x, uint32_t axes, bool mean);
/* Undoes a broadcast from `shape`. */
struct value *build_sum_to(struct builder *builder, struct value *x, struct shape shape);
/* An update that adds x to `totals`, which is fixed and has twice its elements. */
void build_accumulate(struct builder *builder, struct value *totals, struct value *x);

#endif
