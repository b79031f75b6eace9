#ifndef RECURD_SERVER_CONFIG_SHA256_H
#define RECURD_SERVER_CONFIG_SHA256_H

#include "base/error.h"

#include <openssl/sha.h>

/* OpenSSL allocates for it, and leaves the digest unwritten if it cannot. */
static inline bool sha256_of(const void *data, size_t bytes, uint8_t digest[SHA256_DIGEST_LENGTH],
                             struct error *error)
{
    return SHA256(data, bytes, digest) || FAIL_OUT_OF_MEMORY(error);
}

#endif
