#include "c/failure.h"

#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

struct failure {
    struct recurd_error error;
    char cause[1024], remedy[512];
};

static struct recurd_error out_of_memory = {
    .code = RECURD_RESOURCE_EXHAUSTED,
    .cause = "The system refused this program an allocation",
    .remedy = "Free some memory and try again.",
};

struct recurd_error *failure_out_of_memory(void)
{
    return &out_of_memory;
}

struct recurd_error *failure_new(enum recurd_code code, const char *remedy, const char *format, ...)
{
    struct failure *failure = malloc(sizeof *failure);
    if (!failure)
        return &out_of_memory;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(failure->cause, sizeof failure->cause, format, arguments);
    va_end(arguments);
    text_copy(failure->remedy, sizeof failure->remedy, remedy);
    text_make_printable(failure->cause);
    text_make_printable(failure->remedy);
    failure->error =
        (struct recurd_error){.code = code, .cause = failure->cause, .remedy = failure->remedy};
    return &failure->error;
}

struct recurd_error *failure_copy(const struct recurd_error *error)
{
    struct recurd_error *copy = failure_new(error->code, error->remedy, "%s", error->cause);
    if (copy == &out_of_memory)
        return copy;
    struct recurd_error texts = *copy;
    *copy = *error;
    copy->cause = texts.cause;
    copy->remedy = texts.remedy;
    return copy;
}

void failure_give(struct recurd_error **error, struct recurd_error *failure)
{
    if (error && !*error)
        *error = failure;
    else
        recurd_error_free(failure);
}

void recurd_error_free(struct recurd_error *error)
{
    if (error != &out_of_memory)
        free(error);
}
