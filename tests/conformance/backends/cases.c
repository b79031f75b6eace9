#include "cases.h"

#include "base/util.h"
#include "engine/backend/kernels/random.h"

#define SHAPES(...)                                                                                \
    sizeof((struct shape[]){__VA_ARGS__}) / sizeof(struct shape),                                  \
    {                                                                                              \
        __VA_ARGS__                                                                                \
    }
#define N NUMBER_ATTRIBUTE
#define TEXT TEXT_ATTRIBUTE
#define INTEGERS INTEGERS_ATTRIBUTE
#define AXIS(axis) N("axis", axis)
#define FOR_EACH_NAME(name, ...)                                                                   \
    for (const char *const *name = (const char *[]){__VA_ARGS__, NULL}; *(name); (name)++)

static struct op_case *add_unary(struct op_case *end)
{
    FOR_EACH_NAME(name, "negative", "abs", "square", "exp", "expm1", "erf", "sin", "cos", "arctan",
                  "sinh", "cosh", "tanh", "relu", "selu", "gelu", "gelu_tanh", "silu", "hard_silu",
                  "mish", "sigmoid", "hard_sigmoid", "log_sigmoid", "softplus", "softsign")
        ADD(*name, SHAPES(SHAPE(7, 13)), .spread = 10);
    FOR_EACH_NAME(name, "sqrt", "rsqrt", "reciprocal", "log")
        ADD(*name, SHAPES(SHAPE(19)), .centre = 1);
    FOR_EACH_NAME(name, "log1p", "tan", "arcsin", "arccos")
        ADD(*name, SHAPES(SHAPE(19)), .spread = 1.8f);
    FOR_EACH_NAME(name, "floor", "ceil", "round", "relu6", "isnan", "isinf", "isfinite")
        ADD(*name, SHAPES(SHAPE(50)), .spread = 20);
    FOR_EACH_NAME(name, "sign", "logical_not")
        ADD(*name, SHAPES(SHAPE(50)), .spread = 4, .whole_numbers = true, .is_flat = true);
    ADD("tanh", SHAPES(SHAPE(301, 503)), .spread = 400);
    ADD("tanh", SHAPES(SHAPE(19)), .spread = 1e-4f);
    ADD("sigmoid", SHAPES(SHAPE(1001)), .spread = 400);
    ADD("clip", SHAPES(SHAPE(50)), .attributes = {N("min", -0.25), N("max", 0.125)});
    ADD("leaky_relu", SHAPES(SHAPE(50)), .attributes = {N("slope", 0.2)});
    ADD("elu", SHAPES(SHAPE(50)), .attributes = {N("alpha", 0.7)});
    return end;
}

static struct op_case *add_binary(struct op_case *end)
{
    FOR_EACH_NAME(name, "add", "subtract", "multiply", "divide", "divide_no_nan", "power",
                  "arctan2", "maximum", "minimum", "mod", "floor_divide") {
        ADD(*name, SHAPES(SHAPE(5, 9), SHAPE(5, 9)), .centre = 1);
        ADD(*name, SHAPES(SCALAR_SHAPE, SHAPE(5, 9)), .centre = 1);
        ADD(*name, SHAPES(SHAPE(2, 1, 4, 1, 3, 2), SHAPE(5, 1, 2, 3, 1)), .centre = 1);
    }
    FOR_EACH_NAME(name, "add", "subtract", "multiply", "maximum", "minimum", "divide_no_nan")
        ADD(*name, SHAPES(IDS(30, 1), IDS(20)), .ids = {-5, 5});
    FOR_EACH_NAME(name, "mod", "floor_divide") {
        ADD(*name, SHAPES(IDS(30, 1), IDS(20)), .ids = {1, 9});
        ADD(*name, SHAPES(IDS(30, 1), IDS(20)), .ids = {-9, -1});
    }
    FOR_EACH_NAME(name, "power", "integer_power")
        ADD(*name, SHAPES(IDS(30, 1), IDS(20)), .ids = {0, 9});
    FOR_EACH_NAME(name, "mod", "floor_divide", "arctan2")
        ADD(*name, SHAPES(SHAPE(45), SHAPE(45)), .spread = 6);
    ADD("add", SHAPES(SCALAR_SHAPE, SHAPE(1, 1)), .spread = 1);
    ADD("multiply", SHAPES(SHAPE(611, 257), SHAPE(257)), .spread = 1);
    ADD("multiply", SHAPES(SHAPE(70, 31, 3), IDS(70, 1, 3)), .ids = {-5, 5});
    FOR_EACH_NAME(name, "equal", "not_equal", "greater", "greater_equal", "less", "less_equal",
                  "logical_and", "logical_or", "logical_xor") {
        ADD(*name, SHAPES(SHAPE(9, 5), SHAPE(9, 1)), .spread = 4, .whole_numbers = true,
            .is_flat = true);
        ADD(*name, SHAPES(IDS(9, 5), IDS(5)), .ids = {-1, 1});
    }
    /* Neighbours that float32 cannot tell apart. */
    ADD("less", SHAPES(IDS(9, 5), IDS(5)), .ids = {1 << 30, (1 << 30) + 3});
    ADD("where", SHAPES(IDS(700, 1, 3), SHAPE(5, 3), SHAPE(700, 5, 1)), .ids = {-1, 1});
    ADD("where", SHAPES(SHAPE(9, 4), IDS(4), IDS(9, 4)), .spread = 2, .whole_numbers = true,
        .fixed_inputs = 1, .ids = {-9, 9});
    ADD("where", SHAPES(SHAPE(9), SHAPE(9), IDS(9)), .spread = 2, .whole_numbers = true,
        .fixed_inputs = 1);
    return end;
}

static struct op_case *add_sources_and_views(struct op_case *end)
{
    ADD("constant", .attributes = {N("value", 2.5)});
    ADD("constant", .attributes = {N("value", -7), TEXT("dtype", "int32")});
    ADD("fill", .attributes = {N("value", -0.5), INTEGERS("shape", 3, 1000)});
    ADD("arange", .attributes = {N("count", 5000)});
    ADD("length", SHAPES(SHAPE(4, 3, 10)), .attributes = {AXIS(-2)});
    ADD("reshape", SHAPES(SHAPE(4, 3, 10)), .attributes = {INTEGERS("shape", 0, -1, 5)});
    ADD("expand_dims", SHAPES(SHAPE(4, 3)), .attributes = {AXIS(-2)});
    ADD("squeeze", SHAPES(IDS(4, 1, 3)), .attributes = {AXIS(1)});
    ADD("identity", SHAPES(SHAPE(4, 3)), .spread = 1);
    ADD("stop_gradient", SHAPES(SHAPE(4, 3)), .is_flat = true);
    ADD("cast", SHAPES(SHAPE(40)), .attributes = {TEXT("dtype", "int32")}, .spread = 20,
        .is_flat = true);
    ADD("cast", SHAPES(IDS(40)), .attributes = {TEXT("dtype", "float32")});
    ADD("dropout", SHAPES(SHAPE(5, 999), COUNTER),
        .attributes = {N("rate", 0.3), N("seed", 4e9), N("stream", 7)}, .ids = {5, 99});
    ADD("dropout", SHAPES(SHAPE(5, 7, 9), COUNTER),
        .attributes = {N("rate", 0.5), N("seed", 1), INTEGERS("noise_shape", 0, 1, 9)});
    ADD("dropout", SHAPES(SHAPE(5, 7, 9), COUNTER),
        .attributes = {N("rate", 0.5), N("seed", 1), INTEGERS("noise_shape", 7, 1)});
    FOR_EACH_NAME(name, "random_uniform", "random_normal")
        ADD(*name, SHAPES(COUNTER), .attributes = {N("seed", 3), INTEGERS("shape", 3, 1001)},
            .ids = {5, 99});
    return end;
}

static struct op_case *add_movement(struct op_case *end)
{
    ADD("transpose", SHAPES(SHAPE(403, 321)), .spread = 1);
    ADD("transpose", SHAPES(SHAPE(2, 3, 4, 5, 2, 11)),
        .attributes = {INTEGERS("axes", 3, 0, 1, 4, 2, -1)});
    ADD("transpose", SHAPES(IDS(4, 1, 3)), .attributes = {INTEGERS("axes", 1, 0, 2)},
        .ids = {-9, 9});
    ADD("broadcast", SHAPES(SHAPE(4, 1, 3)), .attributes = {INTEGERS("shape", 2, 0, 500, 3)});
    ADD("slice", SHAPES(SHAPE(5, 9, 11)), .attributes = {AXIS(1), N("start", -1)});
    ADD("slice", SHAPES(SHAPE(5, 9, 11)), .attributes = {AXIS(1), N("step", -1)});
    ADD("slice", SHAPES(SHAPE(5, 9, 11)),
        .attributes = {AXIS(-1), N("start", 20), N("stop", -9), N("step", -3)});
    ADD("slice", SHAPES(SHAPE(301, 900)),
        .attributes = {AXIS(1), N("start", 1), N("stop", 1000), N("step", 2)});
    ADD("slice", SHAPES(IDS(9, 2)), .attributes = {AXIS(0), N("start", -20), N("stop", -2)},
        .ids = {-9, 9});
    ADD("pad", SHAPES(SHAPE(5, 4, 3)),
        .attributes = {AXIS(1), N("before", 2), N("after", 5), N("value", 0.25)});
    ADD("pad", SHAPES(IDS(5, 4)), .attributes = {AXIS(1), N("after", 1), N("value", -1)});
    FOR_EACH_NAME(name, "tile", "repeat")
        ADD(*name, SHAPES(SHAPE(2, 4, 3)), .attributes = {AXIS(1), N("count", 5)});
    ADD("concatenate", SHAPES(SHAPE(4, 1, 3), SHAPE(4, 7, 3), SHAPE(4, 2, 3)),
        .attributes = {AXIS(1)}, .fixed_inputs = 1);
    ADD("concatenate", SHAPES(SHAPE(501, 128), SHAPE(501, 129)), .attributes = {AXIS(-1)});
    ADD("concatenate", SHAPES(IDS(3, 2), IDS(1, 2)), .attributes = {AXIS(0)}, .ids = {-9, 9});
    return end;
}

/* Few ids and many, some of them repeated often, in tables narrow and wide. */
static struct op_case *add_lookups(struct op_case *end)
{
    ADD("embedding", SHAPES(SHAPE(7, 5), IDS(2, 6)), .ids = {0, 6});
    ADD("embedding", SHAPES(SHAPE(4, 300), IDS(9, 70)), .ids = {0, 3});
    ADD("embedding", SHAPES(SHAPE(1200, 100), IDS(64, 22)), .ids = {0, 1199});
    ADD("embedding", SHAPES(SHAPE(9, 3), SHAPE(40)), .spread = 8, .centre = 4, .fixed_inputs = 2);
    ADD("take", SHAPES(SHAPE(3, 7, 2), IDS(5, 9)), .attributes = {AXIS(1)}, .ids = {-7, 6});
    ADD("take", SHAPES(SHAPE(3, 7), COUNTER), .attributes = {AXIS(-1)}, .ids = {1, 6});
    ADD("take", SHAPES(IDS(8, 2), IDS(5)), .attributes = {AXIS(0)}, .ids = {-8, 7});
    ADD("take_along_axis", SHAPES(SHAPE(3, 4, 5), IDS(3, 40, 5)), .attributes = {AXIS(1)},
        .ids = {-4, 3});
    ADD("take_along_axis", SHAPES(SHAPE(1, 4, 5), IDS(6, 2, 1)), .attributes = {AXIS(1)},
        .ids = {0, 3});
    ADD("one_hot", SHAPES(IDS(4, 9)), .attributes = {N("depth", 5)}, .ids = {-1, 5});
    ADD("in_top_k", SHAPES(SHAPE(5, 9, 8), IDS(5, 9)), .attributes = {N("k", 3)}, .ids = {0, 7},
        .spread = 6, .whole_numbers = true, .is_flat = true);
    return end;
}

static struct op_case *add_along_axes(struct op_case *end)
{
    ADD("sum", SHAPES(SHAPE(3, 700, 41)), .centre = 1);
    ADD("sum", SHAPES(SHAPE(2, 700, 301)), .attributes = {INTEGERS("axes", 1)});
    ADD("sum", SHAPES(SHAPE(3, 1, 5)), .attributes = {INTEGERS("axes", 1)});
    ADD("mean", SHAPES(SHAPE(3, 4, 5, 6)), .attributes = {INTEGERS("axes", 0, -2)});
    ADD("mean", SHAPES(SHAPE(5000, 3)), .attributes = {INTEGERS("axes", -1), N("keepdims", 1)});
    FOR_EACH_NAME(name, "max", "min", "prod") {
        ADD(*name, SHAPES(SHAPE(3, 2, 4, 2)),
            .attributes = {INTEGERS("axes", 0, 2), N("keepdims", 1)}, .centre = 1);
        ADD(*name, SHAPES(SHAPE(4, 43)), .attributes = {INTEGERS("axes", 1)}, .centre = 1);
        ADD(*name, SHAPES(SHAPE(2, 40, 35)), .attributes = {INTEGERS("axes", 1)}, .centre = 1);
        ADD(*name, SHAPES(SHAPE(3, 4)), .centre = -1);
    }
    ADD("prod", SHAPES(SHAPE(20, 4)), .attributes = {INTEGERS("axes", 1)}, .spread = 5,
        .whole_numbers = true);
    FOR_EACH_NAME(name, "argmax", "argmin") {
        ADD(*name, SHAPES(SHAPE(4, 70, 9)), .spread = 6, .whole_numbers = true, .is_flat = true);
        ADD(*name, SHAPES(SHAPE(40, 70, 49)), .attributes = {AXIS(1)});
    }
    ADD("cumsum", SHAPES(SHAPE(3, 50)), .attributes = {AXIS(-1)});
    ADD("cumsum", SHAPES(SHAPE(3, 5, 4)), .attributes = {AXIS(1), N("reverse", 1)});
    FOR_EACH_NAME(name, "softmax", "log_softmax") {
        ADD(*name, SHAPES(SHAPE(2, 3, 7)), .spread = 5);
        ADD(*name, SHAPES(SHAPE(4, 3, 2)), .attributes = {AXIS(0)}, .spread = 5);
        ADD(*name, SHAPES(SHAPE(14, 2500)), .spread = 10, .centre = 200);
    }
    ADD("top_k", SHAPES(SHAPE(3, 4, 30)), .attributes = {N("k", 7)});
    ADD("top_k", SHAPES(SHAPE(5, 12)), .attributes = {N("k", 12)}, .spread = 4,
        .whole_numbers = true, .fixed_inputs = 1);
    ADD("sum_above", SHAPES(SHAPE(3, 1001), SHAPE(3, 1001), SHAPE(11)), .spread = 9,
        .whole_numbers = true, .is_flat = true);
    ADD("mse", SHAPES(SHAPE(6, 5, 3), SHAPE(6, 5, 3)), .spread = 1);
    ADD("mse", SHAPES(SHAPE(6, 1), SHAPE(6, 1)), .spread = 1);
    ADD("sigmoid_crossentropy", SHAPES(SHAPE(6, 3), SHAPE(6, 3)), .spread = 8);
    ADD("softmax_crossentropy", SHAPES(SHAPE(2, 3, 300), SHAPE(2, 3, 300)), .spread = 3,
        .centre = 2, .fixed_inputs = 2);
    ADD("sparse_softmax_crossentropy", SHAPES(SHAPE(64, 359), IDS(64)), .spread = 8);
    ADD("sparse_softmax_crossentropy", SHAPES(SHAPE(2, 5, 3), IDS(2, 5)), .spread = 200);
    return end;
}

#define LARGE_IDS .ids = {(1 << 30) - 40, 1 << 30}

/* Results are compared exactly, and most are beyond what float32 holds. */
static struct op_case *add_integers(struct op_case *end)
{
    FOR_EACH_NAME(name, "max", "min") {
        ADD(*name, SHAPES(IDS(3, 4, 5)), .attributes = {INTEGERS("axes", 0, 2)}, LARGE_IDS);
        ADD(*name, SHAPES(IDS(2, 300, 3)), .attributes = {INTEGERS("axes", 1)},
            .ids = {-(1 << 30), -(1 << 29)});
    }
    FOR_EACH_NAME(name, "argmax", "argmin")
        ADD(*name, SHAPES(IDS(4, 70, 9)), .attributes = {AXIS(1)}, LARGE_IDS);
    ADD("top_k", SHAPES(IDS(3, 4, 30)), .attributes = {N("k", 7)}, LARGE_IDS);
    ADD("top_k", SHAPES(IDS(5, 12)), .attributes = {N("k", 12)}, .ids = {-3, 3});
    ADD("in_top_k", SHAPES(IDS(40, 8), IDS(40)), .attributes = {N("k", 3)}, .ids = {0, 7});
    ADD("sum", SHAPES(IDS(3, 700, 2)), .ids = {-100000, 900000});
    ADD("sum", SHAPES(IDS(300, 5)), .attributes = {INTEGERS("axes", 1)},
        .ids = {1 << 28, (1 << 28) + 999});
    ADD("prod", SHAPES(IDS(20, 4)), .attributes = {INTEGERS("axes", 1)}, .ids = {-200, 200});
    ADD("prod", SHAPES(IDS(2, 600)), .attributes = {INTEGERS("axes", 1)}, .ids = {-9, 9});
    for (int reverse = 0; reverse < 2; reverse++)
        ADD("cumsum", SHAPES(IDS(3, 50, 4)), .attributes = {AXIS(1), N("reverse", reverse)},
            .ids = {-(1 << 20), (1 << 24) + 1});
    for (int iterations = 0; iterations < 4; iterations++) {
        int a = iterations & 1, b = iterations >> 1;
        ADD("matmul",
            SHAPES(a ? IDS(2, 1, 5, 4) : IDS(2, 1, 4, 5), b ? IDS(3, 7, 5) : IDS(3, 5, 7)),
            .attributes = {N("transpose_a", a), N("transpose_b", b)}, .ids = {-20000, 20000});
    }
    ADD("matmul", SHAPES(IDS(3, 40, 9), IDS(9, 11)), .ids = {-9999, 9999});
    return end;
}

/* Every height of tile, partial panels, and more than one block on each side. */
static struct op_case *add_products(struct op_case *end)
{
    for (int rows = 1; rows <= 7; rows++)
        ADD("dense", SHAPES(SHAPE(rows, 5), SHAPE(5, 83), SHAPE(83)), .spread = 1);
    ADD("dense", SHAPES(SHAPE(1, 1), SHAPE(1, 1)), .spread = 1);
    ADD("dense", SHAPES(SHAPE(9), SHAPE(9, 4), SHAPE(4)), .spread = 1);
    ADD("dense", SHAPES(SHAPE(3, 97, 20), SHAPE(20, 1), SHAPE(1)), .spread = 1);
    ADD("dense", SHAPES(SHAPE(13, 270), SHAPE(270, 531), SHAPE(531)), .spread = 1);
    ADD("dense", SHAPES(SHAPE(31, 1030), SHAPE(1030, 67), SHAPE(67)), .spread = 1);
    ADD("dense", SHAPES(SHAPE(1030, 67), SHAPE(67, 31)), .spread = 1);
    ADD("dense", SHAPES(SHAPE(2, 83), SHAPE(83, 37)), .spread = 1);
    ADD("dense", SHAPES(SHAPE(301, 101), SHAPE(101, 67)), .spread = 1);
    return end;
}

static struct op_case *add_batches_and_windows(struct op_case *end)
{
    for (int iterations = 0; iterations < 4; iterations++) {
        int a = iterations & 1, b = iterations >> 1;
        struct op_case product = {"matmul",
                                  SHAPES(a ? SHAPE(2, 3, 5, 4) : SHAPE(2, 3, 4, 5),
                                         b ? SHAPE(2, 3, 7, 5) : SHAPE(2, 3, 5, 7)),
                                  .attributes = {N("transpose_a", a), N("transpose_b", b)}};
        *end++ = product;
        product.shapes[1] = b ? SHAPE(7, 5) : SHAPE(5, 7);
        *end++ = product;
    }
    ADD("matmul", SHAPES(SHAPE(2, 1, 4, 5), SHAPE(3, 5, 1)), .spread = 1);
    ADD("matmul", SHAPES(SHAPE(4, 5), SHAPE(5, 3)), .spread = 1);
    ADD("matmul", SHAPES(SHAPE(40, 30, 33), SHAPE(40, 33, 35)), .spread = 1);
    FOR_EACH_NAME(padding, "valid", "same", "causal") {
        ADD("conv1d", SHAPES(SHAPE(2, 11, 3), SHAPE(4, 3, 5), SHAPE(5)),
            .attributes = {TEXT("padding", *padding)});
        ADD("conv1d", SHAPES(SHAPE(2, 11, 3), SHAPE(3, 3, 5)),
            .attributes = {TEXT("padding", *padding), N("dilation", 4)});
        ADD("conv1d", SHAPES(SHAPE(2, 12, 1), SHAPE(4, 1, 2)),
            .attributes = {TEXT("padding", *padding), N("stride", 3)});
    }
    ADD("conv1d", SHAPES(SHAPE(2, 3, 2), SHAPE(5, 2, 3)),
        .attributes = {TEXT("padding", "same"), N("dilation", 2), N("stride", 2)});
    ADD("conv1d", SHAPES(SHAPE(2, 5, 3), SHAPE(1, 3, 4), SHAPE(4)), .spread = 1);
    ADD("conv1d", SHAPES(SHAPE(17, 100, 32), SHAPE(3, 32, 2)), .spread = 1);
    FOR_EACH_NAME(name, "max_pool1d", "average_pool1d") {
        ADD(*name, SHAPES(SHAPE(2, 8, 3)), .attributes = {N("size", 2)});
        ADD(*name, SHAPES(SHAPE(2, 11, 9)), .attributes = {N("size", 3)});
        ADD(*name, SHAPES(SHAPE(2, 7, 3)),
            .attributes = {N("size", 4), N("stride", 2), TEXT("padding", "same")}, .centre = -1);
        ADD(*name, SHAPES(SHAPE(2, 7, 1)),
            .attributes = {N("size", 2), N("stride", 1), TEXT("padding", "same")});
    }
    return end;
}

size_t list_cases(struct op_case cases[MAX_CASES])
{
    struct op_case *(*const families[])(struct op_case *) = {add_unary,
                                                             add_binary,
                                                             add_sources_and_views,
                                                             add_movement,
                                                             add_lookups,
                                                             add_along_axes,
                                                             add_integers,
                                                             add_products,
                                                             add_batches_and_windows,
                                                             add_convolution_cases,
                                                             add_attention_cases,
                                                             add_ctc_cases,
                                                             add_numerics_cases,
                                                             add_recurrent_cases};
    struct op_case *end = cases;
    for (size_t i = 0; i < COUNT_OF(families); i++)
        end = families[i](end);
    return (size_t)(end - cases);
}

void draw_case_input(const struct op_case *op, struct test_graph *test, uint32_t input,
                     double *copy)
{
    int32_t count, choices = op->ids[1] - op->ids[0] + 1;
    float *data = test_graph_input(test, input, &count);
    int32_t *ids = (int32_t *)data;
    bool is_own = input < (uint32_t)op->input_count;
    bool has_ids = is_own && op->shapes[input].dtype == DTYPE_INT32;
    for (int32_t i = 0; i < count; i++) {
        if (is_own && !has_ids) {
            data[i] = data[i] * (op->spread != 0 ? op->spread : 1) + op->centre;
            data[i] = op->whole_numbers ? roundf(data[i]) : data[i];
            data[i] = op->adjust ? op->adjust(input, i, data[i]) : data[i];
        }
        if (has_ids && choices > 1)
            ids[i] =
                op->ids[0] + (int32_t)(random_uniform(1, input, 0, (uint32_t)i) * (float)choices);
        copy[i] = has_ids ? (double)ids[i] : data[i];
    }
}
