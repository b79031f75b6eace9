#include "engine/graph/ops/gradient.h"

#include "engine/graph/ops/primitives.h"

void add_gradient(struct builder *builder, struct value *value, struct value *term)
{
    value->gradient =
        value->gradient ? build_binary(builder, BINARY_add, value->gradient, term) : term;
}

void differentiate_nothing(struct builder *builder, struct instruction *instruction)
{
    (void)builder;
    (void)instruction;
}

static void forget_gradients(struct builder *builder)
{
    for (struct instruction *at = builder->first; at; at = at->next) {
        for (int i = 0; i < at->operand_count; i++) {
            if (at->operands[i]) {
                at->operands[i]->varies = false;
                at->operands[i]->gradient = NULL;
            }
        }
    }
}

static bool has_varying_input(const struct instruction *instruction)
{
    for (int i = instruction->output_count; i < instruction->operand_count; i++)
        if (instruction->operands[i] && instruction->operands[i]->varies)
            return true;
    return false;
}

static bool has_output_gradient(const struct instruction *instruction)
{
    for (int i = 0; i < instruction->output_count; i++)
        if (instruction->operands[i] && instruction->operands[i]->gradient)
            return true;
    return false;
}

static void mark_varying(struct builder *builder)
{
    for (struct instruction *at = builder->first; at; at = at->next) {
        if (at->differentiate == differentiate_nothing || !has_varying_input(at))
            continue;
        for (int i = 0; i < at->output_count; i++)
            if (at->operands[i])
                at->operands[i]->varies = true;
    }
}

void build_gradients(struct builder *builder, struct value *loss, struct value *const *sources,
                     uint32_t count, struct value **gradients)
{
    forget_gradients(builder);
    for (uint32_t i = 0; i < count; i++) {
        sources[i]->varies = true;
        sources[i]->gradient = NULL;
    }
    mark_varying(builder);
    struct instruction *last = builder->last;
    builder->differentiating = true;
    loss->gradient = build_constant(builder, SCALAR_SHAPE, 1);
    for (struct instruction *at = last; at && !builder->failed; at = at->previous) {
        if (!has_output_gradient(at) || !has_varying_input(at))
            continue;
        if (at->differentiate)
            at->differentiate(builder, at);
        else
            (void)BUILD_FAIL(builder, "Put stop_gradient after that node.",
                             "\"%s\" cannot be differentiated", at->node_name);
    }
    for (uint32_t i = 0; i < count; i++)
        gradients[i] = sources[i]->gradient ? sources[i]->gradient
                                            : build_constant(builder, sources[i]->shape, 0);
    builder->differentiating = false;
}
