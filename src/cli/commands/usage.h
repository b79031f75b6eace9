/* The columns of what a user holds, which `usage` and `top` share. */
#ifndef RECURD_CLI_COMMANDS_USAGE_H
#define RECURD_CLI_COMMANDS_USAGE_H

#include "cli/output/table.h"

#include <recurd/client.h>

void usage_add_columns(struct table *table);
void usage_add_cells(struct table *table, const Recurd__V1__Usage *usage);

#endif
