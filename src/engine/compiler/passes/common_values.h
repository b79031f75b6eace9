/* Computes once what several instructions would compute alike, as an optimizer's powers of beta are
 * for each weight. The later result becomes a view of the earlier one. */
#ifndef RECURD_ENGINE_COMPILER_PASSES_COMMON_VALUES_H
#define RECURD_ENGINE_COMPILER_PASSES_COMMON_VALUES_H

#include "engine/ir/builder.h"

void share_common_values(struct builder *builder);

#endif
