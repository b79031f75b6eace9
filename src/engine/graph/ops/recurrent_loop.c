#include "engine/graph/ops/recurrent_loop.h"

#include "engine/graph/ops/loops/scan.h"
#include "engine/graph/ops/primitives.h"
#include "engine/ir/recurrent.h"

/* The states are the hidden one, then an LSTM's cell state, and then under a mask the output, which
 * a masked step may repeat. The sequences are x and the mask. */
#define MAX_STATES 3
#define MAX_SEQUENCES 2

struct layer {
    struct recurrent_params p;
    struct value *const *operands;
    struct value *input_bias, *recurrent_bias;
    uint32_t states;
};

#define ACTIVATION_PARAMS(name, function, a) {UNARY_##function, a, 0},

static struct value *activate(struct builder *builder, int32_t activation, struct value *x)
{
    static const struct unary_params functions[] = {CELL_ACTIVATIONS(ACTIVATION_PARAMS)};
    struct value *y = build_unary(builder, functions[activation].function, x);
    if (!builder->failed)
        y->producer->params.kernel.unary = functions[activation];
    return y;
}

static struct value *plus(struct builder *builder, struct value *a, struct value *b)
{
    return build_binary(builder, BINARY_add, a, b);
}

static struct value *times(struct builder *builder, struct value *a, struct value *b)
{
    return build_binary(builder, BINARY_multiply, a, b);
}

/* The columns of `count` gates, from a tensor whose last axis has them. NULL stays NULL. */
static struct value *gates_of(struct builder *builder, const struct layer *layer, struct value *x,
                              int first, int count)
{
    int32_t units = layer->p.units;
    return x ? build_slice(builder, x, x->shape.rank - 1, first * units, count * units, 1) : NULL;
}

static struct value *row_of(struct builder *builder, struct value *x, int axis, int32_t row,
                            struct shape shape)
{
    return build_reshape(builder, build_slice(builder, x, axis, row, 1, 1), shape);
}

/* One side of the gates: the input's or the state's. */
struct side {
    struct value *kernel, *bias, *factors;
};

/* [batch, count units]: (x * a gate's dropout factors) its kernel + its bias. */
static struct value *project(struct builder *builder, const struct layer *layer, struct side side,
                             struct value *x, int first, int count)
{
    struct value *parts[MAX_GATES] = {0};
    int products = side.factors ? count : 1, width = count / products;
    for (int i = 0; i < products; i++) {
        struct value *dropped =
            side.factors ? times(builder, x, row_of(builder, side.factors, 1, first + i, x->shape))
                         : x;
        struct value *kernel = gates_of(builder, layer, side.kernel, first + i, width);
        parts[i] = build_dense(builder, dropped, kernel,
                               gates_of(builder, layer, side.bias, first + i, width));
    }
    return build_concatenate(builder, parts, (uint32_t)products, 1);
}

/* c' = f c + i act(z_c), h' = o act(c') */
static void advance_lstm(struct builder *builder, const struct layer *layer, struct value *sums,
                         struct value *cell, struct value **next)
{
    enum {
        INPUT_GATE,
        FORGET_GATE,
        CANDIDATE,
        OUTPUT_GATE
    };
    struct value *gates[MAX_GATES];
    for (int i = 0; i < MAX_GATES; i++)
        gates[i] =
            activate(builder, i == CANDIDATE ? layer->p.activation : layer->p.gate_activation,
                     gates_of(builder, layer, sums, i, 1));
    struct value *kept = times(builder, gates[FORGET_GATE], cell);
    next[1] = plus(builder, kept, times(builder, gates[INPUT_GATE], gates[CANDIDATE]));
    next[0] = times(builder, gates[OUTPUT_GATE], activate(builder, layer->p.activation, next[1]));
}

/* h' = z h + (1 - z) act(x_c + t), where t is r (h U_c), or (r h) U_c with the reset before. */
static struct value *advance_gru(struct builder *builder, const struct layer *layer,
                                 struct value *from_input, struct side recurrent, struct value *h)
{
    enum {
        UPDATE_GATE,
        RESET_GATE,
        CANDIDATE
    };
    bool resets_after = layer->p.cell == CELL_GRU;
    struct value *from_state = project(builder, layer, recurrent, h, 0, resets_after ? 3 : 2);
    struct value *gates[CANDIDATE];
    for (int i = 0; i < CANDIDATE; i++) {
        struct value *part = gates_of(builder, layer, from_input, i, 1);
        gates[i] = activate(builder, layer->p.gate_activation,
                            plus(builder, part, gates_of(builder, layer, from_state, i, 1)));
    }
    struct value *term =
        times(builder, gates[RESET_GATE],
              resets_after ? gates_of(builder, layer, from_state, CANDIDATE, 1) : h);
    if (!resets_after)
        term = project(builder, layer, recurrent, term, CANDIDATE, 1);
    struct value *candidate =
        activate(builder, layer->p.activation,
                 plus(builder, gates_of(builder, layer, from_input, CANDIDATE, 1), term));
    struct value *share = build_binary(
        builder, BINARY_subtract, build_constant(builder, SCALAR_SHAPE, 1), gates[UPDATE_GATE]);
    struct value *kept = times(builder, gates[UPDATE_GATE], h);
    return plus(builder, kept, times(builder, share, candidate));
}

static void build_step(struct builder *builder, const void *body, struct value **inputs,
                       struct value **results)
{
    const struct layer *layer = body;
    struct value *const *o = layer->operands, *h = inputs[0], *x = inputs[layer->states];
    struct side input = {o[FORWARD_KERNEL], layer->input_bias, o[FORWARD_INPUT_FACTORS]},
                recurrent = {o[FORWARD_RECURRENT_KERNEL], layer->recurrent_bias,
                             o[FORWARD_HIDDEN_FACTORS]};
    struct value *sums = project(builder, layer, input, x, 0, layer->p.gates);
    if (layer->p.cell == CELL_LSTM || layer->p.cell == CELL_SIMPLE)
        sums = plus(builder, sums, project(builder, layer, recurrent, h, 0, layer->p.gates));
    if (layer->p.cell == CELL_LSTM)
        advance_lstm(builder, layer, sums, inputs[1], results);
    else if (layer->p.cell == CELL_SIMPLE)
        results[0] = activate(builder, layer->p.activation, sums);
    else
        results[0] = advance_gru(builder, layer, sums, recurrent, h);
    struct value *output = results[0];
    if (o[FORWARD_MASK]) {
        uint32_t last = layer->states - 1;
        struct value *mask = inputs[layer->states + 1];
        output = results[last] = build_where(
            builder, mask, output,
            layer->p.zeros_where_masked ? build_constant(builder, SCALAR_SHAPE, 0) : inputs[last]);
        for (uint32_t i = 0; i < last; i++)
            results[i] = build_where(builder, mask, results[i], inputs[i]);
    }
    results[layer->states] = output;
}

/* Returns the sequence, [batch, steps, units]. `inputs` has the sequences batch first. */
static struct value *build_steps(struct builder *builder, const struct layer *layer,
                                 struct value **inputs, struct value **results)
{
    struct recurrent_params p = layer->p;
    uint32_t states = layer->states, sequences = layer->operands[FORWARD_MASK] ? 2 : 1;
    for (struct value **each = inputs + states; each < inputs + states + sequences; each++)
        *each = p.steps == 1
                    ? build_reshape(builder, *each, SHAPE(p.batch, shape_width((*each)->shape)))
                    : build_moved_axis(builder, *each, 1, 0);
    struct scan scan = {build_step,
                        layer,
                        states + sequences,
                        states + 1,
                        states,
                        sequences,
                        .reverse = p.direction != DIRECTION_FORWARD};
    if (p.steps == 1)
        build_step(builder, layer, inputs, results);
    else
        build_scan_loop(builder, &scan, inputs, p.steps, results);
    if (builder->failed)
        return &builder->placeholder;
    struct value *outputs =
        build_reshape(builder, results[states], SHAPE(p.steps, p.batch, p.units));
    if (p.direction == DIRECTION_BACKWARD && p.steps > 1)
        outputs = build_slice(builder, outputs, 0, p.steps - 1, p.steps, -1);
    return build_moved_axis(builder, outputs, 0, 1);
}

void build_recurrent_loop(struct builder *builder, struct recurrent_params params,
                          struct value **operands)
{
    struct value *bias = operands[FORWARD_BIAS], *mask = operands[FORWARD_MASK];
    struct layer layer = {params, operands, bias, NULL,
                          1 + (params.cell == CELL_LSTM) + (mask != NULL)};
    if (bias && params.cell == CELL_GRU) {
        struct shape row = SHAPE(shape_width(bias->shape));
        layer.input_bias = row_of(builder, bias, 0, 0, row);
        layer.recurrent_bias = row_of(builder, bias, 0, 1, row);
    }
    struct value *inputs[MAX_STATES + MAX_SEQUENCES] = {operands[FORWARD_FIRST_HIDDEN],
                                                        operands[FORWARD_FIRST_CELL]},
                                      *results[MAX_STATES + 1] = {0};
    for (uint32_t i = 0; i < layer.states; i++)
        if (!inputs[i])
            inputs[i] = build_constant(builder, SHAPE(params.batch, params.units), 0);
    struct value **sequences = inputs + layer.states;
    sequences[0] = operands[FORWARD_X];
    if (mask) {
        sequences[1] = build_reshape(builder, mask, SHAPE(params.batch, params.steps, 1));
        /* Padding may hold anything, and 0 times a NaN would reach the weights' gradients. */
        sequences[0] = build_where(builder, sequences[1], sequences[0],
                                   build_constant(builder, SCALAR_SHAPE, 0));
    }
    operands[FORWARD_SEQUENCE] = build_steps(builder, &layer, inputs, results);
    if (builder->failed)
        return;
    /* In a single step one result is computed from another, but each has a gradient of its own. */
    operands[FORWARD_HIDDEN] = build_alias(builder, results[0]);
    operands[FORWARD_CELL] = params.cell == CELL_LSTM ? build_alias(builder, results[1]) : NULL;
    operands[FORWARD_LAST] = mask ? build_alias(builder, results[layer.states - 1]) : NULL;
}
