/* A channel's TLS credentials, from PEM files. */
#ifndef RECURD_C_CREDENTIALS_H
#define RECURD_C_CREDENTIALS_H

#include "c/failure.h"

#include <grpc/grpc.h>

/* Any of the three files may be NULL. The caller releases the result. */
grpc_channel_credentials *tls_client_credentials(const struct recurd_options *options,
                                                 struct recurd_error **error);

#endif
