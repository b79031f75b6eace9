/* The recurrent layers, written plainly and in double precision from Keras's definitions. */
#ifndef RECURD_TESTS_RECURRENT_REFERENCE_H
#define RECURD_TESTS_RECURRENT_REFERENCE_H

#include <stdbool.h>

enum plain_input {
    IN_X,
    IN_KERNEL,
    IN_RECURRENT_KERNEL,
    IN_BIAS,
    IN_HIDDEN,
    IN_CELL,
    IN_MASK,
    PLAIN_INPUTS,
};

enum plain_result {
    OUT_SEQUENCE,
    OUT_HIDDEN,
    OUT_CELL,
    OUT_LAST,
    PLAIN_RESULTS,
};

/* Whatever is absent is NULL. */
struct plain_layer {
    const char *operation, *activation, *gate_activation, *direction;
    bool reset_after, zero_output_for_mask;
    long batch, steps, inputs, units;
    double *in[PLAIN_INPUTS];
    double *input_factors, *hidden_factors; /* dropout: [batch, gates, inputs or units] */
};

long plain_gates(const struct plain_layer *layer);
/* The caller provides room for every result. */
void plain_run(const struct plain_layer *layer, double *const results[PLAIN_RESULTS]);

#endif
