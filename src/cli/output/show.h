/* Text for a terminal. Names come from other users, so everything is escaped on its way out. */
#ifndef RECURD_CLI_OUTPUT_SHOW_H
#define RECURD_CLI_OUTPUT_SHOW_H

#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

/* What is formatted is cut at this; the daemon's texts are all shorter. */
#define MAX_UNESCAPED_BYTES 2048

struct shown {
    char text[4 * MAX_UNESCAPED_BYTES];
};

/* Backslashes, broken UTF-8, and characters that control, reorder or hide are written as bash's
 * $'...' reads them: \\, \n, \x1b, \u202e. */
__attribute__((format(printf, 2, 0))) void show_format(struct shown *shown, const char *format,
                                                       va_list arguments);
/* Prints that, and a line break. */
__attribute__((format(printf, 2, 3))) void show_line(FILE *stream, const char *format, ...);
/* Says so on standard error, and returns false. */
bool show_out_of_memory(void);

/* These take text that has been escaped. */
size_t show_width(const char *text);
/* Prints at most `width` columns, with an ellipsis if that is not all. Returns how many. */
size_t show_clipped(FILE *stream, const char *text, size_t width);

/* "2031-04-05 17:30", in the local zone, from seconds since 1970. */
struct short_text show_date(double seconds);
/* "4.2s", "3m07s", "26h05m". */
struct short_text show_duration(double seconds);
/* "0", "512B", "1.5G": as the flags take it, and narrower than text_bytes. */
struct short_text show_size(uint64_t bytes);
/* A loss or another score, in five digits. */
struct short_text show_score(double score);

#endif
