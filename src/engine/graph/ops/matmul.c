/* Matrix products. */
#include "engine/graph/ops/family.h"

static void differentiate_product(struct builder *builder, struct instruction *product);

static struct value *build_product(struct builder *builder, struct shape shape,
                                   struct matmul_params params, struct value *left,
                                   struct value *right, struct value *bias)
{
    struct value *out = build_value(builder, shape);
    struct instruction *product =
        build(builder, INSTRUCTION_MATMUL, 1, OPERANDS(out, left, right, bias));
    product->params.matmul = params;
    product->differentiate = differentiate_product;
    return out;
}

/* The gradient of a transposed operand is the transposed product: right first. */
static void add_product(struct builder *builder, struct value *x, bool is_transposed,
                        struct matmul_params p, struct value *left, struct value *right)
{
    struct matmul_params transposed = {
        p.columns, p.rows, p.depth, !p.transpose_right, !p.transpose_left, .batches = p.batches};
    if (x->varies)
        add_gradient(builder, x,
                     build_product(builder, x->shape, is_transposed ? transposed : p,
                                   is_transposed ? right : left, is_transposed ? left : right,
                                   NULL));
}

static void differentiate_product(struct builder *builder, struct instruction *product)
{
    struct matmul_params p = product->params.matmul;
    struct value *d = product->operands[0]->gradient, *left = product->operands[1];
    struct value *right = product->operands[2], *bias = product->operands[3];
    struct matmul_params for_left = {
        p.rows, p.depth, p.columns, false, !p.transpose_right, .batches = p.batches};
    struct matmul_params for_right = {p.depth,           p.columns, p.rows,
                                      !p.transpose_left, false,     .batches = p.batches};
    add_product(builder, left, p.transpose_left, for_left, d, right);
    add_product(builder, right, p.transpose_right, for_right, left, d);
    if (bias && bias->varies)
        add_gradient(builder, bias, build_sum_to(builder, d, bias->shape));
}

struct value *build_dense(struct builder *builder, struct value *x, struct value *kernel,
                          struct value *bias)
{
    struct shape shape = x->shape;
    if (shape.rank < 1)
        return BUILD_FAIL(builder, "Give it an axis of features.", "The input is a scalar");
    int32_t depth = shape_width(x->shape), columns = shape_width(kernel->shape);
    if (!require_float(builder, "input", x) ||
        !require_shape(builder, "kernel", kernel, SHAPE(depth, columns)) ||
        (bias && !require_shape(builder, "bias", bias, SHAPE(columns))))
        return &builder->placeholder;
    shape.dims[shape.rank - 1] = columns;
    struct matmul_params params = {shape_elements(x->shape) / depth, columns, depth, .batches = 1};
    return build_product(builder, shape, params, x, kernel, bias);
}

static void lower_dense(struct builder *builder, struct value **inputs, struct value **results)
{
    results[0] = build_dense(builder, inputs[0], inputs[1], inputs[2]);
}

static struct shape leading_axes(struct shape shape)
{
    return shape_without_last(shape_without_last(shape));
}

static struct shape of_matrices(struct builder *builder, struct shape leading, int32_t rows,
                                int32_t columns)
{
    struct shape shape = with_new_axis(builder, leading, leading.rank, rows);
    return with_new_axis(builder, shape, shape.rank, columns);
}

static struct value *for_each_batch(struct builder *builder, struct value *x, struct shape leading)
{
    const int32_t *sides = x->shape.dims + x->shape.rank - 2;
    return build_broadcast(builder, x, of_matrices(builder, leading, sides[0], sides[1]));
}

static struct value *transpose_matrices(struct builder *builder, struct value *x)
{
    int axes[MAX_RANK], last = x->shape.rank - 1;
    for (int i = 0; i < MAX_RANK; i++)
        axes[i] = i == last ? last - 1 : (i == last - 1 ? last : i);
    return build_transpose(builder, x, axes);
}

static struct value *build_integer_product(struct builder *builder, struct shape shape,
                                           struct matmul_params p, struct value *left,
                                           struct value *right)
{
    if (builder->failed)
        return &builder->placeholder;
    left = p.transpose_left ? transpose_matrices(builder, left) : left;
    right = p.transpose_right ? transpose_matrices(builder, right) : right;
    struct value *out = build_value(builder, shape);
    struct instruction *product = build(builder, INSTRUCTION_INTEGER_MATMUL, 1,
                                        OPERANDS(out, left, right, builder->halt_flag));
    product->params.kernel.integer_matmul =
        (struct integer_matmul_params){p.rows, p.columns, p.depth};
    product->differentiate = differentiate_nothing;
    product->explain_halt = explain_overflow;
    return out;
}

static void lower_matmul(struct builder *builder, struct value **inputs, struct value **results)
{
    struct value *a = inputs[0], *b = inputs[1];
    int transpose_a = switch_attribute(builder, "transpose_a"),
        transpose_b = switch_attribute(builder, "transpose_b");
    struct shape left = a->shape, right = b->shape;
    if (left.rank < 2 || right.rank < 2 ||
        left.dims[left.rank - 1 - transpose_a] != right.dims[right.rank - 2 + transpose_b]) {
        (void)BUILD_FAIL(builder, "Multiply (..., M, K) by (..., K, N).",
                         "Shapes %s%s and %s%s cannot be multiplied", shape_text(left).text,
                         transpose_a ? " transposed" : "", shape_text(right).text,
                         transpose_b ? " transposed" : "");
        return;
    }
    struct shape leading = broadcast_together(builder, leading_axes(left), leading_axes(right));
    bool on_integers = left.dtype == DTYPE_INT32 && right.dtype == DTYPE_INT32;
    if (builder->failed || (!on_integers && (!require_float(builder, "first input", a) ||
                                             !require_float(builder, "second input", b))))
        return;
    struct matmul_params p = {left.dims[left.rank - 2 + transpose_a],
                              right.dims[right.rank - 1 - transpose_b],
                              left.dims[left.rank - 1 - transpose_a],
                              transpose_a,
                              transpose_b,
                              .batches = shape_elements(leading)};
    struct shape shape = of_matrices(builder, leading, p.rows, p.columns);
    /* With one matrix on the right, those on the left are the rows of a single product. */
    if (!transpose_a && shape_elements(leading_axes(right)) == 1) {
        p.rows *= p.batches;
        p.batches = 1;
    } else {
        a = for_each_batch(builder, a, leading);
        b = for_each_batch(builder, b, leading);
    }
    results[0] = on_integers ? build_integer_product(builder, shape, p, a, b)
                             : build_product(builder, shape, p, a, b, NULL);
}

/* The first axis of a lone matrix on the right is summed over, or becomes the columns. */
static struct batch_rule batch_rule_of_matmul(const struct node *node, struct shape left,
                                              struct shape result)
{
    (void)left;
    return result.rank == 2 ? (struct batch_rule){BATCH_BY_ROW, .row_inputs = INPUT(0)}
                            : node->operation->batch;
}

const struct operation matmul_operations[] = {
    {"dense", 2, 3, 1, lower_dense, .attributes = {PRECISION}, BY_ROW_UNLESS_AXIS_0(INPUT(0))},
    {"matmul", 2, 2, 1, lower_matmul,
     .attributes = {OPTIONAL_NUMBER("transpose_a"), OPTIONAL_NUMBER("transpose_b"), PRECISION},
     BY_ROW(ALIGNED, .refine = batch_rule_of_matmul)},
    {0},
};
