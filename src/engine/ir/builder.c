#include "engine/ir/builder.h"

#include <assert.h>

struct variable_use {
    struct value *value;
    struct variable_use *next;
};

void *build_allocate(struct builder *builder, size_t count, size_t item_bytes)
{
    void *memory = builder->failed ? NULL : pool_array(builder->pool, count, item_bytes);
    if (!memory && !builder->failed) {
        builder->failed = true;
        (void)POOL_FAIL(builder->pool, builder->error, "Split it into several graphs.",
                        "The graph takes more than %s to compile",
                        text_bytes(builder->pool->limit_bytes).text);
    }
    return memory;
}

struct value *build_value(struct builder *builder, struct shape shape)
{
    builder->failed = builder->failed || !shape_check_size(shape, builder->error);
    struct value *value = build_allocate(builder, 1, sizeof *value);
    if (!value)
        return &builder->placeholder;
    value->shape = shape;
    value->block.bytes = shape_bytes(shape);
    return value;
}

struct value *build_variable(struct builder *builder, const char *name)
{
    const struct variable *variable = variables_find(builder->variables, name, builder->error);
    builder->failed = builder->failed || !variable;
    for (struct variable_use *use = builder->variables_used; use; use = use->next)
        if (use->value->variable == variable)
            return use->value;
    struct variable_use *use = build_allocate(builder, 1, sizeof *use);
    if (!use || !variable)
        return &builder->placeholder;
    struct value *value = build_value(builder, variable->shape);
    value->placement = PLACEMENT_FIXED;
    value->span = variable->span;
    value->variable = variable;
    *use = (struct variable_use){value, builder->variables_used};
    builder->variables_used = use;
    return value;
}

static struct instruction *append(struct builder *builder, struct instruction **first,
                                  struct instruction **last, struct instruction model,
                                  struct value *const *operands)
{
    assert(model.operand_count <= MAX_OPERANDS);
    struct instruction *instruction = build_allocate(builder, 1, sizeof *instruction);
    if (!instruction)
        return &builder->spare;
    *instruction = model;
    for (int i = 0; i < model.operand_count; i++)
        instruction->operands[i] = operands[i];
    instruction->count = operands[0] ? shape_elements(operands[0]->shape) : 0;
    instruction->node_name = builder->node ? builder->node->name : "";
    instruction->previous = *last;
    *(*last ? &(*last)->next : first) = instruction;
    *last = instruction;
    return instruction;
}

struct instruction *build(struct builder *builder, enum instruction_kind kind, int outputs,
                          struct value *const *operands, int operand_count)
{
    bool after_gradient = builder->differentiating;
    for (int i = outputs; i < operand_count; i++)
        after_gradient |= operands[i] && operands[i]->after_gradient;
    for (int i = 0; i < outputs; i++)
        if (operands[i])
            operands[i]->after_gradient = after_gradient;
    struct instruction model = {
        .kind = kind, .output_count = outputs, .operand_count = operand_count};
    return append(builder, &builder->first, &builder->last, model, operands);
}

struct instruction *build_update(struct builder *builder, enum instruction_kind kind, int outputs,
                                 struct value *const *operands, int operand_count)
{
    struct instruction model = {
        .kind = kind, .output_count = outputs, .operand_count = operand_count};
    return append(builder, &builder->first_update, &builder->last_update, model, operands);
}

bool require_float(struct builder *builder, const char *role, const struct value *value)
{
    if (value->shape.dtype != DTYPE_FLOAT32)
        (void)BUILD_FAIL(builder, "Cast it to float32.", "The %s is %s, not float32", role,
                         shape_text(value->shape).text);
    return !builder->failed;
}

bool require_shape(struct builder *builder, const char *role, const struct value *value,
                   struct shape shape)
{
    if (!shape_matches(shape, value->shape))
        (void)BUILD_FAIL(builder, "Check the shapes of the data and of the model.",
                         "The %s has shape %s, but must have shape %s", role,
                         shape_text(value->shape).text, shape_text(shape).text);
    return !builder->failed;
}
