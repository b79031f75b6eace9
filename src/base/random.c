#include "base/random.h"

#include <errno.h>
#include <string.h>
#include <sys/random.h>

bool random_digits(char *text, size_t count, struct error *error)
{
    if (getrandom(text, count, 0) != (ssize_t)count)
        return FAIL(error, ERROR_INTERNAL, NULL, "Cannot draw a random id: %s", strerror(errno));
    for (size_t i = 0; i < count; i++)
        text[i] = "0123456789abcdef"[text[i] & 15];
    text[count] = '\0';
    return true;
}
