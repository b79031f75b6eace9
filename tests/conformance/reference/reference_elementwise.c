/* Functions of one, two and three elements. */
#include "reference_parts.h"

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

/* By bisection. */
static double inverse_erf(double x)
{
    double y = 0;
    for (int halvings = 0; halvings < 60; halvings++)
        y += ldexp(erf(y) < x ? 4 : -4, -halvings);
    return y;
}

/* The series of 1/(x + k), or of its square, with the Euler-Maclaurin formula for its tail. */
static double polygamma(int order, double x)
{
    double far = x + 200;
    double sum = order
                     ? 1 / far + 0.5 / pow(far, 2) + 1 / (6 * pow(far, 3)) - 1 / (30 * pow(far, 5))
                     : log(far) - 0.5 / far - 1 / (12 * pow(far, 2)) + 1 / (120 * pow(far, 4));
    for (int k = 199; k >= 0; k--)
        sum += order ? 1 / ((x + k) * (x + k)) : -1 / (x + k);
    return sum;
}

/* The mean of exp(x cos t) over half a turn. */
static double bessel_i0(double x)
{
    double sum = 0;
    for (int k = 0; k < 64; k++)
        sum += exp(x * cos(M_PI * (k + 0.5) / 64));
    return sum / 64;
}

static double gammainc(double a, double x)
{
    double sum = 0, term = exp(a * log(x) - x - lgamma(a + 1));
    for (int k = 1; k < 1000; k++) {
        sum += term;
        term *= x / (a + k);
    }
    return sum;
}

/* X(name, value) of `x`, with the node's attributes as `a` and `b`. */
#define OF_ONE(X)                                                                                  \
    X(negative, -x)                                                                                \
    X(abs, fabs(x))                                                                                \
    X(square, pow(x, 2))                                                                           \
    X(sqrt, sqrt(x))                                                                               \
    X(rsqrt, pow(x, -0.5))                                                                         \
    X(reciprocal, 1 / x)                                                                           \
    X(exp, exp(x))                                                                                 \
    X(expm1, exp(x) - 1)                                                                           \
    X(log, log(x))                                                                                 \
    X(log1p, log(1 + x))                                                                           \
    X(erf, erf(x))                                                                                 \
    X(sin, sin(x))                                                                                 \
    X(cos, cos(x))                                                                                 \
    X(tan, tan(x))                                                                                 \
    X(arcsin, asin(x))                                                                             \
    X(arccos, acos(x))                                                                             \
    X(arctan, atan(x))                                                                             \
    X(sinh, sinh(x))                                                                               \
    X(cosh, cosh(x))                                                                               \
    X(tanh, tanh(x))                                                                               \
    X(arcsinh, log(x + sqrt(x * x + 1)))                                                           \
    X(arccosh, log(x + sqrt(x * x - 1)))                                                           \
    X(arctanh, log((1 + x) / (1 - x)) / 2)                                                         \
    X(erfc, 1 - erf(x))                                                                            \
    X(erfinv, inverse_erf(x))                                                                      \
    X(lgamma, log(fabs(tgamma(x))))                                                                \
    X(digamma, polygamma(0, x))                                                                    \
    X(trigamma, polygamma(1, x))                                                                   \
    X(i0, bessel_i0(x))                                                                            \
    X(sign, (x > 0) - (x < 0))                                                                     \
    X(floor, floor(x))                                                                             \
    X(ceil, ceil(x))                                                                               \
    X(round, x - remainder(x, 1))                                                                  \
    X(logical_not, x == 0)                                                                         \
    X(isnan, isnan(x) != 0)                                                                        \
    X(isinf, isinf(x) != 0)                                                                        \
    X(isfinite, isfinite(x) != 0)                                                                  \
    X(relu, fmax(x, 0))                                                                            \
    X(relu6, fmin(fmax(x, 0), 6))                                                                  \
    X(selu, 1.0507009873554805 * (x > 0 ? x : 1.6732632423543772 * (exp(x) - 1)))                  \
    X(gelu, (1 + erf(x / sqrt(2))) / 2 * x)                                                        \
    X(gelu_tanh, (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * pow(x, 3)))) / 2 * x)                  \
    X(silu, x / (1 + exp(-x)))                                                                     \
    X(hard_silu, fmin(fmax(x + 3, 0), 6) / 6 * x)                                                  \
    X(mish, (tanh(log(1 + exp(x))) * x))                                                           \
    X(sigmoid, sigmoid(x))                                                                         \
    X(hard_sigmoid, fmin(fmax(x + 3, 0), 6) / 6)                                                   \
    X(log_sigmoid, log(sigmoid(x)))                                                                \
    X(softplus, log(1 + exp(x)))                                                                   \
    X(softsign, x / (1 + fabs(x)))                                                                 \
    X(clip, fmin(fmax(x, a), b))                                                                   \
    X(leaky_relu, x > 0 ? x : a * x)                                                               \
    X(elu, x > 0 ? x : a * (exp(x) - 1))

/* X(name, value) of `x` and `a`. The first few keep two int32 inputs' type. */
#define OF_TWO(X)                                                                                  \
    X(add, x + a)                                                                                  \
    X(subtract, x - a)                                                                             \
    X(multiply, (x * a))                                                                           \
    X(floor_divide, floor(x / a))                                                                  \
    X(mod, x - floor(x / a) * a)                                                                   \
    X(maximum, fmax(x, a))                                                                         \
    X(minimum, fmin(x, a))                                                                         \
    X(integer_power, pow(x, a))                                                                    \
    X(bitwise_and, ((int)x & (int)a))                                                              \
    X(bitwise_or, (int)x | (int)a)                                                                 \
    X(bitwise_xor, (int)x ^ (int)a)                                                                \
    X(left_shift, ldexp(x, (int)a))                                                                \
    X(right_shift, floor(ldexp(x, -(int)a)))                                                       \
    X(nextafter, x + copysign(ldexp(1, ilogb(fmax(fabs(x), 0x1p-126)) - 23), a - x))               \
    X(gammainc, gammainc(x, a))                                                                    \
    X(divide, x / a)                                                                               \
    X(divide_no_nan, a == 0 ? 0 : x / a)                                                           \
    X(power, pow(x, a))                                                                            \
    X(arctan2, atan2(x, a))                                                                        \
    X(equal, x == a)                                                                               \
    X(not_equal, x != a)                                                                           \
    X(greater, x > a)                                                                              \
    X(greater_equal, x >= a)                                                                       \
    X(less, x < a)                                                                                 \
    X(less_equal, x <= a)                                                                          \
    X(logical_and, x != 0 && a != 0)                                                               \
    X(logical_or, x != 0 || a != 0)                                                                \
    X(logical_xor, (x != 0) + (a != 0) == 1)
#define KEEPING_INT32 13

#define DEFINE(name, value)                                                                        \
    static double of_##name(double x, double a, double b)                                          \
    {                                                                                              \
        (void)a, (void)b;                                                                          \
        return value;                                                                              \
    }
OF_ONE(DEFINE)
OF_TWO(DEFINE)

static double of_where(double x, double a, double b)
{
    return x != 0 ? a : b;
}

#define ENTRY(name, value) {#name, of_##name},
static const struct {
    const char *name;
    double (*of)(double x, double a, double b);
} functions[] = {{"where", of_where}, OF_TWO(ENTRY) OF_ONE(ENTRY){0}};

struct tensor reference_elementwise(const struct node_spec *node, const struct tensor *in)
{
    int which = 0, inputs = (int)node->input_count;
    while (functions[which].name && !IS(functions[which].name))
        which++;
    if (!functions[which].name)
        return (struct tensor){0};
    struct shape shape = in[0].shape;
    for (int k = 1; k < inputs; k++)
        shape = broadcast_shape(shape, in[k].shape);
    bool stays_int32 = which <= KEEPING_INT32 && in[inputs - 2].shape.dtype == DTYPE_INT32 &&
                       in[inputs - 1].shape.dtype == DTYPE_INT32;
    shape.dtype = stays_int32 ? DTYPE_INT32 : DTYPE_FLOAT32;
    struct tensor out = tensor_zeros(shape);
    double arguments[3] = {0};
    for (size_t k = 0; k < node->attribute_count && k < 2; k++)
        arguments[1 + k] = node->attributes[k].number;
    FOR_EACH_PLACE(i, out) {
        for (int k = 0; k < inputs; k++)
            arguments[k] =
                inputs == 1 ? in[0].data[i] : *element_at(in[k], shape.rank, place_of(shape, i));
        out.data[i] = functions[which].of(arguments[0], arguments[1], arguments[2]);
    }
    return out;
}
