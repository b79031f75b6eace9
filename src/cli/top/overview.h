/* One frame of `top`, from samples of which the latest exists. */
#ifndef RECURD_CLI_TOP_OVERVIEW_H
#define RECURD_CLI_TOP_OVERVIEW_H

#include "cli/top/sample.h"

#include <jansson.h>
#include <stdio.h>

struct overview_terms {
    const char *address;
    const char *problem; /* why the samples are old, or NULL */
    size_t width, height;
};

/* It cuts names and leaves out rows to fit. A very small screen must still clip it. */
bool overview_print(FILE *stream, const struct samples *samples, struct overview_terms terms);
json_t *overview_report(const struct samples *samples);

#endif
