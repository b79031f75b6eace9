/* Taking gradients, and writing variables. */
#include "engine/ops/operation.h"

/* Adam squares its gradient, and an infinite variance would turn the weight to NaN a step later. */
#define SQUARE_IS_FINITE_BELOW 1e19f

static void halt_unless_below(struct builder *builder, struct value *x, float limit)
{
    if (x->checked_below != 0 && x->checked_below <= limit)
        return;
    x->checked_below = limit;
    struct instruction *check =
        build_update(builder, INSTRUCTION_CHECK_FINITE, 1, OPERANDS(builder->halt_flag, x));
    check->count = shape_elements(x->shape);
    check->params.kernel.magnitude_limit = limit;
}

static void lower_gradient(struct builder *builder, struct value **inputs, struct value **results)
{
    uint32_t sources = builder->node->result_count;
    require_shape(builder, "loss", inputs[0], SCALAR_SHAPE);
    for (uint32_t i = 1; i <= sources; i++)
        require_float(builder, "source", inputs[i]);
    if (builder->failed)
        return;
    halt_unless_below(builder, inputs[0], INFINITY);
    build_gradients(builder, inputs[0], inputs + 1, sources, results);
}

static bool require_variable(struct builder *builder, const char *role, const struct value *value)
{
    if (!value->variable)
        (void)BUILD_FAIL(builder, "Pass a \"variable\" node.", "The %s is not a variable", role);
    return !builder->failed;
}

static void lower_adam(struct builder *builder, struct value **inputs, struct value **results)
{
    (void)results;
    static const char *const roles[] = {"weight", "mean", "variance", "gradient"};
    struct value *gradient = inputs[3], *rate = inputs[4], *iterations = inputs[5];
    require_float(builder, roles[0], inputs[0]);
    for (int i = 0; i < 3; i++) {
        require_variable(builder, roles[i], inputs[i]);
        require_shape(builder, roles[i + 1], inputs[i + 1], inputs[0]->shape);
    }
    require_shape(builder, "learning rate", rate, SCALAR_SHAPE);
    require_shape(builder, "iteration count", iterations, (struct shape){.dtype = DTYPE_INT32});
    double beta_1 = node_number(builder->node, "beta_1", 0.9);
    double beta_2 = node_number(builder->node, "beta_2", 0.999);
    double epsilon = node_number(builder->node, "epsilon", 1e-7);
    if (beta_1 < 0 || (float)beta_1 >= 1 || beta_2 < 0 || (float)beta_2 >= 1 ||
        !isnormal((float)epsilon) || epsilon < 0)
        (void)BUILD_FAIL(builder, "Use betas in [0, 1) and a positive epsilon.",
                         "beta_1 is %g, beta_2 is %g and epsilon is %g", beta_1, beta_2, epsilon);
    halt_unless_below(builder, gradient, SQUARE_IS_FINITE_BELOW);
    halt_unless_below(builder, rate, SQUARE_IS_FINITE_BELOW);
    struct instruction *adam = build_update(
        builder, INSTRUCTION_ADAM, 3,
        OPERANDS(inputs[0], inputs[1], inputs[2], builder->halt_flag, gradient, rate, iterations));
    adam->trains = true;
    adam->params.kernel.adam = (struct adam_params){
        (float)beta_1, (float)beta_2, (float)(1 - beta_1), (float)(1 - beta_2), (float)epsilon};
}

static void lower_assign(struct builder *builder, struct value **inputs, struct value **results)
{
    (void)results;
    require_variable(builder, "target", inputs[0]);
    require_shape(builder, "new value", inputs[1], inputs[0]->shape);
    build_update(builder, INSTRUCTION_ASSIGN, 1,
                 OPERANDS(inputs[0], builder->halt_flag, inputs[1]));
}

static void lower_increment(struct builder *builder, struct value **inputs, struct value **results)
{
    (void)results;
    require_variable(builder, "counter", inputs[0]);
    require_shape(builder, "counter", inputs[0], (struct shape){.dtype = DTYPE_INT32});
    build_update(builder, INSTRUCTION_INCREMENT, 1, OPERANDS(inputs[0], builder->halt_flag));
}

void build_accumulate(struct builder *builder, struct value *totals, struct value *x)
{
    require_float(builder, "output that is summed", x);
    build_update(builder, INSTRUCTION_ACCUMULATE, 1, OPERANDS(totals, builder->halt_flag, x))
        ->count = shape_elements(x->shape);
}

const struct operation update_operations[] = {
    {"gradient", 2, MAX_NODE_INPUTS, RESULT_PER_SOURCE, .lower = lower_gradient},
    {"adam", 6, 6, 0, lower_adam,
     .attributes = {{"beta_1", ATTRIBUTE_NUMBER, false},
                    {"beta_2", ATTRIBUTE_NUMBER, false},
                    {"epsilon", ATTRIBUTE_NUMBER, false}}},
    {"assign", 2, 2, 0, .lower = lower_assign},
    {"increment", 1, 1, 0, .lower = lower_increment},
    {0},
};
