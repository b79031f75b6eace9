#include "base/diagnosis.h"

#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void add(struct diagnosis *diagnosis, const char *topic, struct finding finding)
{
    if (!diagnosis || diagnosis->count == MAX_FINDINGS)
        return;
    for (size_t i = 0; i < diagnosis->count; i++)
        if (strcmp(diagnosis->findings[i].text.statement, finding.text.statement) == 0)
            return;
    text_copy(finding.topic, sizeof finding.topic, topic);
    diagnosis->findings[diagnosis->count++] = finding;
}

__attribute__((format(printf, 2, 0))) static struct finding
statement(bool is_absence, const char *format, va_list arguments)
{
    struct finding finding = {.is_absence = is_absence};
    char text[sizeof finding.text.statement];
    vsnprintf(text, sizeof text, format, arguments);
    error_set(&finding.text, ERROR_NONE, NULL, "%s", text);
    return finding;
}

void diagnosis_note(struct diagnosis *diagnosis, const char *topic, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    add(diagnosis, topic, statement(false, format, arguments));
    va_end(arguments);
}

void diagnosis_absence(struct diagnosis *diagnosis, const char *topic, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    add(diagnosis, topic, statement(true, format, arguments));
    va_end(arguments);
}

void diagnosis_problem(struct diagnosis *diagnosis, const char *topic, const struct error *error)
{
    add(diagnosis, topic, (struct finding){.is_problem = true, .text = *error});
}
