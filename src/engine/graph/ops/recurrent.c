/* LSTM, GRU and the simple cell over a whole sequence, as docs/recurrent.md defines them. */
#include "engine/graph/ops/family.h"

#include "base/util.h"
#include "engine/graph/ops/recurrent_loop.h"
#include "engine/ir/recurrent.h"

#include <string.h>

/* A GPU takes a few launches for each time step, and no other work runs until the last is queued.
 */
#define MAX_SEQUENCE_STEPS (1 << 20)
/* cuDNN's descriptors take memory for each row while a plan is made, before it is admitted. */
#define MAX_SEQUENCES (1 << 18)

static struct value *gradient_of(const struct value *output)
{
    return output ? output->gradient : NULL;
}

/* `pass` is the run of `forward` whose saved activations this gradient uses up. */
static void build_backward(struct builder *builder, const struct instruction *forward,
                           const struct instruction *pass)
{
    struct value *const *f = forward->operands;
    struct value *operands[BACKWARD_OPERANDS] = {
        [BACKWARD_SEQUENCE] = pass->operands[FORWARD_SEQUENCE],
        [BACKWARD_CELL] = pass->operands[FORWARD_CELL],
        [BACKWARD_SAVED] = pass->operands[FORWARD_SAVED],
        [BACKWARD_DSEQUENCE] = gradient_of(f[FORWARD_SEQUENCE]),
        [BACKWARD_DHIDDEN] = gradient_of(f[FORWARD_HIDDEN]),
        [BACKWARD_DCELL] = gradient_of(f[FORWARD_CELL]),
        [BACKWARD_DLAST] = gradient_of(f[FORWARD_LAST]),
    };
    /* The outputs here, and then the inputs, are in the order of the inputs there. */
    for (int i = 0; i < FORWARD_OPERANDS - FORWARD_X; i++) {
        struct value *input = operands[BACKWARD_X + i] = f[FORWARD_X + i];
        if (i < BACKWARD_X && input && input->varies)
            operands[i] = build_value(builder, input->shape);
    }
    struct instruction *backward =
        build(builder, INSTRUCTION_RECURRENT_GRADIENT, BACKWARD_X, operands, BACKWARD_OPERANDS);
    backward->params = forward->params;
    /* A back end may choose its method by whether the final cell state matters. */
    backward->weak_operands =
        1u << BACKWARD_SEQUENCE | (operands[BACKWARD_DCELL] ? 0 : 1u << BACKWARD_CELL);
    for (int i = 0; i < BACKWARD_X; i++)
        if (operands[i])
            add_gradient(builder, f[FORWARD_X + i], operands[i]);
}

/* The first gradient has overwritten the activations, so each later one computes them anew. */
static void differentiate_again(struct builder *builder, struct instruction *forward)
{
    struct value *operands[FORWARD_OPERANDS] = {[FORWARD_SAVED] =
                                                    build_value(builder, SCALAR_SHAPE)};
    if (forward->operands[FORWARD_CELL])
        operands[FORWARD_CELL] = build_value(builder, forward->operands[FORWARD_CELL]->shape);
    for (int i = FORWARD_X; i < FORWARD_OPERANDS; i++)
        operands[i] = forward->operands[i];
    struct instruction *repeat =
        build(builder, INSTRUCTION_RECURRENT, FORWARD_X, operands, FORWARD_OPERANDS);
    repeat->params = forward->params;
    build_backward(builder, forward, repeat);
}

static void differentiate_recurrent(struct builder *builder, struct instruction *forward)
{
    build_backward(builder, forward, forward);
    forward->differentiate = differentiate_again;
}

/* The position of a text attribute among `names`. */
static int32_t choose(struct builder *builder, const char *key, const char *const *names,
                      size_t count, int32_t fallback)
{
    const struct attribute *attribute = node_attribute(builder->node, key);
    if (!attribute)
        return fallback;
    char hint[200] = "Use one of";
    for (size_t i = 0; i < count; i++) {
        if (strcmp(attribute->text, names[i]) == 0)
            return (int32_t)i;
        text_append(hint, sizeof hint, " %s%s", names[i], i + 1 < count ? "," : ".");
    }
    (void)BUILD_FAIL(builder, hint, "The %s cannot be \"%.64s\"", key, attribute->text);
    return fallback;
}

#define ACTIVATION_NAME(name, function, a) #name,

static struct recurrent_params read_attributes(struct builder *builder)
{
    static const char *const activations[] = {CELL_ACTIVATIONS(ACTIVATION_NAME)};
    static const char *const directions[] = {"forward", "backward", "backward_aligned"};
    static const int32_t gates[] = {[CELL_LSTM] = 4, [CELL_GRU] = 3, [CELL_SIMPLE] = 1};
    const struct node *node = builder->node;
    struct recurrent_params p = {
        .cell = node_number(node, "reset_after", 1) != 0 ? node->operation->variant
                                                         : CELL_GRU_RESET_BEFORE,
        .gates = gates[node->operation->variant],
        .zeros_where_masked = node_number(node, "zero_output_for_mask", 0) != 0};
    p.direction = choose(builder, "direction", directions, COUNT_OF(directions), DIRECTION_FORWARD);
    p.activation =
        choose(builder, "activation", activations, COUNT_OF(activations), ACTIVATION_tanh);
    p.gate_activation = choose(builder, "recurrent_activation", activations, COUNT_OF(activations),
                               ACTIVATION_sigmoid);
    return p;
}

static bool allow_shape(struct builder *builder, const char *role, const struct value *value,
                        struct shape shape)
{
    return !value || require_shape(builder, role, value, shape);
}

/* Sets the sizes. */
static bool check_inputs(struct builder *builder, struct value *const *o,
                         struct recurrent_params *p)
{
    if (!require_shape(builder, "input", o[FORWARD_X], SHAPE(FREE_AXIS, FREE_AXIS, FREE_AXIS)))
        return false;
    int32_t given_width = shape_width(o[FORWARD_RECURRENT_KERNEL]->shape);
    p->batch = o[FORWARD_X]->shape.dims[0];
    p->steps = o[FORWARD_X]->shape.dims[1];
    p->inputs = o[FORWARD_X]->shape.dims[2];
    p->units = (given_width - 1) / p->gates + 1;
    if (p->steps > MAX_SEQUENCE_STEPS)
        (void)BUILD_FAIL(builder, "Cut it into shorter ones, and carry the state between them.",
                         "A sequence has %d steps, and the limit is %d", p->steps,
                         MAX_SEQUENCE_STEPS);
    if (p->batch > MAX_SEQUENCES)
        (void)BUILD_FAIL(builder, "Use a smaller batch.",
                         "A batch has %d sequences, and the limit is %d", p->batch, MAX_SEQUENCES);
    int32_t width = given_width / p->gates * p->gates;
    struct shape state = SHAPE(p->batch, p->units);
    if (!require_shape(builder, "recurrent kernel", o[FORWARD_RECURRENT_KERNEL],
                       SHAPE(p->units, width)) ||
        !require_shape(builder, "kernel", o[FORWARD_KERNEL], SHAPE(p->inputs, width)) ||
        !allow_shape(builder, "bias", o[FORWARD_BIAS],
                     p->cell == CELL_GRU ? SHAPE(2, width) : SHAPE(width)) ||
        !allow_shape(builder, "initial hidden state", o[FORWARD_FIRST_HIDDEN], state) ||
        !allow_shape(builder, "initial cell state", o[FORWARD_FIRST_CELL], state) ||
        !allow_shape(builder, "mask", o[FORWARD_MASK], SHAPE(p->batch, p->steps)))
        return false;
    /* Back ends index every gate of every step with 32 bits. */
    builder->failed =
        !shape_check_size(SHAPE(p->batch, p->steps, p->gates, p->units), builder->error);
    return !builder->failed;
}

/* As in Keras, the gates share one mask of the inputs unless there is recurrent dropout too. */
static void add_dropout(struct builder *builder, struct recurrent_params p, struct value **operands,
                        struct value *step)
{
    double rate = node_number(builder->node, "dropout", 0);
    double recurrent_rate = node_number(builder->node, "recurrent_dropout", 0);
    if (rate == 0 && recurrent_rate == 0)
        return;
    if (!step) {
        (void)BUILD_FAIL(builder, "Pass an int32 scalar that counts the steps as its last input.",
                         "Dropout needs a step counter");
        return;
    }
    int32_t masks = recurrent_rate != 0 ? p.gates : 1;
    if (recurrent_rate != 0)
        operands[FORWARD_HIDDEN_FACTORS] =
            build_dropout_mask(builder, SHAPE(p.batch, masks, p.units), recurrent_rate, 1, step);
    if (rate == 0)
        return;
    struct value *factors =
        build_dropout_mask(builder, SHAPE(p.batch, masks, p.inputs), rate, 0, step);
    if (masks > 1)
        operands[FORWARD_INPUT_FACTORS] = factors;
    else
        operands[FORWARD_X] = build_binary(builder, BINARY_multiply, operands[FORWARD_X], factors);
}

static void build_fused(struct builder *builder, struct recurrent_params p, struct value **operands)
{
    struct shape state = SHAPE(p.batch, p.units);
    operands[FORWARD_SEQUENCE] = build_value(builder, SHAPE(p.batch, p.steps, p.units));
    operands[FORWARD_HIDDEN] = build_value(builder, state);
    if (p.cell == CELL_LSTM)
        operands[FORWARD_CELL] = build_value(builder, state);
    if (operands[FORWARD_MASK])
        operands[FORWARD_LAST] = build_value(builder, state);
    operands[FORWARD_SAVED] = build_value(builder, SCALAR_SHAPE);
    struct instruction *forward =
        build(builder, INSTRUCTION_RECURRENT, FORWARD_X, operands, FORWARD_OPERANDS);
    forward->params.recurrent = p;
    forward->differentiate = differentiate_recurrent;
}

static void lower_recurrent(struct builder *builder, struct value **inputs, struct value **results)
{
    struct recurrent_params p = read_attributes(builder);
    bool has_cell = p.cell == CELL_LSTM;
    struct value *operands[FORWARD_OPERANDS] = {0};
    for (int i = FORWARD_X; i <= FORWARD_MASK; i++)
        if (i != FORWARD_FIRST_CELL || has_cell)
            operands[i] = *inputs++;
    if (!check_inputs(builder, operands, &p))
        return;
    add_dropout(builder, p, operands, *inputs);
    if (builder->gradient_order > 1 || builder->loop)
        build_recurrent_loop(builder, p, operands);
    else
        build_fused(builder, p, operands);
    if (builder->failed)
        return;
    *results++ = operands[FORWARD_SEQUENCE];
    *results++ = operands[FORWARD_HIDDEN];
    if (has_cell)
        *results++ = operands[FORWARD_CELL];
    *results = operands[FORWARD_MASK] ? operands[FORWARD_LAST]
                                      : build_alias(builder, operands[FORWARD_HIDDEN]);
}

#define OPTION(name, kind) {name, ATTRIBUTE_##kind, false}
#define COMMON_OPTIONS                                                                             \
    OPTION("activation", TEXT), OPTION("direction", TEXT), OPTION("zero_output_for_mask", NUMBER), \
        OPTION("dropout", NUMBER), OPTION("recurrent_dropout", NUMBER), OPTION("seed", NUMBER),    \
        OPTION("stream", NUMBER), PRECISION

const struct operation recurrent_operations[] = {
    {"lstm", 3, 8, 4, lower_recurrent, .variant = CELL_LSTM,
     .attributes = {COMMON_OPTIONS, OPTION("recurrent_activation", TEXT)},
     BY_ROW(INPUT(0) | INPUT(4) | INPUT(5) | INPUT(6), .has_one_use = true)},
    {"gru", 3, 7, 3, lower_recurrent, .variant = CELL_GRU,
     .attributes = {COMMON_OPTIONS, OPTION("recurrent_activation", TEXT),
                    OPTION("reset_after", NUMBER)},
     BY_ROW(INPUT(0) | INPUT(4) | INPUT(5), .has_one_use = true)},
    {"simple_rnn", 3, 7, 3, lower_recurrent, .variant = CELL_SIMPLE, .attributes = {COMMON_OPTIONS},
     BY_ROW(INPUT(0) | INPUT(4) | INPUT(5), .has_one_use = true)},
    {0},
};
