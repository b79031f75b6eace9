/* The recurrent passes compute what cuDNN's equations say. */
#include "test/rig.h"

/* One step of one unit, with x = 1, h = 1/2 and c = 2. Each gate's sum is shared out unevenly
 * among its two matrices and two biases, so that all four must be found. */
static struct rig worked_case(cudnnRNNMode_t cell, const float *input_sums,
                              const float *recurrent_sums)
{
    struct rig rig = rig_open((struct rig_shape){cell, false, 1, 1, 1, 1, {1}});
    int gates = cell == CUDNN_LSTM ? 4 : 3;
    poke(rig.x, 0, 1);
    poke(rig.hx, 0, 0.5f);
    poke(rig.cx, 0, 2);
    for (int gate = 0; gate < gates; gate++) {
        CUdeviceptr matrix, bias;
        rig_find_layer(&rig, gate, &matrix, &bias);
        poke(matrix, 0, input_sums[gate] - 0.25f);
        poke(bias, 0, 0.25f);
        rig_find_layer(&rig, gates + gate, &matrix, &bias);
        poke(matrix, 0, 2 * (recurrent_sums[gate] - 1));
        poke(bias, 0, 1);
    }
    OK(rig_forward(&rig));
    return rig;
}

/* sigmoid(log k) = k / (k + 1) and tanh(log 2) = 3/5. */
TEST(lstm_matches_a_worked_case)
{
    /* i = 1/2, f = 3/4, n = 3/5, o = 4/5, so c' = 3/2 + 3/10. */
    struct rig rig = worked_case(CUDNN_LSTM, (float[]){-1, logf(3), 0, logf(2)},
                                 (float[]){1, 0, logf(2), logf(2)});
    assert_near(peek(rig.cy, 0), 1.8, 1e-6);
    assert_near(peek(rig.hy, 0), 0.8 * tanh(1.8), 1e-6);
    assert_near(peek(rig.y, 0), 0.8 * tanh(1.8), 1e-6);
    rig_close(&rig);
}

TEST(gru_matches_a_worked_case)
{
    /* r = 3/4, z = 4/5, n = tanh(log 2 - 3 + 4 r) = 3/5, so h' = 3/25 + 2/5. */
    struct rig rig =
        worked_case(CUDNN_GRU, (float[]){logf(3), logf(2), logf(2) - 3}, (float[]){0, logf(2), 4});
    assert_near(peek(rig.hy, 0), 0.52, 1e-6);
    assert_true(isnan(peek(rig.cy, 0)));
    rig_close(&rig);
}

TEST(a_matrix_has_a_row_for_each_unit)
{
    struct rig rig = rig_open((struct rig_shape){CUDNN_GRU, false, 1, 1, 3, 2, {1}});
    CUdeviceptr matrix, bias;
    rig_find_layer(&rig, 2, &matrix, &bias);
    OK(cuMemsetD32Async(rig.weights, 0, rig.weight_count, stream));
    upload(matrix, (float[]){0, 1, 0, 0, 0, 1}, 6);
    upload(rig.x, (float[]){1, 2, -1}, 3);
    rig.hx = 0;
    OK(rig_forward(&rig));
    assert_near(peek(rig.y, 0), tanh(2) / 2, 1e-6);
    assert_near(peek(rig.y, 1), tanh(-1) / 2, 1e-6);

    cudnnDataType_t type;
    int rank, dims[3], strides[3];
    OK(cudnnGetRNNWeightParams(rig.handle, rig.rnn, 0, rig.weight_bytes, NULL, 2,
                               rig.state_descriptor, NULL, NULL, NULL));
    OK(cudnnGetTensorNdDescriptor(rig.state_descriptor, 3, &type, &rank, dims, strides));
    assert_true(rank == 3 && dims[0] == 1 && dims[1] == 2 && dims[2] == 3);
    rig_close(&rig);
}

TEST(layouts_and_lengths_place_each_step)
{
    for (int batch_major = 0; batch_major < 2; batch_major++) {
        struct rig rig = rig_open((struct rig_shape){CUDNN_LSTM, batch_major, 3, 2, 2, 1, {2, 3}});
        size_t last_of_first_row = batch_major ? 1 : 2, padding = batch_major ? 2 : 4;
        OK(rig_set_sequence(rig.y_descriptor, rig.shape, 1, &(float){9}));
        OK(rig_forward(&rig));
        assert_near(peek(rig.y, last_of_first_row), peek(rig.hy, 0), 0);
        assert_near(peek(rig.y, padding), 9, 0);
        OK(rig_set_sequence(rig.y_descriptor, rig.shape, 1, NULL));
        OK(rig_forward(&rig));
        assert_true(isnan(peek(rig.y, padding)));
        rig_close(&rig);
    }
}

static double inner_product(CUdeviceptr left, CUdeviceptr right, size_t count)
{
    float a[RIG_MAX_FLOATS], b[RIG_MAX_FLOATS];
    download(a, left, count);
    download(b, right, count);
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

/* The loss whose gradients are dy, dhy and dcy. */
static double loss(const struct rig *rig)
{
    OK(rig_forward(rig));
    double sum = inner_product(rig->y, rig->dy, rig->y_count);
    if (rig->dhy)
        sum += inner_product(rig->hy, rig->dhy, rig->state_count);
    if (rig->dcy && rig->shape.cell == CUDNN_LSTM)
        sum += inner_product(rig->cy, rig->dcy, rig->state_count);
    return sum;
}

static void check_gradient(const struct rig *rig, CUdeviceptr values, CUdeviceptr gradient,
                           size_t count)
{
    const float nudge = 1.0f / 128;
    for (size_t i = 0; values && i < count; i++) {
        float value = peek(values, i);
        poke(values, i, value + nudge);
        double above = loss(rig);
        poke(values, i, value - nudge);
        double below = loss(rig);
        poke(values, i, value);
        assert_near(peek(gradient, i), (above - below) / (2 * nudge), 3e-4);
    }
}

static void train(const struct rig *rig)
{
    OK(rig_forward(rig));
    OK(rig_backward_data(rig));
    OK(rig_backward_weights(rig));
}

TEST(gradients_match_finite_differences)
{
    for (int flags = 0; flags < 16; flags++) {
        cudnnRNNMode_t cell = flags & 1 ? CUDNN_LSTM : CUDNN_GRU;
        struct rig rig = rig_open_stack((struct rig_shape){cell, flags & 2, 4, 3, 9, 3, {2, 4, 1}},
                                        flags & 8 ? 3 : 1);
        if (flags & 4)
            rig.hx = rig.cx = rig.dhy = rig.dcy = rig.dhx = rig.dcx = 0;
        OK(cuMemsetD32Async(rig.dx, 0, rig.x_count, stream));
        train(&rig);
        check_gradient(&rig, rig.x, rig.dx, rig.x_count);
        check_gradient(&rig, rig.weights, rig.dweights, rig.weight_count);
        check_gradient(&rig, rig.hx, rig.dhx, rig.state_count);
        if (cell == CUDNN_LSTM)
            check_gradient(&rig, rig.cx, rig.dcx, rig.state_count);
        rig_close(&rig);
    }
}

TEST(weight_gradients_are_added)
{
    struct rig rig = rig_open((struct rig_shape){CUDNN_GRU, true, 2, 2, 2, 2, {2, 2}});
    train(&rig);
    float once = peek(rig.dweights, 0);
    train(&rig);
    assert_true(fabsf(once) > 1e-4f);
    assert_near(peek(rig.dweights, 0), 2 * once, 1e-6);
    rig_close(&rig);
}

TEST(padding_is_not_cleaned_up)
{
    struct rig rig = rig_open((struct rig_shape){CUDNN_GRU, true, 2, 1, 1, 1, {1}});
    CUdeviceptr matrix, bias;
    rig_find_layer(&rig, 0, &matrix, &bias);
    poke(rig.x, 1, NAN);
    train(&rig);
    assert_true(isfinite(peek(rig.dx, 0)) && isnan(peek(rig.dx, 1)));
    assert_true(isnan(peek(rig.dweights + (matrix - rig.weights), 0)));
    rig_close(&rig);
}

TEST(inference_agrees_with_training)
{
    struct rig rig = rig_open((struct rig_shape){CUDNN_LSTM, true, 3, 2, 4, 5, {3, 2}});
    double expected = loss(&rig);
    rig.mode = CUDNN_FWD_MODE_INFERENCE;
    assert_refused(rig_forward(&rig), CUDNN_STATUS_BAD_PARAM, "the workspace has");
    OK(cudnnGetRNNTempSpaceSizes(rig.handle, rig.rnn, rig.mode, rig.x_descriptor,
                                 &rig.workspace_bytes, &rig.reserve_bytes));
    assert_int_equal(rig.reserve_bytes, 0);
    rig.workspace = device_floats(NULL, rig.workspace_bytes / sizeof(float));
    rig.y = device_floats(NULL, rig.y_count);
    rig.reserve = 0;
    assert_near(loss(&rig), expected, 0);
    rig_close(&rig);
}

TEST(default_math_rounds_to_tf32)
{
    struct rig rig = rig_open((struct rig_shape){CUDNN_LSTM, true, 3, 2, 4, 5, {3, 3}});
    double exact = loss(&rig);
    OK(rig_set_network(&rig, CUDNN_DEFAULT_MATH, 5, CUDNN_RNN_PADDED_IO_ENABLED));
    double error = fabs(loss(&rig) - exact);
    assert_true(error > 1e-6 && error < 1e-2);
    rig_close(&rig);
}

TEST(one_cell_can_be_made_wrong)
{
    struct rig rig = rig_open((struct rig_shape){CUDNN_GRU, true, 1, 2, 4, 5, {1, 1}});
    double right = loss(&rig);
    set_variable("RECURD_FAKE_CUDA_WRONG", "lstm");
    assert_near(loss(&rig), right, 0);
    set_variable("RECURD_FAKE_CUDA_WRONG", "gru");
    assert_near(loss(&rig) / right, 1.01, 1e-4);
    rig_close(&rig);
}

int run_rnn_number_tests(void)
{
    const struct CMUnitTest rnn_numbers[] = {
        CASE(lstm_matches_a_worked_case),         CASE(gru_matches_a_worked_case),
        CASE(a_matrix_has_a_row_for_each_unit),   CASE(layouts_and_lengths_place_each_step),
        CASE(gradients_match_finite_differences), CASE(weight_gradients_are_added),
        CASE(padding_is_not_cleaned_up),          CASE(inference_agrees_with_training),
        CASE(default_math_rounds_to_tf32),        CASE(one_cell_can_be_made_wrong),
    };
    return cmocka_run_group_tests(rnn_numbers, NULL, NULL);
}
