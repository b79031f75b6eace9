/* What a user says of why they stop somebody's work. */
#ifndef RECURD_SERVER_RPC_REASONS_H
#define RECURD_SERVER_RPC_REASONS_H

#include "base/error.h"
#include "base/text.h"

#include <string.h>

#define MAX_REASON_BYTES 256

static inline bool reason_check(const char *reason, struct error *error)
{
    return (strlen(reason) <= MAX_REASON_BYTES && text_is_utf8(reason)) ||
           FAIL(error, ERROR_INVALID, "Give at most 256 bytes of UTF-8.",
                "The reason is too long, or is not text");
}

#endif
