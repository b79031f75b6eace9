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

static struct value *times(struct builder *builder, struct value *a, struct value *b)
{
    return build_binary(builder, BINARY_multiply, a, b);
}

static struct value *sum_of_last_axis(struct builder *builder, struct value *x)
{
    return build_reduce(builder, x, 1u << x->shape.rank >> 1, false);
}

/* -log softmax(x) */
static struct value *surprises(struct builder *builder, struct value *logits)
{
    struct value *x = build_reshape(
        builder, logits,
        SHAPE(shape_elements(shape_without_last(logits->shape)), shape_width(logits->shape)));
    struct value *largest =
        build_pick(builder, x, build_extreme_position(builder, x, 1, REDUCE_MAX), 1);
    x = build_binary(builder, BINARY_subtract, x, largest);
    struct value *total = sum_of_last_axis(builder, build_unary(builder, UNARY_exp, x));
    x = build_binary(builder, BINARY_subtract, build_unary(builder, UNARY_log, total), x);
    return build_reshape(builder, x, logits->shape);
}

/* The derivatives are D = p sum(t) - t, where p = softmax(x). With their gradient g and
 * e = g - sum(p g), dx = p e sum(t) and dt = -e. */
static void differentiate_derivatives(struct builder *builder, const struct instruction *loss)
{
    struct value *g = loss->operands[1]->gradient, *x = loss->operands[2], *t = loss->operands[3];
    struct value *p = build_unary(builder, UNARY_exp,
                                  build_unary(builder, UNARY_negative, surprises(builder, x)));
    struct value *e =
        build_binary(builder, BINARY_subtract, g, sum_of_last_axis(builder, times(builder, p, g)));
    if (x->varies) {
        struct value *dx = times(builder, p, e);
        add_gradient(
            builder, x,
            loss->params.kernel.row.sparse ? dx : times(builder, dx, sum_of_last_axis(builder, t)));
    }
    if (t->varies && !loss->params.kernel.row.sparse)
        add_gradient(builder, t, build_unary(builder, UNARY_negative, e));
}

static void differentiate_crossentropy(struct builder *builder, struct instruction *crossentropy)
{
    struct value *losses = crossentropy->operands[0], *derivatives = crossentropy->operands[1];
    struct value *logits = crossentropy->operands[2], *targets = crossentropy->operands[3];
    if (derivatives->gradient)
        differentiate_derivatives(builder, crossentropy);
    if (!losses->gradient)
        return;
    struct shape column = logits->shape;
    if (column.rank > 0)
        column.dims[column.rank - 1] = 1;
    struct value *d = build_reshape(builder, losses->gradient, column);
    if (logits->varies)
        add_gradient(builder, logits, times(builder, derivatives, d));
    if (!targets->varies || crossentropy->params.kernel.row.sparse)
        return;
    /* A class that is masked with a logit of minus infinity gives its target no gradient. */
    struct value *each = surprises(builder, logits),
                 *is_masked = build_unary(builder, UNARY_isinf, each);
    each = build_where(builder, is_masked, build_constant(builder, SCALAR_SHAPE, 0), each);
    add_gradient(builder, targets, times(builder, each, d));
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
