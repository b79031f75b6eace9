/* Taking and clipping gradients, and writing variables. */
#include "engine/graph/ops/family.h"

/* Optimizers square a gradient, and an infinite variance would turn the weight to NaN a step later.
 */
#define SQUARE_IS_FINITE_BELOW 1e19f

/* Times this, the squares of any 2^41 finite floats have a finite sum. */
#define OVERFLOW_SCALE 0x1p-85f

static void halt_unless_below(struct builder *builder, struct value *x, float limit)
{
    if (x->checked_below != 0 && x->checked_below <= limit)
        return;
    x->checked_below = limit;
    x = build_scattered_part(builder, x);
    struct instruction *check =
        build_update(builder, INSTRUCTION_CHECK_FINITE, 1, OPERANDS(builder->halt_flag, x));
    check->is_check = true;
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
    /* A loop's losses are checked through what they lead to. */
    if (!builder->loop)
        halt_unless_below(builder, inputs[0], INFINITY);
    build_gradients(builder, inputs[0], inputs + 1, sources, results);
}

static struct value *sum_all_squares(struct builder *builder, struct value *const *tensors,
                                     uint32_t count)
{
    struct value *sum = build_sum_of_squares(builder, tensors[0]);
    for (uint32_t i = 1; i < count; i++)
        sum = build_binary(builder, BINARY_add, sum, build_sum_of_squares(builder, tensors[i]));
    return sum;
}

/* x limit / max(|x|, limit) = s x limit / max(|s x|, s limit). The scale s is 1 unless the squares
 * overflow, and a power of two loses no bits. An infinite element gives NaN, which halts the step.
 */
static void lower_clip_by_norm(struct builder *builder, struct value **inputs,
                               struct value **results)
{
    uint32_t count = builder->node->result_count;
    struct value *limit = inputs[0], **tensors = inputs + 1;
    require_shape(builder, "limit", limit, SCALAR_SHAPE);
    for (uint32_t i = 0; i < count; i++)
        require_float(builder, "input", tensors[i]);
    struct value *overflows =
        build_unary(builder, UNARY_isinf, sum_all_squares(builder, tensors, count));
    struct value *scale =
        build_where(builder, overflows, build_constant(builder, SCALAR_SHAPE, OVERFLOW_SCALE),
                    build_constant(builder, SCALAR_SHAPE, 1));
    for (uint32_t i = 0; i < count; i++)
        results[i] = build_binary(builder, BINARY_multiply, tensors[i], scale);
    struct value *norm = build_unary(builder, UNARY_sqrt, sum_all_squares(builder, results, count));
    norm = build_binary(builder, BINARY_maximum, norm,
                        build_binary(builder, BINARY_multiply, limit, scale));
    struct value *factor = build_binary(builder, BINARY_divide, limit, norm);
    for (uint32_t i = 0; i < count; i++)
        results[i] = build_binary(builder, BINARY_multiply, results[i], factor);
}

static bool require_variable(struct builder *builder, const char *role, const struct value *value)
{
    if (!value->variable)
        (void)BUILD_FAIL(builder, "Pass a \"variable\" node.", "The %s is not a variable", role);
    return !builder->failed;
}

/* `operands` has all but the halt flag. */
static void build_optimizer(struct builder *builder, struct optimizer_params params,
                            struct value *operands[OPTIMIZER_OPERANDS])
{
    struct value *weight = operands[OPTIMIZER_WEIGHT];
    require_float(builder, "weight", weight);
    require_variable(builder, "weight", weight);
    for (int i = OPTIMIZER_FIRST; i <= OPTIMIZER_THIRD; i++)
        if (operands[i] && require_variable(builder, "optimizer's slot", operands[i]))
            require_shape(builder, "optimizer's slot", operands[i], weight->shape);
    require_shape(builder, "gradient", operands[OPTIMIZER_GRADIENT], weight->shape);
    require_shape(builder, "learning rate", operands[OPTIMIZER_RATE], SCALAR_SHAPE);
    params.weight_decay = (float)node_number(builder->node, "weight_decay", 0);
    if (params.weight_decay < 0 || params.weight_decay >= SQUARE_IS_FINITE_BELOW)
        (void)BUILD_FAIL(builder, "Use 0, or a small positive number.", "The weight decay is %g",
                         params.weight_decay);
    if (params.beta_1 != 0 && !operands[OPTIMIZER_FIRST])
        (void)BUILD_FAIL(builder, OPERATIONS_HINT, "Momentum needs a variable for the velocity");
    params.rule |= operands[OPTIMIZER_FIRST] ? RULE_MOMENTUM : 0;
    params.rule |= operands[OPTIMIZER_THIRD] ? RULE_VARIANT : 0;
    halt_unless_below(builder, operands[OPTIMIZER_GRADIENT], SQUARE_IS_FINITE_BELOW);
    halt_unless_below(builder, operands[OPTIMIZER_RATE], SQUARE_IS_FINITE_BELOW);
    operands[OPTIMIZER_HALT] = builder->halt_flag;
    struct instruction *update = build_update(builder, INSTRUCTION_OPTIMIZE, OPTIMIZER_GRADIENT,
                                              operands, OPTIMIZER_OPERANDS);
    update->params.kernel.optimizer = params;
    update->trains = true;
    update->rate_operand = OPTIMIZER_RATE;
}

/* How much of an average each step keeps. Adam divides by one less a power of its own. */
static double decay_attribute(struct builder *builder, const char *name, double fallback,
                              bool may_be_all)
{
    double share = node_number(builder->node, name, fallback);
    if (share < 0 || share > 1 || ((float)share == 1 && !may_be_all))
        (void)BUILD_FAIL(builder, "Use at least 0, and less than 1.", "%s is %g", name, share);
    return share;
}

static struct optimizer_params with_averages(struct builder *builder, int rule, double first,
                                             double second)
{
    double epsilon = node_number(builder->node, "epsilon", 1e-7);
    if (!isnormal((float)epsilon) || epsilon < 0)
        (void)BUILD_FAIL(builder, "Use a small positive number, such as 1e-7.", "epsilon is %g",
                         epsilon);
    return (struct optimizer_params){rule,
                                     (float)first,
                                     (float)second,
                                     (float)(1 - first),
                                     (float)(1 - second),
                                     .epsilon = (float)epsilon};
}

static void lower_adam(struct builder *builder, struct value **inputs, struct value **results)
{
    (void)results;
    double beta_1 = decay_attribute(builder, "beta_1", 0.9, false);
    double beta_2 = decay_attribute(builder, "beta_2", 0.999, false);
    require_shape(builder, "iteration count", inputs[5], (struct shape){.dtype = DTYPE_INT32});
    struct value *operands[OPTIMIZER_OPERANDS] = {
        [OPTIMIZER_WEIGHT] = inputs[0], [OPTIMIZER_FIRST] = inputs[1],
        [OPTIMIZER_SECOND] = inputs[2], [OPTIMIZER_GRADIENT] = inputs[3],
        [OPTIMIZER_RATE] = inputs[4],   [OPTIMIZER_ITERATIONS] = inputs[5],
        [OPTIMIZER_THIRD] = inputs[6],
    };
    struct optimizer_params params = with_averages(builder, RULE_ADAM, beta_1, beta_2);
    params.late_epsilon = switch_attribute(builder, "late_epsilon");
    build_optimizer(builder, params, operands);
}

static void lower_rmsprop(struct builder *builder, struct value **inputs, struct value **results)
{
    (void)results;
    double momentum = decay_attribute(builder, "momentum", 0, true);
    double rho = decay_attribute(builder, "rho", 0.9, true);
    struct value *operands[OPTIMIZER_OPERANDS] = {
        [OPTIMIZER_WEIGHT] = inputs[0],   [OPTIMIZER_SECOND] = inputs[1],
        [OPTIMIZER_GRADIENT] = inputs[2], [OPTIMIZER_RATE] = inputs[3],
        [OPTIMIZER_FIRST] = inputs[4],    [OPTIMIZER_THIRD] = inputs[5],
    };
    build_optimizer(builder, with_averages(builder, RULE_RMSPROP, momentum, rho), operands);
}

static void lower_sgd(struct builder *builder, struct value **inputs, struct value **results)
{
    (void)results;
    struct optimizer_params params = {
        .rule = inputs[3] && switch_attribute(builder, "nesterov") ? RULE_VARIANT : 0,
        .beta_1 = (float)decay_attribute(builder, "momentum", 0, true)};
    struct value *operands[OPTIMIZER_OPERANDS] = {
        [OPTIMIZER_WEIGHT] = inputs[0],
        [OPTIMIZER_GRADIENT] = inputs[1],
        [OPTIMIZER_RATE] = inputs[2],
        [OPTIMIZER_FIRST] = inputs[3],
    };
    build_optimizer(builder, params, operands);
}

static void lower_assign(struct builder *builder, struct value **inputs, struct value **results)
{
    (void)results;
    bool trains = builder->node->operation->variant;
    require_variable(builder, "target", inputs[0]);
    require_shape(builder, "new value", inputs[1], inputs[0]->shape);
    if (trains && require_float(builder, "target", inputs[0]))
        halt_unless_below(builder, inputs[1], INFINITY);
    build_update(builder, INSTRUCTION_ASSIGN, 1, OPERANDS(inputs[0], builder->halt_flag, inputs[1]))
        ->trains = trains;
}

static void lower_increment(struct builder *builder, struct value **inputs, struct value **results)
{
    (void)results;
    require_variable(builder, "counter", inputs[0]);
    require_shape(builder, "counter", inputs[0], (struct shape){.dtype = DTYPE_INT32});
    build_update(builder, INSTRUCTION_INCREMENT, 1, OPERANDS(inputs[0], builder->halt_flag));
}

const struct operation update_operations[] = {
    {"gradient", 2, MAX_NODE_INPUTS, RESULT_PER_SOURCE, lower_gradient, WHOLE_BATCH,
     .takes_gradient = true},
    {"clip_by_norm", 2, MAX_NODE_INPUTS, RESULT_PER_SOURCE, lower_clip_by_norm, WHOLE_BATCH},
    {"adam", 6, 7, 0, lower_adam,
     .attributes = {OPTIONAL_NUMBER("beta_1"), OPTIONAL_NUMBER("beta_2"),
                    OPTIONAL_NUMBER("epsilon"), OPTIONAL_NUMBER("weight_decay"),
                    OPTIONAL_NUMBER("late_epsilon")},
     WHOLE_BATCH},
    {"rmsprop", 4, 6, 0, lower_rmsprop,
     .attributes = {OPTIONAL_NUMBER("rho"), OPTIONAL_NUMBER("momentum"), OPTIONAL_NUMBER("epsilon"),
                    OPTIONAL_NUMBER("weight_decay")},
     WHOLE_BATCH},
    {"sgd", 3, 4, 0, lower_sgd,
     .attributes = {OPTIONAL_NUMBER("momentum"), OPTIONAL_NUMBER("nesterov"),
                    OPTIONAL_NUMBER("weight_decay")},
     WHOLE_BATCH},
    {"update", 2, 2, 0, lower_assign, .variant = true, WHOLE_BATCH},
    {"assign", 2, 2, 0, lower_assign, .variant = false, WHOLE_BATCH},
    {"increment", 1, 1, 0, lower_increment, WHOLE_BATCH},
    {0},
};
