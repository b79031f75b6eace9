#include "base/error.h"

#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void error_set(struct error *error, enum error_code code, const char *hint, const char *format, ...)
{
    struct error fresh = {.code = code};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fresh.statement, sizeof fresh.statement, format, arguments);
    va_end(arguments);
    text_copy(fresh.hint, sizeof fresh.hint, hint ? hint : "");
    text_make_printable(fresh.statement);
    text_make_printable(fresh.hint);
    *error = fresh;
}

void error_prefix(struct error *error, const char *format, ...)
{
    char text[sizeof error->statement];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    text_append(text, sizeof text, ": %s", error->statement);
    text_make_printable(text);
    memcpy(error->statement, text, sizeof text);
}
