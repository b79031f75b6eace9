/* Text that cannot be guessed. */
#ifndef RECURD_BASE_RANDOM_H
#define RECURD_BASE_RANDOM_H

#include "base/error.h"

#include <stddef.h>

/* Writes up to 256 hexadecimal digits, and a terminator. */
bool random_digits(char *text, size_t count, struct error *error);

#endif
