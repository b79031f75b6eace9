/* The type and extent of a dense, row-major tensor. */
#ifndef RECURD_ENGINE_IR_SHAPE_H
#define RECURD_ENGINE_IR_SHAPE_H

#include "base/error.h"
#include "base/text.h"
#include "engine/backend/kernels/abi.h"

#define ELEMENT_BYTES ((size_t)4)
#define MAX_ELEMENTS INT32_MAX
#define FREE_AXIS (-1)

enum dtype {
    DTYPE_FLOAT32,
    DTYPE_INT32,
};

struct shape {
    enum dtype dtype;
    int rank;
    int32_t dims[MAX_RANK];
};

#define SCALAR_SHAPE ((struct shape){.dtype = DTYPE_FLOAT32})
#define SHAPE(...)                                                                                 \
    ((struct shape){                                                                               \
        DTYPE_FLOAT32, sizeof((int32_t[]){__VA_ARGS__}) / sizeof(int32_t), {__VA_ARGS__}})

/* Checks dimensions that came from outside. Every axis is at least 1, or free where allowed. */
bool shape_from_dims(struct shape *shape, enum dtype dtype, const int64_t *dims, size_t rank,
                     bool allow_free, struct error *error);
bool shape_check_size(struct shape shape, struct error *error);

/* The product of the axes from `first` up to, but not including, `end`. */
int32_t shape_product(struct shape shape, int first, int end);
int32_t shape_elements(struct shape shape);
size_t shape_bytes(struct shape shape);
int32_t shape_width(struct shape shape); /* the last axis; 1 for a scalar */
struct shape shape_without_last(struct shape shape);

bool shape_equal(struct shape a, struct shape b);
/* Like shape_equal, but a free axis of `pattern` matches any length. */
bool shape_matches(struct shape pattern, struct shape shape);

/* "(32, 10)", "(None, 3)", "int32 (4,)" */
struct short_text shape_text(struct shape shape);
/* "[2, 0, 7]" */
struct short_text shape_position_text(struct shape shape, int32_t element);

#endif
