/* Ids that a client sends are checked on the host, before their step runs, so that the error can
 * give their position. While a graph is lowered, a value whose elements are only moved from the
 * inputs keeps the way back to them: its origin. All other ids are checked on the device: see
 * halt_codes.h. */
#ifndef RECURD_ENGINE_IR_ID_CHECKS_H
#define RECURD_ENGINE_IR_ID_CHECKS_H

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

/* One input of an instruction that only moves elements. */
struct origin_part {
    const struct origin *origin; /* NULL if it is computed */
    int32_t width;               /* in a concatenation */
};

/* Returns the input that an element of the output comes from, and changes `element` to its position
 * there: -1 for padding. */
typedef const struct origin_part *source_finder(const union kernel_params *params,
                                                const struct origin_part *parts, int32_t *element);

/* Gives an origin to the output of such an instruction. `pads` says that it may add elements. */
void follow_origins(struct builder *builder, struct instruction *movement,
                    source_finder *find_source, bool pads);

/* Has the host check that the ids which come from the inputs are at least `least` and below
 * `limit`. True if that covers them all. */
bool ids_add_rule(struct builder *builder, struct value *ids, int32_t least, int32_t limit,
                  enum id_use use);
/* The remedy for an id that is out of range. */
const char *ids_hint(enum id_use use);
struct bad_id {
    const struct value *input;
    int32_t element, least, limit;
    double id;
    enum id_use use;
};

/* Holds one step's block of inputs to the rules. False if every id obeys them. */
bool ids_find_bad(const struct id_rule *rules, const void *inputs, struct bad_id *bad);

/* All the elements of the input at `address` lie from `least` to `most`. */
struct id_range {
    double least, most;
    size_t address;
};

/* Whether no inputs within these ranges can break a rule. */
bool ids_are_sure_to_obey(const struct id_rule *rules, const struct id_range *ranges, size_t count);

#endif
