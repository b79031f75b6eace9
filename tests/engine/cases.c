#include "cases.h"

#include "base/util.h"

#define SHAPES(...)                                                                                \
    sizeof((struct shape[]){__VA_ARGS__}) / sizeof(struct shape),                                  \
    {                                                                                              \
        __VA_ARGS__                                                                                \
    }
#define INTEGERS(key, ...)                                                                         \
    {                                                                                              \
        .name = (key), .kind = ATTRIBUTE_INTEGERS,                                                 \
        .count = sizeof((int[]){__VA_ARGS__}) / sizeof(int), .integers = {                         \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }

static struct op_case *add_elementwise(struct op_case *end)
{
    static const char *const plain[] = {"negative", "abs",      "square",      "exp",  "relu",
                                        "selu",     "gelu",     "silu",        "tanh", "sigmoid",
                                        "softplus", "softsign", "hard_sigmoid"};
    for (size_t i = 0; i < COUNT_OF(plain); i++)
        ADD(plain[i], SHAPES(SHAPE(7, 13)), .spread = 10);
    ADD("tanh", SHAPES(SHAPE(301, 503)), .spread = 400);
    ADD("tanh", SHAPES(SHAPE(19)), .spread = 1e-4f);
    ADD("sigmoid", SHAPES(SHAPE(1001)), .spread = 400);
    ADD("sqrt", SHAPES(SHAPE(19)), .centre = 1);
    ADD("log", SHAPES(SHAPE(19)), .centre = 1);
    ADD("clip", SHAPES(SHAPE(50)),
        .attributes = {NUMBER_ATTRIBUTE("min", -0.25), NUMBER_ATTRIBUTE("max", 0.125)});
    ADD("leaky_relu", SHAPES(SHAPE(50)), .attributes = {NUMBER_ATTRIBUTE("slope", 0.2)});
    ADD("elu", SHAPES(SHAPE(50)), .attributes = {NUMBER_ATTRIBUTE("alpha", 0.7)});
    static const char *const arithmetic[] = {"add", "subtract", "multiply", "divide"};
    for (size_t i = 0; i < COUNT_OF(arithmetic); i++) {
        ADD(arithmetic[i], SHAPES(SHAPE(5, 9), SHAPE(5, 9)), .centre = 1);
        ADD(arithmetic[i], SHAPES(SCALAR_SHAPE, SHAPE(5, 9)), .centre = 1);
        ADD(arithmetic[i], SHAPES(SHAPE(2, 1, 4, 1, 3, 2), SHAPE(5, 1, 2, 3, 1)), .centre = 1);
    }
    ADD("add", SHAPES(SCALAR_SHAPE, SHAPE(1, 1)), .spread = 1);
    ADD("multiply", SHAPES(SHAPE(611, 257), SHAPE(257)), .spread = 1);
    ADD("equal", SHAPES(SHAPE(9, 5), SHAPE(5)), .spread = 4, .whole_numbers = true,
        .is_flat = true);
    ADD("greater", SHAPES(SHAPE(9, 5), SHAPE(9, 1)), .spread = 4, .whole_numbers = true,
        .is_flat = true);
    return end;
}

static struct op_case *add_rows_and_movement(struct op_case *end)
{
    ADD("constant", .attributes = {NUMBER_ATTRIBUTE("value", 2.5)});
    ADD("reshape", SHAPES(SHAPE(4, 3, 10)), .attributes = {INTEGERS("shape", 0, -1, 5)});
    ADD("stop_gradient", SHAPES(SHAPE(4, 3)), .is_flat = true);
    ADD("cast", SHAPES(SHAPE(40)), .attributes = {TEXT_ATTRIBUTE("dtype", "int32")}, .spread = 20,
        .is_flat = true);
    ADD("cast", SHAPES(IDS(40)), .attributes = {TEXT_ATTRIBUTE("dtype", "float32")});
    ADD("sum", SHAPES(SHAPE(3, 700, 41)), .centre = 1);
    ADD("sum", SHAPES(SHAPE(2, 700, 301)), .attributes = {INTEGERS("axes", 1)});
    ADD("sum", SHAPES(SHAPE(3, 1, 5)), .attributes = {INTEGERS("axes", 1)});
    ADD("mean", SHAPES(SHAPE(3, 4, 5, 6)), .attributes = {INTEGERS("axes", 0, -2)});
    ADD("mean", SHAPES(SHAPE(5000, 3)),
        .attributes = {INTEGERS("axes", -1), NUMBER_ATTRIBUTE("keepdims", 1)});
    ADD("argmax", SHAPES(SHAPE(4, 70, 9)), .spread = 6, .whole_numbers = true, .is_flat = true);
    ADD("softmax", SHAPES(SHAPE(2, 3, 7)), .spread = 5);
    ADD("softmax", SHAPES(SHAPE(40, 700)), .spread = 10, .centre = 200);
    ADD("mse", SHAPES(SHAPE(6, 5, 3), SHAPE(6, 5, 3)), .spread = 1);
    ADD("mse", SHAPES(SHAPE(6, 1), SHAPE(6, 1)), .spread = 1);
    ADD("sigmoid_crossentropy", SHAPES(SHAPE(6, 3), SHAPE(6, 3)), .spread = 8);
    ADD("softmax_crossentropy", SHAPES(SHAPE(2, 3, 300), SHAPE(2, 3, 300)), .spread = 3,
        .centre = 2, .fixed_inputs = 2);
    ADD("sparse_softmax_crossentropy", SHAPES(SHAPE(64, 359), IDS(64)), .spread = 8);
    ADD("sparse_softmax_crossentropy", SHAPES(SHAPE(2, 5, 3), IDS(2, 5)), .spread = 200);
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
    ADD("dense", SHAPES(SHAPE(301, 101), SHAPE(101, 67)), .spread = 1);
    return end;
}

size_t list_cases(struct op_case cases[MAX_CASES])
{
    struct op_case *end =
        add_recurrent_cases(add_products(add_rows_and_movement(add_elementwise(cases))));
    return (size_t)(end - cases);
}
