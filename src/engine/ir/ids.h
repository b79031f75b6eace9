/* Ids that a client sends are checked on the host, before their step runs, so that the error can
 * give their position. While a graph is lowered, a value whose elements are only moved from the
 * inputs keeps the way back to them: its origin. All other ids are checked on the device: see
 * halts.h. */
#ifndef RECURD_ENGINE_IR_IDS_H
#define RECURD_ENGINE_IR_IDS_H

#include "engine/ir/builder.h"

enum id_use {
    NOT_IDS,
    IDS_OF_CLASSES,
    IDS_OF_WORDS,
    IDS_OF_POSITIONS, /* these may be negative */
    IDS_AS_FLOATS,    /* of more things than float32 can tell apart */
};

/* NULL if the value is computed. A view or a cast shares its input's. */
const struct origin *origin_of(struct builder *builder, struct value *value);
/* Gives an origin to the output of a rearrangement, of windows or of a concatenation. */
void follow_origins(struct builder *builder, struct instruction *movement);

/* The ids as int32. A step fails unless each names one of `limit` things. */
struct value *checked_ids(struct builder *builder, struct value *ids, int32_t limit,
                          enum id_use use);
/* The remedy for one that does not. */
const char *ids_hint(enum id_use use);
/* Holds one step's block of inputs to the program's rules. */
bool ids_check(const struct program *program, const void *inputs, struct error *error);

#endif
