/* Emits instructions. The first failure sticks: later calls do nothing and return a placeholder,
 * so that a shape rule or a gradient reads as its formula. */
#ifndef RECURD_ENGINE_IR_BUILDER_H
#define RECURD_ENGINE_IR_BUILDER_H

#include "base/util.h"
#include "engine/ir/loop.h"
#include "engine/ir/variable_table.h"
#include "memory/pool.h"

/* The most that lowering one graph may take. */
#define PROGRAM_POOL_BYTES (10 * MIB)

struct builder {
    struct pool *pool;
    const struct variables *variables;
    struct error *error;
    bool failed;
    const struct node *node; /* being lowered */

    enum precision precision; /* of the products that are being emitted */
    int32_t first_row;        /* of the whole batch, in a micro-batch: random draws count from it */
    bool differentiating;
    /* So many gradients pass through the node being lowered, each through the one before. Above 1,
     * an operation must lower to instructions whose gradients can be differentiated in turn. */
    int gradient_order;
    int marking_repeats; /* see ops/gradient.c */
    bool checkpoints;    /* long loops are to save memory by computing their iterations twice */
    struct loop *loop;   /* that new instructions join */
    struct instruction *position; /* that they go before; NULL for the end */
    bool draws_random;            /* some instruction so far does */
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
/* Makes `value` lie in `whole`. */
void build_part(struct builder *builder, struct value *value, struct value *whole,
                struct slot part);
/* One value for each variable, however often the graph names it. */
struct value *build_variable(struct builder *builder, const char *name);

/* The first `outputs` operands are written. `count` starts as the size of the first. */
struct instruction *build(struct builder *builder, enum instruction_kind kind, int outputs,
                          struct value *const *operands, int operand_count);
/* The same, for an instruction that runs among the updates. */
struct instruction *build_update(struct builder *builder, enum instruction_kind kind, int outputs,
                                 struct value *const *operands, int operand_count);

/* Takes one out of the list that is not the updates', and puts one in at the builder's position. */
void build_remove(struct builder *builder, struct instruction *instruction);
void build_insert(struct builder *builder, struct instruction *instruction);

/* The one after `instruction`, or the first for NULL. */
static inline struct instruction *following(const struct builder *builder,
                                            const struct instruction *instruction)
{
    return instruction ? instruction->next : builder->first;
}

// NOLINTBEGIN(bugprone-macro-parentheses): these declare the name
/* Those of inner loops too. The instruction may be removed. */
#define FOR_EACH_IN_BODY(name, builder, body)                                                      \
    for (struct instruction *name = following(builder, (body).before), *next_##name;               \
         (name) != (body).after && (next_##name = (name)->next, true); (name) = next_##name)
#define FOR_EACH_IN_BODY_BACKWARD(name, builder, body)                                             \
    for (struct instruction *name = (body).after ? (body).after->previous : (builder)->last;       \
         (name) != (body).before; (name) = (name)->previous)
// NOLINTEND(bugprone-macro-parentheses)

/* Each fails the build unless it holds. `role` names the value in the message. */
bool require_float(struct builder *builder, const char *role, const struct value *value);
bool require_shape(struct builder *builder, const char *role, const struct value *value,
                   struct shape shape);

#endif
