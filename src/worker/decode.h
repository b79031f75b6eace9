/* Between the protocol's messages and the engine's structures. */
#ifndef RECURD_WORKER_DECODE_H
#define RECURD_WORKER_DECODE_H

#include "engine/runtime/workspace.h"
#include "wire/messages.h"

/* An absent type is a float32 scalar. */
bool decode_shape(const Recurd__V1__TensorType *type, bool allow_free, struct shape *shape,
                  struct error *error);
/* The result is in `pool`, and points into the declarations. */
struct input_spec *decode_declarations(Recurd__V1__Declaration *const *declarations, size_t count,
                                       bool allow_free, struct pool *pool, struct error *error);
/* `to` has MAX_MESSAGE_BYTES. An absent graph is an error. */
bool pack_graph(const Recurd__V1__Graph *graph, uint8_t *to, size_t *bytes, struct error *error);
/* From a packed recurd.v1.Graph. */
struct graph *decode_graph(const uint8_t *source, size_t bytes, struct error *error);

/* Points into itself. */
struct type_message {
    Recurd__V1__TensorType type;
    int64_t dims[MAX_RANK];
};

Recurd__V1__TensorType *encode_shape(struct type_message *message, struct shape shape);

Recurd__V1__Position encode_position(struct position position);

/* pool_array, with an error. */
void *decode_array(struct pool *pool, size_t count, size_t item_bytes, struct error *error);

#endif
