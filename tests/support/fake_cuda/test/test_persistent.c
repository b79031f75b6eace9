/* The persistent algorithm for few units. */
#include "test/rig.h"

static const struct rig_shape full = {CUDNN_GRU, true, 4, 2, 3, 5, {4, 4}};

static cudnnStatus_t make_persistent(const struct rig *rig)
{
    return cudnnSetRNNDescriptor_v8(rig->rnn, CUDNN_RNN_ALGO_PERSIST_STATIC_SMALL_H,
                                    rig->shape.cell, CUDNN_RNN_DOUBLE_BIAS, CUDNN_UNIDIRECTIONAL,
                                    CUDNN_LINEAR_INPUT, CUDNN_DATA_FLOAT, CUDNN_DATA_FLOAT,
                                    CUDNN_FMA_MATH, rig->shape.inputs, rig->shape.units,
                                    rig->shape.units, 1, rig->dropout, CUDNN_RNN_PADDED_IO_ENABLED);
}

static void resize_scratch(struct rig *rig)
{
    OK(cudnnGetRNNTempSpaceSizes(rig->handle, rig->rnn, rig->mode, rig->x_descriptor,
                                 &rig->workspace_bytes, &rig->reserve_bytes));
    rig->workspace = device_floats(NULL, rig->workspace_bytes / sizeof(float));
    rig->reserve = device_floats(NULL, rig->reserve_bytes / sizeof(float));
}

TEST(it_agrees_given_its_own_scratch)
{
    struct rig rig = rig_open(full);
    OK(rig_forward(&rig));
    float standard = peek(rig.y, 0);
    OK(make_persistent(&rig));
    assert_refused(rig_forward(&rig), CUDNN_STATUS_BAD_PARAM, "workspace");
    resize_scratch(&rig);
    OK(rig_forward(&rig));
    OK(rig_backward_data(&rig));
    OK(rig_backward_weights(&rig));
    assert_near(peek(rig.y, 0), standard, 0);
    assert_int_equal(fake_cuda_persistent_passes(), 3);
    set_variable("RECURD_FAKE_CUDA_WRONG", "persistent");
    OK(rig_forward(&rig));
    assert_near(peek(rig.y, 0), 1.01 * standard, 1e-6);
    rig_close(&rig);
}

TEST(the_pass_refuses_unequal_lengths)
{
    struct rig_shape ragged = full;
    ragged.lengths[1] = 3;
    struct rig rig = rig_open(ragged);
    OK(make_persistent(&rig));
    resize_scratch(&rig);
    assert_int_equal(rig_forward(&rig), CUDNN_STATUS_NOT_SUPPORTED);
    rig_close(&rig);
}

static void widen(struct rig *rig, int units)
{
    rig->shape.units = units;
    OK(make_persistent(rig));
    OK(rig_set_sequence(rig->y_descriptor, rig->shape, units, NULL));
    OK(cudnnSetTensorNdDescriptor(rig->state_descriptor, CUDNN_DATA_FLOAT, 3, (int[]){1, 2, units},
                                  (int[]){2 * units, units, 1}));
    OK(cudnnGetRNNWeightSpaceSize(rig->handle, rig->rnn, &rig->weight_bytes));
    rig->weights = device_floats(NULL, rig->weight_bytes / sizeof(float));
    rig->y = device_floats(NULL, (size_t)units * full.steps * full.batch);
    rig->hx = rig->hy = 0;
    resize_scratch(rig);
}

TEST(backward_passes_take_fewer_units_than_forward)
{
    struct rig rig = rig_open(full);
    widen(&rig, 129);
    OK(rig_forward(&rig));
    assert_int_equal(rig_backward_data(&rig), CUDNN_STATUS_NOT_SUPPORTED);
    widen(&rig, 193);
    assert_int_equal(rig_forward(&rig), CUDNN_STATUS_NOT_SUPPORTED);
    rig_close(&rig);
}

int run_persistent_tests(void)
{
    const struct CMUnitTest persistent[] = {
        CASE(it_agrees_given_its_own_scratch),
        CASE(the_pass_refuses_unequal_lengths),
        CASE(backward_passes_take_fewer_units_than_forward),
    };
    return cmocka_run_group_tests(persistent, NULL, NULL);
}
