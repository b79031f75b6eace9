#include "base/log.h"

#include "base/io.h"
#include "base/text.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MAX_TEXT_BYTES 1024

static struct log_style style;

/* Written at once, and short enough for a pipe to keep it apart from a worker's lines. */
struct line {
    char text[PIPE_BUF];
};

struct escaped {
    char text[2 * MAX_TEXT_BYTES];
};

void log_set_style(struct log_style chosen)
{
    style = chosen;
}

/* Printable, and with a backslash before each of `special`. */
static struct escaped escape(const char *text, const char *special)
{
    char printable[MAX_TEXT_BYTES];
    text_copy(printable, sizeof printable, text);
    text_make_printable(printable);
    struct escaped escaped;
    char *to = escaped.text;
    for (const char *from = printable; *from; from++) {
        if (strchr(special, *from))
            *to++ = '\\';
        *to++ = *from;
    }
    *to = '\0';
    return escaped;
}

static void begin(struct line *line, enum log_level level, const char *message)
{
    static const char *const names[] = {"info", "warning", "error"};
    char stamp[32];
    time_t now = time(NULL);
    struct tm parts;
    strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&now, &parts));
    snprintf(line->text, sizeof line->text,
             style.is_json ? "{\"time\":\"%s\",\"level\":\"%s\",\"message\":\"%s\"" : "%s %s: %s",
             stamp, names[level], escape(message, style.is_json ? "\"\\" : "").text);
}

/* A field that does not fit is left out whole, so that the line can still be parsed. */
static void add_field(struct line *line, const char *name, const char *value)
{
    size_t before = strlen(line->text);
    if (!text_append(line->text, sizeof line->text - sizeof "}\n",
                     style.is_json ? ",\"%s\":\"%s\"" : " %s=\"%s\"", name,
                     escape(value, "\"\\").text))
        line->text[before] = '\0';
}

void log_event(enum log_level level, const char *message, ...)
{
    if (level < style.least_level)
        return;
    struct line line;
    begin(&line, level, message);
    va_list fields;
    va_start(fields, message);
    for (const char *name; (name = va_arg(fields, const char *));) {
        const char *value = va_arg(fields, const char *);
        if (value)
            add_field(&line, name, value);
    }
    va_end(fields);
    text_append(line.text, sizeof line.text, "%s\n", style.is_json ? "}" : "");
    write_all(STDERR_FILENO, line.text, strlen(line.text));
}

void log_line(enum log_level level, const char *format, ...)
{
    char text[MAX_TEXT_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    log_event(level, text, NULL);
}

void log_error(enum log_level level, const struct error *error)
{
    log_line(level, "%s. %s", error->statement, error->hint);
}
