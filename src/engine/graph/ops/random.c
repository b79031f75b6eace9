/* Operations that draw random numbers. */
#include "engine/graph/ops/family.h"

/* Elements are counted from the start of the whole batch, of which `shape` may be a micro-batch. */
static struct random_params find_keys(struct builder *builder, enum distribution distribution,
                                      double rate, struct shape shape, const struct value *step)
{
    if (rate < 0 || (float)rate >= 1)
        (void)BUILD_FAIL(builder, "Use a rate of at least 0 and less than 1.", "The rate is %g",
                         rate);
    require_shape(builder, "step counter", step, (struct shape){.dtype = DTYPE_INT32});
    struct random_params params = {.distribution = distribution, .rate = (float)rate};
    params.seed = (uint32_t)whole_attribute(builder, "seed", 0, 0, UINT32_MAX);
    params.stream = (uint32_t)whole_attribute(builder, "stream", 0, 0, UINT32_MAX);
    if (shape.rank > 0 && !builder->failed)
        params.first_element =
            (uint32_t)builder->first_row * (uint32_t)shape_product(shape, 1, shape.rank);
    return params;
}

/* Each micro-batch draws the numbers that its rows have in the whole batch. In a loop,
 * `first_element` was lowered for iteration 1. */
static void draw_for_microbatch(struct instruction *random, uint32_t iteration)
{
    random->params.kernel.random.first_element *= iteration;
}

static void differentiate_dropout(struct builder *builder, struct instruction *dropout);

static struct value *build_random(struct builder *builder, struct shape shape,
                                  struct random_params params, struct value *x, struct value *step)
{
    struct value *y = build_value(builder, shape);
    struct instruction *random = build(builder, INSTRUCTION_RANDOM, 1, OPERANDS(y, x, step));
    random->params.kernel.random = params;
    random->set_microbatch = draw_for_microbatch;
    builder->draws_random = true;
    random->differentiate = x ? differentiate_dropout : differentiate_nothing;
    return y;
}

/* The mask is drawn again from the same counters, so it need not be kept. */
static void differentiate_dropout(struct builder *builder, struct instruction *dropout)
{
    struct value *dy = dropout->operands[0]->gradient, *x = dropout->operands[1];
    add_gradient(
        builder, x,
        build_random(builder, x->shape, dropout->params.kernel.random, dy, dropout->operands[2]));
}

struct value *build_dropout_mask(struct builder *builder, struct shape shape, double rate, int draw,
                                 struct value *step)
{
    builder->failed = builder->failed || !shape_check_size(shape, builder->error);
    struct random_params params = find_keys(builder, RANDOM_MASK, rate, shape, step);
    params.draw = (uint32_t)draw;
    return build_random(builder, shape, params, NULL, step);
}

/* The shape of x, with 1 where the mask is shared. */
static struct shape mask_shape(struct builder *builder, struct shape x,
                               const struct attribute *noise)
{
    struct shape mask = x;
    int skipped = x.rank - noise->count;
    bool fits = skipped >= 0;
    for (int axis = 0; axis < x.rank; axis++) {
        int64_t length = axis < skipped ? 1 : noise->integers[axis - skipped];
        fits &= length == 0 || length == 1 || length == x.dims[axis];
        mask.dims[axis] = length == 1 ? 1 : x.dims[axis];
    }
    if (!fits)
        (void)BUILD_FAIL(builder,
                         "Give each axis 1 to share the mask along it, or else its own length.",
                         "The noise_shape does not fit shape %s", shape_text(x).text);
    return mask;
}

static void lower_dropout(struct builder *builder, struct value **inputs, struct value **results)
{
    struct value *x = inputs[0], *step = inputs[1];
    const struct attribute *noise = node_attribute(builder->node, "noise_shape");
    require_float(builder, "input", x);
    struct shape mask = noise ? mask_shape(builder, x->shape, noise) : x->shape;
    struct random_params params =
        find_keys(builder, RANDOM_MASK, node_number(builder->node, "rate", 0), mask, step);
    if (noise && (noise->count < mask.rank || noise->integers[0] == 1))
        params.first_element = 0;
    results[0] = shape_equal(mask, x->shape)
                     ? build_random(builder, mask, params, x, step)
                     : build_binary(builder, BINARY_multiply, x,
                                    build_random(builder, mask, params, NULL, step));
}

static void lower_random(struct builder *builder, struct value **inputs, struct value **results)
{
    int64_t dims[MAX_RANK];
    int rank = given_dims(builder, inputs, 1, dims);
    struct shape shape = checked_shape(builder, DTYPE_FLOAT32, dims, rank);
    struct random_params params =
        find_keys(builder, builder->node->operation->variant, 0, shape, inputs[0]);
    results[0] = build_random(builder, shape, params, NULL, inputs[0]);
}

/* The inputs are the step, and one or two parameters that have the result's shape. */
static void lower_sample(struct builder *builder, struct value **inputs, struct value **results)
{
    struct shape shape = inputs[1]->shape;
    require_float(builder, "parameter", inputs[1]);
    if (inputs[2])
        require_shape(builder, "second parameter", inputs[2], shape);
    results[0] = build_value(builder, shape);
    struct instruction *sample = build(builder, INSTRUCTION_SAMPLE, 1,
                                       OPERANDS(results[0], inputs[0], inputs[1], inputs[2]));
    sample->params.kernel.random =
        find_keys(builder, builder->node->operation->variant, 0, shape, inputs[0]);
    sample->differentiate = differentiate_nothing;
    builder->draws_random = true;
}

#define KEYS NUMBER("seed"), OPTIONAL_NUMBER("stream")

const struct operation random_operations[] = {
    {"dropout", 2, 2, 1, lower_dropout,
     .attributes = {NUMBER("rate"), KEYS, OPTIONAL_INTEGERS("noise_shape")}, BY_ROW(ALIGNED)},
    {"random_uniform", 1, 1 + MAX_RANK, 1, lower_random, RANDOM_UNIFORM,
     .attributes = {KEYS, OPTIONAL_INTEGERS("shape")}, WHOLE_BATCH},
    {"random_normal", 1, 1 + MAX_RANK, 1, lower_random, RANDOM_NORMAL,
     .attributes = {KEYS, OPTIONAL_INTEGERS("shape")}, WHOLE_BATCH},
    {"random_gamma", 2, 2, 1, lower_sample, RANDOM_GAMMA, .attributes = {KEYS}, WHOLE_BATCH},
    {"random_binomial", 3, 3, 1, lower_sample, RANDOM_BINOMIAL, .attributes = {KEYS}, WHOLE_BATCH},
    {0},
};
