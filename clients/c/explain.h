/* From a call's status to a cause and a remedy. */
#ifndef RECURD_C_EXPLAIN_H
#define RECURD_C_EXPLAIN_H

#include "c/connection.h"

struct call_status {
    grpc_status_code status;
    grpc_slice details;
    grpc_metadata_array trailers;
};

/* Sets `never_sent` if the call is known not to have reached a daemon. */
struct recurd_error *explain_status(const struct recurd_connection *connection,
                                    const struct call_status *received, bool *never_sent);

#endif
