/* Each way of misusing the recurrent calls is caught. */
#include "test/rig.h"

#define assert_bad(call, words) assert_refused(call, CUDNN_STATUS_BAD_PARAM, words)
/* The call is accepted, as the real one would be, and the breach shows when it runs. */
#define assert_breach(call, words)                                                                 \
    do {                                                                                           \
        OK(call);                                                                                  \
        assert_refused(cuStreamSynchronize(stream), CUDA_SUCCESS, words);                          \
    } while (0)

static struct rig rig;

static int open_rig(void **state)
{
    open_device(state);
    rig = rig_open((struct rig_shape){CUDNN_LSTM, true, 4, 2, 3, 5, {4, 2}});
    return 0;
}

static int close_rig(void **state)
{
    recover();
    rig_close(&rig);
    return close_device(state);
}

static cudnnStatus_t forward_with_less(size_t *bytes)
{
    --*bytes;
    cudnnStatus_t status = rig_forward(&rig);
    ++*bytes;
    return status;
}

static cudnnStatus_t forward_with(CUdeviceptr *argument, CUdeviceptr value)
{
    CUdeviceptr proper = *argument;
    *argument = value;
    cudnnStatus_t status = rig_forward(&rig);
    *argument = proper;
    return status;
}

TEST(a_smaller_batch_can_need_more_scratch)
{
    struct rig_shape smaller = rig.shape;
    size_t workspace, reserve;
    smaller.batch = 1;
    OK(rig_set_sequence(rig.x_descriptor, smaller, smaller.inputs, NULL));
    OK(cudnnGetRNNTempSpaceSizes(rig.handle, rig.rnn, rig.mode, rig.x_descriptor, &workspace,
                                 &reserve));
    assert_true(workspace > rig.workspace_bytes && reserve > rig.reserve_bytes);
}

TEST(weights_are_scrambled_and_padded)
{
    CUdeviceptr matrix, bias, previous = 0;
    bool ascending = true;
    for (int layer = 0; layer < 8; layer++) {
        rig_find_layer(&rig, layer, &matrix, &bias);
        ascending &= matrix > previous;
        previous = matrix;
    }
    assert_false(ascending);
    assert_true(rig.weight_count > (size_t)4 * 5 * (3 + 5 + 2));
}

TEST(the_workspace_keeps_nothing)
{
    OK(cuMemsetD32Async(rig.workspace, 0, rig.workspace_bytes / 4, stream));
    OK(rig_forward(&rig));
    assert_true(isnan(peek(rig.workspace, 0)));
    assert_true(isnan(peek(rig.workspace, rig.workspace_bytes / 4 - 1)));
}

TEST(buffers_are_checked)
{
    char message[128];
    assert_bad(forward_with_less(&rig.weight_bytes), "the weight space has");
    assert_bad(forward_with_less(&rig.workspace_bytes), "the workspace has");
    assert_bad(forward_with_less(&rig.reserve_bytes), "the reserve space has");
    assert_bad(forward_with(&rig.x, rig.x + 2), "x is not aligned");
    assert_bad(forward_with(&rig.hy, rig.hx), "hy overlaps hx");
    assert_bad(forward_with(&rig.y, 0), "y is null");
    cudnnGetLastErrorString(message, sizeof message);
    assert_string_equal(message, "cudnnRNNForward: y is null");

    const cudnnStatus_t failed = CUDNN_STATUS_EXECUTION_FAILED;
    assert_refused(forward_with(&rig.x, (uintptr_t)message & ~3ul), failed, "not a device");
    recover();
    assert_refused(forward_with(&rig.y, rig.y + 4), failed, "y overruns");
}

TEST(descriptors_must_agree)
{
    struct rig_shape other = rig.shape;
    other.lengths[1] = 3;
    OK(rig_set_sequence(rig.y_descriptor, other, 5, NULL));
    assert_bad(rig_forward(&rig), "length of row 1");
    other.batch_major = false;
    OK(rig_set_sequence(rig.y_descriptor, other, 5, NULL));
    assert_bad(rig_forward(&rig), "layout");
    OK(rig_set_sequence(rig.y_descriptor, rig.shape, 4, NULL));
    assert_bad(rig_forward(&rig), "y is 4 wide");
    OK(rig_set_sequence(rig.y_descriptor, rig.shape, 5, NULL));

    const int dims[] = {2, 1, 5}, strides[] = {5, 5, 1};
    OK(cudnnSetTensorNdDescriptor(rig.state_descriptor, CUDNN_DATA_FLOAT, 3, dims, strides));
    assert_bad(rig_forward(&rig), "hDesc must have dimensions {1, 2, 5}");
    OK(rig_set_network(&rig, CUDNN_FMA_MATH, 5, CUDNN_RNN_PADDED_IO_DISABLED));
    assert_bad(rig_forward(&rig), "PADDED_IO");
    OK(cudnnDestroyDropoutDescriptor(rig.dropout));
    rig.dropout = NULL;
    assert_bad(rig_forward(&rig), "not a live dropout");
}

TEST(a_stack_has_weights_and_states_for_each_layer)
{
    struct rig stack = rig_open_stack(rig.shape, 2);
    assert_true(stack.weight_bytes > 2 * rig.weight_bytes);
    assert_true(stack.reserve_bytes > 2 * rig.reserve_bytes);
    assert_bad(cudnnGetRNNWeightParams(stack.handle, stack.rnn, 2, stack.weight_bytes,
                                       as_pointer(stack.weights), 0, NULL, NULL, NULL, NULL),
               "no pseudo-layer 2");
    struct rig spoilt = stack;
    spoilt.state_descriptor = rig.state_descriptor;
    assert_bad(rig_forward(&spoilt), "hDesc must have dimensions {2, 2, 5}");
    spoilt = stack;
    spoilt.hx = rig.hx;
    assert_refused(rig_forward(&spoilt), CUDNN_STATUS_EXECUTION_FAILED, "hx overruns");
    recover();
    rig_close(&stack);
}

/* With the real library at hand, it is the first to refuse; either way the status is the same. */
TEST(bad_descriptors_are_refused)
{
    const char *real = getenv("RECURD_FAKE_CUDA_REAL_CUDNN");
    const char *refusal = real && *real ? "the real cuDNN refuses" : "Descriptor";
    struct rig_shape shape = rig.shape;
    assert_bad(rig_set_network(&rig, CUDNN_FMA_MATH, 0, CUDNN_RNN_PADDED_IO_ENABLED), refusal);
    assert_bad(rig_set_network(&rig, CUDNN_FMA_MATH, 5, 2), refusal);
    shape.lengths[0] = 5;
    assert_bad(rig_set_sequence(rig.x_descriptor, shape, 3, NULL), refusal);
    shape.steps = 65536;
    assert_refused(rig_set_sequence(rig.x_descriptor, shape, 3, NULL), CUDNN_STATUS_NOT_SUPPORTED,
                   refusal);
    const int dims[] = {1, 0, 5}, strides[] = {5, 5, 1};
    assert_bad(cudnnSetTensorNdDescriptor(rig.state_descriptor, CUDNN_DATA_FLOAT, 3, dims, strides),
               refusal);
}

TEST(what_is_not_modelled_says_so)
{
    char message[128];
    assert_int_equal(rig_set_network(&rig, CUDNN_FMA_MATH, 4, CUDNN_RNN_PADDED_IO_ENABLED),
                     CUDNN_STATUS_NOT_SUPPORTED);
    cudnnGetLastErrorString(message, sizeof message);
    assert_non_null(strstr(message, "not modelled: projection"));
}

TEST(passes_must_come_in_order)
{
    assert_breach(rig_backward_data(&rig), "does not come from a training forward");
    OK(rig_forward(&rig));
    assert_breach(rig_backward_weights(&rig), "must come first");
    assert_true(isnan(peek(rig.dweights, 0)));
    OK(rig_backward_data(&rig));
    assert_breach(rig_backward_data(&rig), "second backward");
    OK(rig_backward_weights(&rig));
    assert_breach(rig_backward_weights(&rig), "second backward");
    rig.gradient_mode = CUDNN_WGRAD_MODE_SET;
    assert_refused(rig_backward_weights(&rig), CUDNN_STATUS_NOT_SUPPORTED, "MODE_SET");
}

TEST(what_backward_needs_must_not_change)
{
    const struct {
        CUdeviceptr buffer;
        size_t index;
        const char *words;
    } cases[] = {
        {rig.y, 0, "y changed"},
        {rig.hx, 0, "hx changed"},
        {rig.cx, 0, "cx changed"},
        {rig.weights, 0, "weights changed"},
        {rig.reserve, rig.reserve_bytes / 4 - 1, "reserve space changed"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        OK(rig_forward(&rig));
        poke(cases[i].buffer, cases[i].index, 3);
        assert_breach(rig_backward_data(&rig), cases[i].words);
        assert_true(isnan(peek(rig.dx, 0)));
    }
    OK(rig_forward(&rig));
    OK(rig_backward_data(&rig));
    poke(rig.x, 0, 3);
    assert_breach(rig_backward_weights(&rig), ": x changed");

    OK(rig_forward(&rig));
    rig.shape.lengths[1] = 1;
    OK(rig_set_sequence(rig.x_descriptor, rig.shape, 3, NULL));
    OK(rig_set_sequence(rig.y_descriptor, rig.shape, 5, NULL));
    assert_breach(rig_backward_data(&rig), "lengths changed");
}

TEST(a_handle_without_a_stream_uses_the_default_one)
{
    OK(cuStreamSynchronize(stream));
    OK(cudnnSetStream(rig.handle, NULL));
    OK(rig_forward(&rig));
    assert_true(isnan(peek(rig.y, 0)));
    assert_violation("races with y");
}

#define RIG_CASE(name) cmocka_unit_test_setup_teardown(name, open_rig, close_rig)

int run_rnn_rule_tests(void)
{
    const struct CMUnitTest rnn_rules[] = {
        RIG_CASE(a_smaller_batch_can_need_more_scratch),
        RIG_CASE(weights_are_scrambled_and_padded),
        RIG_CASE(the_workspace_keeps_nothing),
        RIG_CASE(buffers_are_checked),
        RIG_CASE(descriptors_must_agree),
        RIG_CASE(a_stack_has_weights_and_states_for_each_layer),
        RIG_CASE(bad_descriptors_are_refused),
        RIG_CASE(what_is_not_modelled_says_so),
        RIG_CASE(passes_must_come_in_order),
        RIG_CASE(what_backward_needs_must_not_change),
        RIG_CASE(a_handle_without_a_stream_uses_the_default_one),
    };
    return cmocka_run_group_tests(rnn_rules, NULL, NULL);
}
