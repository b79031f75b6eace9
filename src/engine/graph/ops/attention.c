/* Operations for attention. */
#include "engine/graph/ops/family.h"

const struct operation attention_operations[] = {
    {0},
};
