/* Emits instructions. The first failure sticks: later calls do nothing and return a placeholder,
 * so that a shape rule or a gradient reads as its formula. */
#ifndef RECURD_ENGINE_IR_BUILDER_H
#define RECURD_ENGINE_IR_BUILDER_H

#include "base/util.h"
#include "engine/ir/instruction.h"
#include "engine/ir/variable_table.h"
#include "memory/pool.h"

/* The most that lowering one graph may take. */
#define PROGRAM_POOL_BYTES (8 * MIB)

struct builder {
    struct pool *pool;
    const struct variables *variables;
    struct error *error;
    bool failed;
    const struct node *node; /* being lowered */

    int32_t first_row; /* of the whole batch, in a micro-batch: random draws count from it */
    bool differentiating;
    bool draws_random; /* some instruction so far does */
    struct instruction *first, *last;
    struct instruction *first_update, *last_update;
    struct value *halt_flag;
    struct variable_use *variables_used;
    const struct id_rule *id_rules;
    struct measured_gradient *gradients; /* see gradient_stats.h */
    struct value placeholder;
    struct instruction spare;
};

#define OPERANDS(...)                                                                              \
    (struct value *[]){__VA_ARGS__}, (int)(sizeof((struct value *[]){__VA_ARGS__}) / sizeof(void *))

/* Returns the placeholder. */
#define BUILD_FAIL(builder, hint, ...)                                                             \
    ((builder)->failed ? (void)0 : error_set((builder)->error, ERROR_INVALID, hint, __VA_ARGS__),  \
     (builder)->failed = true, &(builder)->placeholder)

void *build_allocate(struct builder *builder, size_t count, size_t item_bytes);
struct value *build_value(struct builder *builder, struct shape shape);
/* One value for each variable, however often the graph names it. */
struct value *build_variable(struct builder *builder, const char *name);

/* The first `outputs` operands are written. `count` starts as the size of the first. */
struct instruction *build(struct builder *builder, enum instruction_kind kind, int outputs,
                          struct value *const *operands, int operand_count);
/* The same, for an instruction that runs among the updates. */
struct instruction *build_update(struct builder *builder, enum instruction_kind kind, int outputs,
                                 struct value *const *operands, int operand_count);

/* Each fails the build unless it holds. `role` names the value in the message. */
bool require_float(struct builder *builder, const char *role, const struct value *value);
bool require_shape(struct builder *builder, const char *role, const struct value *value,
                   struct shape shape);

#endif
