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

void build_part(struct builder *builder, struct value *value, struct value *whole, struct slot part)
{
    struct slot *kept = build_allocate(builder, 1, sizeof *kept);
    if (!kept)
        return;
    *kept = part;
    value->placement = PLACEMENT_PART;
    value->viewed = whole;
    value->part = kept;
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

static struct instruction *create(struct builder *builder, enum instruction_kind kind, int outputs,
                                  struct value *const *operands, int operand_count)
{
    assert(operand_count <= MAX_OPERANDS);
    struct instruction *instruction = build_allocate(builder, 1, sizeof *instruction);
    if (!instruction)
        return NULL;
    *instruction = (struct instruction){
        kind, outputs, operand_count, .count = operands[0] ? shape_elements(operands[0]->shape) : 0,
        .node_name = builder->node ? builder->node->name : ""};
    if (kind == INSTRUCTION_MATMUL || kind == INSTRUCTION_CONVOLUTION ||
        kind == INSTRUCTION_RECURRENT || kind == INSTRUCTION_RECURRENT_GRADIENT)
        instruction->precision = builder->precision;
    for (int i = 0; i < operand_count; i++)
        instruction->operands[i] = operands[i];
    return instruction;
}

void build_remove(struct builder *builder, struct instruction *instruction)
{
    *(instruction->previous ? &instruction->previous->next : &builder->first) = instruction->next;
    *(instruction->next ? &instruction->next->previous : &builder->last) = instruction->previous;
}

void build_insert(struct builder *builder, struct instruction *instruction)
{
    struct instruction **back = builder->position ? &builder->position->previous : &builder->last;
    instruction->previous = *back;
    instruction->next = builder->position;
    *(*back ? &(*back)->next : &builder->first) = instruction;
    *back = instruction;
}

struct instruction *build(struct builder *builder, enum instruction_kind kind, int outputs,
                          struct value *const *operands, int operand_count)
{
    struct instruction *instruction = create(builder, kind, outputs, operands, operand_count);
    if (!instruction)
        return &builder->spare;
    bool after_gradient = builder->differentiating;
    FOR_EACH_INPUT(input, instruction)
        after_gradient |= input->after_gradient;
    FOR_EACH_OUTPUT(output, instruction) {
        output->after_gradient = after_gradient;
        output->producer = output->written ? NULL : instruction;
        output->written = true;
        output->loop = builder->loop;
    }
    instruction->loop = builder->loop;
    build_insert(builder, instruction);
    return instruction;
}

struct instruction *build_update(struct builder *builder, enum instruction_kind kind, int outputs,
                                 struct value *const *operands, int operand_count)
{
    struct instruction *update = create(builder, kind, outputs, operands, operand_count);
    if (!update)
        return &builder->spare;
    update->previous = builder->last_update;
    *(update->previous ? &update->previous->next : &builder->first_update) = update;
    return builder->last_update = update;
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
