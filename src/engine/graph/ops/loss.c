/* Losses. Each takes predictions and then targets, and leaves out their last axis. */
#include "engine/graph/ops/family.h"

static bool require_targets(struct builder *builder, struct value **inputs, struct shape wanted)
{
    if (!shape_equal(inputs[1]->shape, wanted))
        (void)BUILD_FAIL(builder, "Give targets that match the model's output.",
                         "Predictions of shape %s need targets of shape %s, not %s",
                         shape_text(inputs[0]->shape).text, shape_text(wanted).text,
                         shape_text(inputs[1]->shape).text);
    return require_float(builder, "prediction", inputs[0]);
}

static struct value *mean_of_last_axis(struct builder *builder, struct value *x)
{
    struct value *mean = build_reduce(builder, x, 1u << x->shape.rank >> 1, true);
    return build_reshape(builder, mean, shape_without_last(x->shape));
}

static void lower_mse(struct builder *builder, struct value **inputs, struct value **results)
{
    require_targets(builder, inputs, inputs[0]->shape);
    struct value *errors = build_binary(builder, BINARY_subtract, inputs[0], inputs[1]);
    results[0] = mean_of_last_axis(builder, build_unary(builder, UNARY_square, errors));
}

static void lower_sigmoid(struct builder *builder, struct value **inputs, struct value **results)
{
    require_targets(builder, inputs, inputs[0]->shape);
    results[0] = mean_of_last_axis(
        builder, build_binary(builder, BINARY_sigmoid_crossentropy, inputs[0], inputs[1]));
}

static void differentiate_crossentropy(struct builder *builder, struct instruction *crossentropy)
{
    struct value *losses = crossentropy->operands[0], *derivatives = crossentropy->operands[1];
    struct value *logits = crossentropy->operands[2];
    if (crossentropy->operands[3]->varies || derivatives->gradient) {
        (void)BUILD_FAIL(builder, "Put stop_gradient on the targets.",
                         "\"%s\" can be differentiated only once, and only for its logits",
                         crossentropy->node_name);
        return;
    }
    struct shape column = logits->shape;
    if (column.rank > 0)
        column.dims[column.rank - 1] = 1;
    add_gradient(builder, logits,
                 build_binary(builder, BINARY_multiply, derivatives,
                              build_reshape(builder, losses->gradient, column)));
}

static void lower_softmax(struct builder *builder, struct value **inputs, struct value **results)
{
    bool sparse = builder->node->operation->variant;
    struct shape logits = inputs[0]->shape, rows = shape_without_last(logits), labels = rows;
    labels.dtype = DTYPE_INT32;
    if (!require_targets(builder, inputs, sparse ? labels : logits))
        return;
    struct value *targets =
        sparse ? checked_ids(builder, inputs[1], shape_width(logits), IDS_OF_CLASSES) : inputs[1];
    results[0] = build_value(builder, rows);
    struct instruction *crossentropy =
        build(builder, INSTRUCTION_CROSSENTROPY, 2,
              OPERANDS(results[0], build_value(builder, logits), inputs[0], targets));
    crossentropy->params.kernel.row =
        (struct row_params){shape_elements(rows), shape_width(logits), .sparse = sparse};
    crossentropy->differentiate = differentiate_crossentropy;
}

const struct operation loss_operations[] = {
    {"mse", 2, 2, 1, lower_mse, BY_ROW_UNLESS_AXIS_0(INPUT(0) | INPUT(1))},
    {"sigmoid_crossentropy", 2, 2, 1, lower_sigmoid, BY_ROW_UNLESS_AXIS_0(INPUT(0) | INPUT(1))},
    {"softmax_crossentropy", 2, 2, 1, lower_softmax, .variant = false,
     BY_ROW_UNLESS_AXIS_0(INPUT(0) | INPUT(1))},
    {"sparse_softmax_crossentropy", 2, 2, 1, lower_softmax, .variant = true,
     BY_ROW_UNLESS_AXIS_0(INPUT(0) | INPUT(1))},
    {0},
};
