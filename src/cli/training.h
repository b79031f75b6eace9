/* `top`'s table of what is training: jobs, and the fits that clients run. */
#ifndef RECURD_CLI_TRAINING_H
#define RECURD_CLI_TRAINING_H

#include "cli/sample.h"
#include "cli/table.h"

void training_fill(struct table *table, const struct samples *samples);

#endif
