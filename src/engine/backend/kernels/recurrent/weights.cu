/* The weights of a layer that a library runs. */
#include "engine/backend/kernels/scalar.h"

/* Moves weights between Keras's layout and a weight space, whose matrices are Keras's gate blocks
 * transposed. Tensors: weight space, kernel, recurrent kernel, bias. The items are the elements of
 * a matrix whose rows are the kernel's, the recurrent kernel's and the two sides' biases. */
KERNEL(recurrent_weights)
{
    int64_t inputs = args.params.recurrent.layout.inputs,
            units = args.params.recurrent.layout.units;
    int64_t width = args.params.recurrent.layout.gates * units;
    GLOBAL float *space = TENSOR(float, 0);
    FOR_EACH_ITEM(i, args.count) {
        int64_t row = i / width, column = i % width, gate = column / units, unit = column % units;
        GLOBAL float *keras;
        int64_t at;
        if (row < inputs) {
            keras = TENSOR(float, 1);
            at = args.params.recurrent.layout.matrix[0][gate] + unit * inputs + row;
        } else if (row < inputs + units) {
            row -= inputs;
            keras = TENSOR(float, 2);
            at = args.params.recurrent.layout.matrix[1][gate] + unit * units + row;
        } else {
            int64_t side = row - inputs - units;
            int skips_input_side = args.params.recurrent.layout.bias[0][gate] < 0;
            keras = args.params.recurrent.layout.bias[side][gate] < 0 ? 0 : TENSOR(float, 3);
            at = args.params.recurrent.layout.bias[side][gate] + unit;
            row = side - skips_input_side;
        }
        if (keras && args.params.recurrent.layout.to_keras)
            keras[row * width + column] = space[at];
        else if (keras)
            space[at] = keras[row * width + column];
    }
}
