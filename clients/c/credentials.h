/* A channel's credentials: none, or TLS from PEM files. */
#ifndef RECURD_C_CREDENTIALS_H
#define RECURD_C_CREDENTIALS_H

#include "c/failure.h"

#include <grpc/grpc.h>

/* Any of the three files may be NULL. The caller releases the result. */
grpc_channel_credentials *credentials_create(const struct recurd_options *options, bool uses_tls,
                                             struct recurd_error **error);

#endif
