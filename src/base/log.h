/* One line on standard error for each event, as text or as JSON. Anything may be quoted in it:
 * control characters and broken UTF-8 are replaced. Never pass a token. */
#ifndef RECURD_BASE_LOG_H
#define RECURD_BASE_LOG_H

#include "base/error.h"

enum log_level {
    LOG_INFO,
    LOG_WARNING,
    LOG_ERROR,
};

struct log_style {
    enum log_level least_level;
    bool is_json;
};

void log_set_style(struct log_style style);

__attribute__((format(printf, 2, 3))) void log_line(enum log_level level, const char *format, ...);
void log_error(enum log_level level, const struct error *error);
/* `log_event(LOG_INFO, "A job has ended.", "user", user, "job", name, NULL)`: names and values are
 * all strings. A field whose value is NULL is left out. */
__attribute__((sentinel)) void log_event(enum log_level level, const char *message, ...);

#endif
