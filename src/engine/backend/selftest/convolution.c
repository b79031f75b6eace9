#include "engine/backend/selftest/operations.h"

#define INTEGERS INTEGERS_ATTRIBUTE
#define SAME TEXT_ATTRIBUTE("padding", "same")

/* Every pass, with padding that is even and uneven, with groups, and along three axes. The first
 * kernel's gradient is summed in slices. The maxima are among the elements of an input, so that
 * rounding cannot change them. */
bool check_convolution(struct backend *backend, struct backend *cpu, comparison *compare,
                       struct error *error)
{
    struct test_graph_spec spec = {
        {INPUTS({"x", SHAPE(2, 9, 8, 4)}, {"kernel", SHAPE(3, 3, 4, 8)}, {"bias", SHAPE(8)},
                {"grouped", SHAPE(2, 3, 4, 4)}, {"depthwise", SHAPE(2, 2, 1, 4)},
                {"volume", SHAPE(2, 3, 2, 2, 4)}, {"ids", IDS(2, 9, 8, 4)}),
         NODES(
             {"plain", "conv", NAMES("x", "kernel", "bias"), WITH(SAME)},
             {"strided", "conv", NAMES("plain", "grouped"), WITH(SAME, INTEGERS("strides", 2, 2))},
             {"picked", "take_along_axis", NAMES("x", "ids"), WITH(NUMBER_ATTRIBUTE("axis", 3))},
             {"largest", "max_pool", NAMES("picked"), WITH(SAME, INTEGERS("sizes", 2, 2))},
             NODE("both", "add", "strided", "largest"),
             {"apart", "conv", NAMES("both", "depthwise"), WITH(SAME)},
             {"mean", "average_pool", NAMES("apart"),
              WITH(SAME, INTEGERS("sizes", 2, 2), INTEGERS("strides", 1, 1))},
             {"frames", "reshape", NAMES("mean"), WITH(INTEGERS("shape", 1, 2, 5, 4, 4))},
             {"spread", "conv_transpose", NAMES("frames", "volume"),
              WITH(INTEGERS("dilations", 1, 1, 2))},
             NODE("squares", "square", "spread"), NODE("loss", "sum", "squares"),
             NODE("d", "gradient", "loss", "x", "kernel", "grouped", "depthwise", "volume")),
         NAMES("plain", "spread", "d", "d:1", "d:2", "d:3", "d:4")},
        NONE};
    return compare(backend, cpu, &spec, error);
}
