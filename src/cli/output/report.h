/* Prints a daemon's answer as JSON. */
#ifndef RECURD_CLI_OUTPUT_REPORT_H
#define RECURD_CLI_OUTPUT_REPORT_H

#include "wire/report.h"

#include <stdbool.h>

/* Prints it in ASCII, so that no name can act on a terminal, and releases it. NULL is a failure. */
bool report_print(json_t *report);

#endif
