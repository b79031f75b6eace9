/* Operations for connectionist temporal classification. */
#include "engine/graph/ops/family.h"

const struct operation ctc_operations[] = {
    {0},
};
