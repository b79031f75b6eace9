/* The matrix product. */
#include "engine/ops/operation.h"

static struct instruction *build_product(struct builder *builder, struct matmul_params params,
                                         struct value *const *operands, int operand_count)
{
    struct instruction *product = build(builder, INSTRUCTION_MATMUL, 1, operands, operand_count);
    product->params.matmul = params;
    return product;
}

static void differentiate_dense(struct builder *builder, struct instruction *dense)
{
    struct matmul_params p = dense->params.matmul;
    struct value *d = dense->operands[0]->gradient, *x = dense->operands[1];
    struct value *kernel = dense->operands[2], *bias = dense->operands[3];
    if (x->varies) {
        struct value *dx = build_value(builder, x->shape);
        build_product(builder, (struct matmul_params){p.rows, p.depth, p.columns, false, true},
                      OPERANDS(dx, d, kernel, NULL));
        add_gradient(builder, x, dx);
    }
    if (kernel->varies) {
        struct value *dkernel = build_value(builder, kernel->shape);
        build_product(builder, (struct matmul_params){p.depth, p.columns, p.rows, true, false},
                      OPERANDS(dkernel, x, d, NULL));
        add_gradient(builder, kernel, dkernel);
    }
    if (bias && bias->varies)
        add_gradient(builder, bias, build_sum_to(builder, d, bias->shape));
}

/* x[..., depth] kernel[depth, columns] + bias[columns] */
static void lower_dense(struct builder *builder, struct value **inputs, struct value **results)
{
    struct value *x = inputs[0], *kernel = inputs[1], *bias = inputs[2];
    struct shape shape = x->shape;
    if (shape.rank < 1) {
        (void)BUILD_FAIL(builder, "Give it an axis of features.", "The input is a scalar");
        return;
    }
    int32_t depth = shape_width(x->shape), columns = shape_width(kernel->shape);
    if (!require_float(builder, "input", x) ||
        !require_shape(builder, "kernel", kernel, SHAPE(depth, columns)) ||
        (bias && !require_shape(builder, "bias", bias, SHAPE(columns))))
        return;
    shape.dims[shape.rank - 1] = columns;
    results[0] = build_value(builder, shape);
    struct matmul_params params = {shape_elements(x->shape) / depth, columns, depth, false, false};
    build_product(builder, params, OPERANDS(results[0], x, kernel, bias))->differentiate =
        differentiate_dense;
}

const struct operation matmul_operations[] = {
    {"dense", 2, 3, 1, .lower = lower_dense},
    {0},
};
