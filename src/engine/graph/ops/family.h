/* What a family's file needs. Each such file holds related operations: their records, their shape
 * rules, the instructions that they lower to, and the gradients of those. */
#ifndef RECURD_ENGINE_GRAPH_OPS_FAMILY_H
#define RECURD_ENGINE_GRAPH_OPS_FAMILY_H

#include "engine/graph/ops/arguments.h"
#include "engine/graph/ops/gradient.h"
#include "engine/graph/ops/operation.h"
#include "engine/graph/ops/primitives.h"

#define NUMBER(name) {name, ATTRIBUTE_NUMBER, true}
#define OPTIONAL_NUMBER(name) {name, ATTRIBUTE_NUMBER, false}
#define OPTIONAL_INTEGERS(name) {name, ATTRIBUTE_INTEGERS, false}
#define OPTIONAL_TEXT(name) {name, ATTRIBUTE_TEXT, false}
#define PRECISION OPTIONAL_TEXT("precision")

/* Every record has one of these. The arguments are the inputs that may carry rows, and then any
 * further fields of `struct batch_rule`. */
#define WHOLE_BATCH .batch = {BATCH_WHOLE}
#define ELEMENTWISE .batch = {BATCH_ELEMENTWISE}
#define BY_ROW(...) .batch = {BATCH_BY_ROW, .row_inputs = __VA_ARGS__}
#define BY_ROW_UNLESS_AXIS_0(...) .batch = {BATCH_UNLESS_AXIS_0, .row_inputs = __VA_ARGS__}
#define BY_ROW_UNLESS_AXES_0(...) .batch = {BATCH_UNLESS_AXES_0, .row_inputs = __VA_ARGS__}

/* Each family's table ends with a nameless entry. */
extern const struct operation binary_operations[], lookup_operations[], loss_operations[],
    matmul_operations[], random_operations[], rearrange_operations[], recurrent_operations[],
    reduce_operations[], convolution_operations[], attention_operations[], ctc_operations[],
    scan_operations[], source_operations[], unary_operations[], update_operations[],
    view_operations[], window_operations[], block_operations[], fourier_operations[],
    segment_operations[], sort_operations[];

#endif
