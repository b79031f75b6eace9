/* `top`'s table of what is training: jobs, and the fits that clients run. */
#ifndef RECURD_CLI_TOP_TRAINING_TABLE_H
#define RECURD_CLI_TOP_TRAINING_TABLE_H

#include "cli/output/table.h"
#include "cli/top/sample.h"

void training_table_fill(struct table *table, const struct samples *samples);

#endif
