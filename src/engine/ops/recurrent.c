/* LSTM and GRU over a whole sequence, with Keras's weights and its default activations. */
#include "engine/ops/operation.h"

/* cuDNN's limit, kept on every device so that a model that runs on one runs on all. */
#define MAX_SEQUENCE_STEPS 65535
/* cuDNN's descriptors take memory for each row while a plan is made, before it is admitted. */
#define MAX_SEQUENCES (1 << 18)

static struct value *gradient_for(struct builder *builder, const struct value *input)
{
    return input && input->varies ? build_value(builder, input->shape) : NULL;
}

static struct value *gradient_of(const struct value *output)
{
    return output ? output->gradient : NULL;
}

static void refuse_second_gradient(struct builder *builder, struct instruction *forward)
{
    (void)BUILD_FAIL(builder, "Add the losses, and take one gradient.",
                     "Two gradients pass through \"%s\", which keeps its activations for one",
                     forward->node_name);
}

static void differentiate_recurrent(struct builder *builder, struct instruction *forward)
{
    struct value *const *f = forward->operands;
    struct value *operands[] = {
        [BACKWARD_X] = f[FORWARD_X],
        [BACKWARD_KERNEL] = f[FORWARD_KERNEL],
        [BACKWARD_RECURRENT_KERNEL] = f[FORWARD_RECURRENT_KERNEL],
        [BACKWARD_FIRST_HIDDEN] = f[FORWARD_FIRST_HIDDEN],
        [BACKWARD_FIRST_CELL] = f[FORWARD_FIRST_CELL],
        [BACKWARD_SEQUENCE] = f[FORWARD_SEQUENCE],
        [BACKWARD_SAVED] = f[FORWARD_SAVED],
        [BACKWARD_DSEQUENCE] = gradient_of(f[FORWARD_SEQUENCE]),
        [BACKWARD_DHIDDEN] = gradient_of(f[FORWARD_HIDDEN]),
        [BACKWARD_DCELL] = gradient_of(f[FORWARD_CELL]),
    };
    /* The outputs here are in the order of the inputs there. */
    for (int i = 0; i < BACKWARD_X; i++)
        operands[i] = gradient_for(builder, f[FORWARD_X + i]);
    struct instruction *backward =
        build(builder, INSTRUCTION_RECURRENT_GRADIENT, BACKWARD_X, operands, BACKWARD_DCELL + 1);
    backward->params = forward->params;
    backward->weak_operands = 1u << BACKWARD_SEQUENCE;
    for (int i = 0; i < BACKWARD_X; i++)
        if (operands[i])
            add_gradient(builder, f[FORWARD_X + i], operands[i]);
    forward->differentiate = refuse_second_gradient;
}

static bool check_inputs(struct builder *builder, struct value **inputs, struct recurrent_params *p)
{
    if (!require_shape(builder, "input", inputs[0], SHAPE(FREE_AXIS, FREE_AXIS, FREE_AXIS)))
        return false;
    p->batch = inputs[0]->shape.dims[0];
    p->steps = inputs[0]->shape.dims[1];
    p->inputs = inputs[0]->shape.dims[2];
    p->units = (shape_width(inputs[2]->shape) - 1) / p->gates + 1;
    if (p->steps > MAX_SEQUENCE_STEPS)
        (void)BUILD_FAIL(builder, "Cut it into shorter ones, and carry the state between them.",
                         "A sequence has %d steps, and the limit is %d", p->steps,
                         MAX_SEQUENCE_STEPS);
    if (p->batch > MAX_SEQUENCES)
        (void)BUILD_FAIL(builder, "Use a smaller batch.",
                         "A batch has %d sequences, and the limit is %d", p->batch, MAX_SEQUENCES);
    int32_t width = shape_width(inputs[2]->shape) / p->gates * p->gates;
    struct shape state = SHAPE(p->batch, p->units);
    return require_shape(builder, "recurrent kernel", inputs[2], SHAPE(p->units, width)) &&
           require_shape(builder, "kernel", inputs[1], SHAPE(p->inputs, width)) &&
           require_shape(builder, "bias", inputs[3],
                         p->cell == CELL_LSTM ? SHAPE(width) : SHAPE(2, width)) &&
           (!inputs[4] || require_shape(builder, "initial hidden state", inputs[4], state)) &&
           (!inputs[5] || require_shape(builder, "initial cell state", inputs[5], state));
}

static void lower_recurrent(struct builder *builder, struct value **inputs, struct value **results)
{
    enum cell cell = builder->node->operation->variant;
    struct recurrent_params p = {.cell = cell, .gates = cell == CELL_LSTM ? 4 : 3};
    if (!check_inputs(builder, inputs, &p))
        return;
    /* Back ends index every gate of every step with 32 bits. */
    builder->failed = !shape_check_size(SHAPE(p.batch, p.steps, p.gates, p.units), builder->error);
    results[0] = build_value(builder, SHAPE(p.batch, p.steps, p.units));
    results[1] = build_value(builder, SHAPE(p.batch, p.units));
    struct value *cell_state = NULL;
    if (cell == CELL_LSTM)
        cell_state = results[2] = build_value(builder, SHAPE(p.batch, p.units));
    struct instruction *forward =
        build(builder, INSTRUCTION_RECURRENT, FORWARD_X,
              OPERANDS(results[0], results[1], cell_state, build_value(builder, SCALAR_SHAPE),
                       inputs[0], inputs[1], inputs[2], inputs[3], inputs[4], inputs[5]));
    forward->params.recurrent = p;
    forward->differentiate = differentiate_recurrent;
}

const struct operation recurrent_operations[] = {
    {"lstm", 4, 6, 3, lower_recurrent, .variant = CELL_LSTM},
    {"gru", 4, 5, 2, lower_recurrent, .variant = CELL_GRU},
    {0},
};
