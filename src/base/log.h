/* One line on standard error for each event. */
#ifndef RECURD_BASE_LOG_H
#define RECURD_BASE_LOG_H

#include "base/error.h"

enum log_level {
    LOG_INFO,
    LOG_WARNING,
    LOG_ERROR,
};

__attribute__((format(printf, 2, 3))) void log_line(enum log_level level, const char *format, ...);
void log_error(enum log_level level, const struct error *error);

#endif
