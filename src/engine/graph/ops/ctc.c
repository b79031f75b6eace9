/* Connectionist temporal classification: its loss, and its decoders. See kernels/ctc_abi.h. */
#include "engine/graph/ops/composition.h"
#include "engine/graph/ops/family.h"

#include <stdlib.h>

#define MAX_BEAM_WIDTH 65536
/* Far beyond any memory, but it keeps the sizes of scratch space from overflowing. */
#define MAX_SCRATCH_WORDS 0x1p50

static void explain_sample(const struct instruction *check, int32_t bits, struct error *error)
{
    const struct ctc_params *p = &check->params.kernel.ctc;
    const char *name = check->node_name;
    int32_t fault = bits & (CTC_FAULTS - 1), number = (bits - fault) / CTC_FAULTS;
    const char *beyond = abs(number) == CTC_LARGEST_REPORTED ? " or beyond" : "";
    if (fault == CTC_BAD_LENGTH)
        error_set(error, ERROR_INVALID,
                  "Count the steps of the model's output, after any pooling or strides.",
                  "Node \"%s\": CTC is given the length %d%s, but the logits have %d steps", name,
                  number, beyond, p->steps);
    else if (fault == CTC_BAD_LABEL_LENGTH)
        error_set(error, ERROR_INVALID, "Give each sample's number of labels, without its padding.",
                  "Node \"%s\": CTC is given the label length %d%s, but the labels have %d columns",
                  name, number, beyond, p->labels);
    else if (fault == CTC_BAD_LABEL)
        error_set(error, ERROR_INVALID,
                  "Give the model an output for each label, and one more for the blank.",
                  "Node \"%s\": CTC is given the label %d%s, but the classes run from 0 to %d",
                  name, number, beyond, p->classes - 1);
    else if (fault == CTC_BLANK_LABEL)
        error_set(error, ERROR_INVALID,
                  "Give no label the blank's number, and pad only at the end. With the blank 0, "
                  "number the labels from 1.",
                  "Node \"%s\": CTC finds the blank, %d, among a sample's labels", name, p->blank);
    else
        error_set(
            error, ERROR_INVALID,
            "Leave such samples out, or give the model's output more steps, as by pooling "
            "less.",
            "Node \"%s\": CTC cannot align a sample, which has fewer than the %d%s steps that "
            "its labels need, with a blank between equal neighbours",
            name, number, beyond);
}

static bool read_logits(struct builder *builder, const struct value *logits, struct ctc_params *p)
{
    const int32_t *dims = logits->shape.dims;
    if (!require_shape(builder, "tensor of logits", logits, SHAPE(FREE_AXIS, FREE_AXIS, FREE_AXIS)))
        return false;
    *p = (struct ctc_params){.batch = dims[0], dims[1], dims[2]};
    int32_t blank = (int32_t)whole_attribute(builder, "blank", 0, -p->classes, p->classes - 1);
    p->blank = blank < 0 ? blank + p->classes : blank;
    return !builder->failed;
}

static struct shape of_integers(struct shape shape)
{
    shape.dtype = DTYPE_INT32;
    return shape;
}

static void require_scratch(struct builder *builder, const struct ctc_params *p, double per_step)
{
    if ((double)p->batch * p->steps * per_step > MAX_SCRATCH_WORDS)
        (void)BUILD_FAIL(builder, "Use shorter sequences.",
                         "CTC of %d steps needs more memory than any device has", p->steps);
}

static struct instruction *build_pass(struct builder *builder, struct ctc_params p,
                                      enum ctc_pass pass, struct value *const *operands, int count)
{
    struct instruction *ctc =
        build(builder, INSTRUCTION_CTC, pass == CTC_CHECK ? 1 : 2, operands, count);
    p.pass = pass;
    ctc->params.kernel.ctc = p;
    ctc->differentiate = differentiate_nothing;
    return ctc;
}

static struct value *build_sizes(struct builder *builder, struct ctc_params p, struct value *labels,
                                 struct value *label_lengths, struct value *lengths)
{
    if (label_lengths)
        require_shape(builder, "tensor of label lengths", label_lengths,
                      of_integers(SHAPE(p.batch)));
    if (lengths)
        require_shape(builder, "tensor of lengths", lengths, of_integers(SHAPE(p.batch)));
    struct value *sizes = build_value(builder, of_integers(SHAPE(p.batch, 2)));
    build_pass(builder, p, CTC_CHECK,
               OPERANDS(sizes, labels, label_lengths, lengths, builder->halt_flag))
        ->explain_halt = explain_sample;
    return sizes;
}

/* The derivatives are those for the logits, so none passes through the log-softmax. */
static void differentiate_loss(struct builder *builder, struct instruction *loss)
{
    struct value *derivatives = loss->operands[CTC_DERIVATIVES];
    if (derivatives->gradient) {
        (void)BUILD_FAIL(builder, "Take the second gradient of another loss.",
                         "\"%s\" is a CTC loss, which can be differentiated only once",
                         loss->node_name);
        return;
    }
    struct value *factors = build_reshape(builder, loss->operands[CTC_LOSSES]->gradient,
                                          SHAPE(loss->params.kernel.ctc.batch, 1, 1));
    add_gradient(builder, loss->operands[CTC_LOGITS],
                 build_binary(builder, BINARY_multiply, derivatives, factors));
}

static void lower_loss(struct builder *builder, struct value **inputs, struct value **results)
{
    struct value *logits = inputs[0], *labels = inputs[1];
    struct ctc_params p;
    if (!read_logits(builder, logits, &p) ||
        !require_shape(builder, "tensor of labels", labels, of_integers(SHAPE(p.batch, FREE_AXIS))))
        return;
    p.labels = labels->shape.dims[1];
    p.zero_infinity = switch_attribute(builder, "zero_infinity");
    require_scratch(builder, &p, 2.0 * LESSER(p.labels, p.steps));
    struct value *sizes = build_sizes(builder, p, labels, inputs[2], inputs[3]);
    struct value *scores = build_operation(builder, "log_softmax", logits, NULL);
    results[0] = build_value(builder, SHAPE(p.batch));
    build_pass(
        builder, p, CTC_LOSS,
        OPERANDS(results[0], build_value(builder, logits->shape), scores, sizes, labels, logits))
        ->differentiate = differentiate_loss;
}

static void build_decoder(struct builder *builder, struct ctc_params p, enum ctc_pass pass,
                          struct value *scores, struct value *classes, struct value *lengths,
                          struct value **results)
{
    struct value *sizes = build_sizes(builder, p, NULL, NULL, lengths);
    results[0] = build_value(builder, of_integers(SHAPE(p.batch, p.paths, p.steps)));
    results[1] = build_value(builder, SHAPE(p.batch, p.paths));
    build_pass(builder, p, pass, OPERANDS(results[0], results[1], scores, sizes, classes));
}

static void lower_greedy(struct builder *builder, struct value **inputs, struct value **results)
{
    struct ctc_params p;
    if (!read_logits(builder, inputs[0], &p))
        return;
    p.paths = 1;
    p.keeps_repeats = switch_attribute(builder, "keep_repeats");
    struct value *best = build_extreme_position(builder, inputs[0], 2, REDUCE_MAX);
    build_decoder(builder, p, CTC_GREEDY, build_pick(builder, inputs[0], best, 2), best, inputs[1],
                  results);
}

static void lower_beam(struct builder *builder, struct value **inputs, struct value **results)
{
    struct ctc_params p;
    if (!read_logits(builder, inputs[0], &p))
        return;
    /* The prefixes of one sample are numbered with int32. */
    p.beam_width = (int32_t)whole_attribute(builder, "beam_width", 1, 1,
                                            LESSER(MAX_BEAM_WIDTH, (INT32_MAX - 1) / p.steps));
    p.paths = (int32_t)whole_attribute(builder, "top_paths", 1, 1, p.beam_width);
    require_scratch(builder, &p, p.beam_width);
    build_decoder(builder, p, CTC_BEAM, build_operation(builder, "log_softmax", inputs[0], NULL),
                  NULL, inputs[1], results);
}

const struct operation ctc_operations[] = {
    {"ctc_loss", 2, 4, 1, lower_loss,
     .attributes = {OPTIONAL_NUMBER("blank"), OPTIONAL_NUMBER("zero_infinity")},
     BY_ROW(INPUT(0) | INPUT(1) | INPUT(2) | INPUT(3))},
    {"ctc_greedy_decode", 1, 2, 2, lower_greedy,
     .attributes = {OPTIONAL_NUMBER("blank"), OPTIONAL_NUMBER("keep_repeats")},
     BY_ROW(INPUT(0) | INPUT(1)), .stops_gradient = true},
    {"ctc_beam_decode", 1, 2, 2, lower_beam,
     .attributes = {OPTIONAL_NUMBER("blank"), NUMBER("beam_width"), OPTIONAL_NUMBER("top_paths")},
     BY_ROW(INPUT(0) | INPUT(1)), .stops_gradient = true},
    {0},
};
