/* Functions of two or three elements, with NumPy's broadcasting. */
#include "engine/backend/kernels/integers.h"
#include "engine/graph/ops/family.h"

static struct value *scalar(struct builder *builder, float number)
{
    return build_constant(builder, SCALAR_SHAPE, number);
}

static struct value *times(struct builder *builder, struct value *a, struct value *b)
{
    return build_binary(builder, BINARY_multiply, a, b);
}

static struct value *minus(struct builder *builder, struct value *x)
{
    return build_unary(builder, UNARY_negative, x);
}

/* x where the condition is as `wanted`, and 0 elsewhere. */
static struct value *only_where(struct builder *builder, struct value *condition, bool wanted,
                                struct value *x)
{
    struct value *zero = scalar(builder, 0);
    return build_where(builder, condition, wanted ? x : zero, wanted ? zero : x);
}

/* A power of 0 is flat in its base, and a base that is not positive is flat in the exponent.
 */
static struct value *power_derivative(struct builder *builder, struct value *out,
                                      struct value *base, struct value *exponent, bool for_base)
{
    if (for_base) {
        struct value *less = build_binary(builder, BINARY_subtract, exponent, scalar(builder, 1));
        return only_where(
            builder, exponent, true,
            times(builder, exponent, build_binary(builder, BINARY_power, base, less)));
    }
    struct value *positive = build_binary(builder, BINARY_greater, base, scalar(builder, 0));
    return only_where(builder, positive, true,
                      times(builder, out, build_unary(builder, UNARY_log, base)));
}

static struct value *arctan2_derivative(struct builder *builder, struct value *y, struct value *x,
                                        bool for_y)
{
    struct value *squares =
        build_binary(builder, BINARY_add, times(builder, y, y), times(builder, x, x));
    return build_binary(builder, BINARY_divide, for_y ? x : minus(builder, y), squares);
}

/* Of the density x^(a - 1) exp(-x) / gamma(a), as a share of it. */
static struct value *log_density_derivative(struct builder *builder, struct value *a,
                                            struct value *x, bool for_a)
{
    if (for_a) {
        struct value *logarithm = build_unary(builder, UNARY_log, x);
        return build_binary(builder, BINARY_subtract, logarithm,
                            build_unary(builder, UNARY_digamma, a));
    }
    struct value *one = scalar(builder, 1), *power = build_binary(builder, BINARY_subtract, a, one);
    return build_binary(builder, BINARY_subtract, build_binary(builder, BINARY_divide, power, x),
                        one);
}

/* The gradient for one side, before the broadcast is undone. */
static struct value *side_gradient(struct builder *builder, const struct instruction *binary,
                                   bool for_left)
{
    struct value *out = binary->operands[0], *left = binary->operands[1];
    struct value *right = binary->operands[2], *d = out->gradient;
    enum binary_function function = binary->params.kernel.strided.function;
    switch (function) {
    case BINARY_subtract:
        return for_left ? d : minus(builder, d);
    case BINARY_multiply:
        return times(builder, d, for_left ? right : left);
    case BINARY_divide:
    case BINARY_divide_no_nan:
        d = build_binary(builder, function, d, right);
        return for_left ? d : times(builder, d, minus(builder, out));
    case BINARY_mod:
        return for_left
                   ? d
                   : times(builder, d,
                           minus(builder, build_binary(builder, BINARY_floor_divide, left, right)));
    case BINARY_power:
        return times(builder, d, power_derivative(builder, out, left, right, for_left));
    case BINARY_maximum:
    case BINARY_minimum:
        return only_where(builder, build_binary(builder, BINARY_equal, out, left), for_left, d);
    case BINARY_arctan2:
        return times(builder, d, arctan2_derivative(builder, left, right, for_left));
    case BINARY_sigmoid_crossentropy:
        return times(builder, d,
                     for_left ? build_binary(builder, BINARY_subtract,
                                             build_unary(builder, UNARY_sigmoid, left), right)
                              : minus(builder, left));
    case BINARY_nextafter:
        return for_left ? d : build_constant(builder, d->shape, 0);
    case BINARY_gammainc:
        function = for_left ? BINARY_gammainc_slope_in_a : BINARY_gammainc_slope_in_x;
        return times(builder, d, build_binary(builder, function, left, right));
    case BINARY_gammainc_slope_in_x:
        d = times(builder, d, out);
        return times(builder, d, log_density_derivative(builder, left, right, for_left));
    case BINARY_gammainc_slope_in_a:
        if (for_left)
            return BUILD_FAIL(builder, "Put stop_gradient on its first input.",
                              "gammainc cannot be differentiated twice for its first input");
        d = times(builder, d, build_binary(builder, BINARY_gammainc_slope_in_x, left, right));
        return times(builder, d, log_density_derivative(builder, left, right, true));
    default:
        return d;
    }
}

static void differentiate_binary(struct builder *builder, struct instruction *binary)
{
    for (int side = 0; side < 2; side++) {
        struct value *x = binary->operands[1 + side];
        if (x->varies)
            add_gradient(
                builder, x,
                build_sum_to(builder, side_gradient(builder, binary, side == 0), x->shape));
    }
}

#define BINARY_BIT(name, value) | (uint64_t)1 << BINARY_##name

static bool both_int32(const struct value *a, const struct value *b)
{
    return a->shape.dtype == DTYPE_INT32 && b->shape.dtype == DTYPE_INT32;
}

#define WIDER_TYPE_HINT "Make the numbers smaller, or cast them to float32 if rounding will do."

/* Why an int32 function has no result, given its right operand. */
struct integer_fault {
    const char *statement, *hint;
};

static struct integer_fault integer_fault(int function, int32_t right)
{
    if ((function == BINARY_floor_divide || function == BINARY_mod) && right == 0)
        return (struct integer_fault){"divides a whole number by 0",
                                      "Replace the divisor first, with where or maximum."};
    if ((function == BINARY_left_shift || function == BINARY_right_shift) && right < 0)
        return (struct integer_fault){"shifts by a negative number of bits",
                                      "Use the shift in the other direction."};
    if (function == BINARY_power && right < 0)
        return (struct integer_fault){"raises a whole number to a negative power",
                                      "Cast it to float32 first."};
    return (struct integer_fault){"gives a whole number that int32 cannot hold", WIDER_TYPE_HINT};
}

static void explain_fault(const struct instruction *instruction, struct integer_fault fault,
                          struct error *error)
{
    error_set(error, ERROR_INVALID, fault.hint, "Node \"%s\" %s", instruction->node_name,
              fault.statement);
}

static void explain_binary(const struct instruction *binary, int32_t right, struct error *error)
{
    explain_fault(binary, integer_fault(binary->params.kernel.strided.function, right), error);
}

void explain_overflow(const struct instruction *instruction, int32_t bits, struct error *error)
{
    explain_fault(instruction, integer_fault(BINARY_add, bits), error);
}

static struct value *combine_lengths(struct builder *builder, enum binary_function function,
                                     int32_t left, int32_t right)
{
    int64_t result = integer_value(function, left, right);
    if (fits_int32(result))
        return build_length(builder, (int32_t)result);
    struct integer_fault fault = integer_fault(function, right);
    return BUILD_FAIL(builder, fault.hint, "It %s", fault.statement);
}

struct value *build_binary(struct builder *builder, enum binary_function function,
                           struct value *left, struct value *right)
{
    bool on_integers = both_int32(left, right) && (0 INTEGER_FUNCTIONS(BINARY_BIT)) >> function & 1;
    struct shape shape = broadcast_together(builder, left->shape, right->shape);
    shape.dtype = on_integers && function < FIRST_COMPARISON ? DTYPE_INT32 : DTYPE_FLOAT32;
    if (shape.dtype == DTYPE_INT32 && left->is_length && right->is_length)
        return combine_lengths(builder, function, left->length, right->length);
    if (!on_integers) {
        left = build_cast(builder, left, DTYPE_FLOAT32);
        right = build_cast(builder, right, DTYPE_FLOAT32);
    }
    struct value *out = build_value(builder, shape);
    bool can_halt = shape.dtype == DTYPE_INT32 && function != BINARY_maximum &&
                    function != BINARY_minimum &&
                    (function < BINARY_bitwise_and || function > BINARY_bitwise_xor);
    struct instruction *binary =
        build(builder, INSTRUCTION_BINARY, 1,
              OPERANDS(out, left, right, can_halt ? builder->halt_flag : NULL));
    binary->params.kernel.strided = broadcast_strides(shape, OPERANDS(left, right));
    binary->params.kernel.strided.function = function;
    binary->params.kernel.strided.on_integers = on_integers;
    binary->explain_halt = explain_binary;
    binary->differentiate =
        function < FIRST_FLAT_BINARY ? differentiate_binary : differentiate_nothing;
    return out;
}

static void differentiate_where(struct builder *builder, struct instruction *where)
{
    struct value *d = where->operands[0]->gradient, *condition = where->operands[1];
    for (int side = 0; side < 2; side++) {
        struct value *x = where->operands[2 + side];
        if (x->varies)
            add_gradient(
                builder, x,
                build_sum_to(builder, only_where(builder, condition, side == 0, d), x->shape));
    }
}

struct value *build_where(struct builder *builder, struct value *condition, struct value *a,
                          struct value *b)
{
    condition = build_cast(builder, condition, DTYPE_FLOAT32);
    if (!both_int32(a, b)) {
        a = build_cast(builder, a, DTYPE_FLOAT32);
        b = build_cast(builder, b, DTYPE_FLOAT32);
    }
    struct shape shape = broadcast_together(
        builder, broadcast_together(builder, a->shape, b->shape), condition->shape);
    struct value *out = build_value(builder, shape);
    struct instruction *where =
        build(builder, INSTRUCTION_WHERE, 1, OPERANDS(out, condition, a, b));
    where->params.kernel.strided = broadcast_strides(shape, OPERANDS(condition, a, b));
    where->differentiate =
        shape.dtype == DTYPE_FLOAT32 ? differentiate_where : differentiate_nothing;
    return out;
}

static void lower_binary(struct builder *builder, struct value **inputs, struct value **results)
{
    results[0] = build_binary(builder, builder->node->operation->variant, inputs[0], inputs[1]);
}

/* "power" gives float32 whatever its inputs are, and "integer_power" int32. */
static void lower_power(struct builder *builder, struct value **inputs, struct value **results)
{
    enum dtype dtype = builder->node->operation->variant;
    if (dtype == DTYPE_INT32 && !both_int32(inputs[0], inputs[1]))
        (void)BUILD_FAIL(builder, "Use \"power\" for float32.", "Its inputs are not both int32");
    results[0] =
        build_binary(builder, BINARY_power, build_cast(builder, inputs[0], dtype), inputs[1]);
}

static void lower_bitwise(struct builder *builder, struct value **inputs, struct value **results)
{
    if (!both_int32(inputs[0], inputs[1]))
        (void)BUILD_FAIL(builder, "Cast them to int32.", "Its inputs are not both int32");
    lower_binary(builder, inputs, results);
}

static void lower_where(struct builder *builder, struct value **inputs, struct value **results)
{
    results[0] = build_where(builder, inputs[0], inputs[1], inputs[2]);
}

#define BINARY(name) {#name, 2, 2, 1, lower_binary, .variant = BINARY_##name, ELEMENTWISE}
#define BITWISE(name) {#name, 2, 2, 1, lower_bitwise, .variant = BINARY_##name, ELEMENTWISE}

const struct operation binary_operations[] = {
    BINARY(add),
    BINARY(subtract),
    {"multiply", 2, 2, 1, lower_binary, BINARY_multiply,
     .batch = {BATCH_ELEMENTWISE, .scales_lengths = true}},
    BINARY(floor_divide),
    BINARY(mod),
    BINARY(maximum),
    BINARY(minimum),
    BINARY(divide),
    BINARY(divide_no_nan),
    {"power", 2, 2, 1, lower_power, .variant = DTYPE_FLOAT32, ELEMENTWISE},
    {"integer_power", 2, 2, 1, lower_power, .variant = DTYPE_INT32, ELEMENTWISE},
    BINARY(arctan2),
    BINARY(nextafter),
    BINARY(gammainc),
    BITWISE(bitwise_and),
    BITWISE(bitwise_or),
    BITWISE(bitwise_xor),
    BITWISE(left_shift),
    BITWISE(right_shift),
    BINARY(equal),
    BINARY(not_equal),
    BINARY(greater),
    BINARY(greater_equal),
    BINARY(less),
    BINARY(less_equal),
    BINARY(logical_and),
    BINARY(logical_or),
    BINARY(logical_xor),
    {"where", 3, 3, 1, lower_where, ELEMENTWISE},
    {0},
};
