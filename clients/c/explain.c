#include "c/explain.h"

#include <grpc/support/alloc.h>
#include <string.h>

static struct recurd_error *from_trailer(const struct call_status *received)
{
    Recurd__V1__ErrorDetail *detail = NULL;
    for (size_t i = 0; !detail && i < received->trailers.count; i++) {
        const grpc_metadata *trailer = &received->trailers.metadata[i];
        if (grpc_slice_str_cmp(trailer->key, "recurd-error-bin") == 0)
            detail = recurd__v1__error_detail__unpack(NULL, GRPC_SLICE_LENGTH(trailer->value),
                                                      GRPC_SLICE_START_PTR(trailer->value));
    }
    if (!detail)
        return NULL;
    struct recurd_error *error =
        failure_copy(&(struct recurd_error){.code = (enum recurd_code)received->status,
                                            .cause = detail->statement,
                                            .remedy = detail->hint,
                                            .needed_bytes = detail->needed_bytes,
                                            .available_bytes = detail->available_bytes,
                                            .step = detail->step,
                                            .largest_batch = detail->largest_batch,
                                            .fits_later = detail->fits_later});
    recurd__v1__error_detail__free_unpacked(detail, NULL);
    return error;
}

/* gRPC gives the reason only as text. */
static const char *remedy_for_absence(const struct recurd_connection *connection,
                                      const char *details)
{
    if (strstr(details, "Permission denied"))
        return "Ask the daemon's admin for access to its socket.";
    if (connection->address.is_last_resort)
        return "You have none of your own either. Start one with \"recurd serve\", or name one "
               "with "
               "RECURD_ADDRESS.";
    if (connection->address.is_unix || strstr(details, "Connection refused"))
        return "Check the address, or start one there with \"recurd serve\".";
    if (strcasestr(details, "verif") || strstr(details, "not in peer certificate"))
        return "Name the daemon's certificate in RECURD_CA, and use a host name that it was made "
               "for.";
    if (connection->uses_tls)
        return "Check the address and any proxy, that the daemon uses TLS, and whether it needs a "
               "certificate in RECURD_CERT and RECURD_KEY.";
    return "Check the address and any proxy. If the daemon uses TLS, name its certificate in "
           "RECURD_CA.";
}

/* gRPC puts each layer's words before those of the one below. */
static const char *innermost(const char *details)
{
    for (const char *colon; (colon = strstr(details, ": ")) && colon[2];)
        details = colon + 2;
    return details;
}

static struct recurd_error *from_status(const struct recurd_connection *connection,
                                        grpc_status_code status, const char *details,
                                        bool *never_sent)
{
    const char *address = connection->address.text;
    *never_sent = status == GRPC_STATUS_UNAVAILABLE &&
                  (strstr(details, "failed to connect") || strstr(details, "errors resolving"));
    if (*never_sent)
        return failure_new(RECURD_UNAVAILABLE, remedy_for_absence(connection, details),
                           "No daemon answers at %s (%s)", address, innermost(details));
    if (status == GRPC_STATUS_UNAVAILABLE)
        return failure_new(RECURD_UNAVAILABLE,
                           "Check that it is running; its log says why it stopped.",
                           "The connection to the daemon at %s failed (%s)", address, details);
    /* Nothing too large is sent, so this is gRPC refusing for a daemon that is full. */
    if (status == GRPC_STATUS_RESOURCE_EXHAUSTED)
        return failure_copy(&(struct recurd_error){.code = RECURD_RESOURCE_EXHAUSTED,
                                                   .cause = "The daemon has no room for a call",
                                                   .remedy = "Try again when other work has ended.",
                                                   .fits_later = true});
    return failure_new((enum recurd_code)status,
                       "Check that it is a recurd daemon, and look in its log.",
                       "The server at %s answered with status %d: %s", address, status, details);
}

struct recurd_error *explain_status(const struct recurd_connection *connection,
                                    const struct call_status *received, bool *never_sent)
{
    struct recurd_error *error = from_trailer(received);
    if (error)
        return error;
    char *details = grpc_slice_to_c_string(received->details);
    error = from_status(connection, received->status, details, never_sent);
    gpr_free(details);
    return error;
}
