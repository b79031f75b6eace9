#include "base/diagnosis.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void add(struct diagnosis *diagnosis, const struct finding *finding)
{
    if (!diagnosis || diagnosis->count == MAX_FINDINGS)
        return;
    for (size_t i = 0; i < diagnosis->count; i++)
        if (strcmp(diagnosis->findings[i].text.statement, finding->text.statement) == 0)
            return;
    diagnosis->findings[diagnosis->count++] = *finding;
}

void diagnosis_note(struct diagnosis *diagnosis, const char *topic, const char *format, ...)
{
    struct finding finding = {.topic = topic};
    char text[sizeof finding.text.statement];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    error_set(&finding.text, ERROR_NONE, NULL, "%s", text);
    add(diagnosis, &finding);
}

void diagnosis_problem(struct diagnosis *diagnosis, const char *topic, const struct error *error)
{
    add(diagnosis, &(struct finding){topic, true, *error});
}
