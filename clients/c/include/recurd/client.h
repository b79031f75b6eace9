/* The C client of recurd. The protocol's generated messages are its data types.
 *
 * Every function blocks. A connection may be shared by threads, a `recurd_train` by one at a time,
 * and neither survives fork().
 *
 * Messages gain fields from release to release, and their structures change with them. So a program
 * carries its own messages, from librecurd-messages.a, and the library reads and makes them through
 * that program's descriptors. A program therefore runs with any later librecurd.so.1.
 */
#ifndef RECURD_CLIENT_H
#define RECURD_CLIENT_H

#include <recurd/v1/service.pb-c.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The library's release, such as "1.2.3". */
const char *recurd_version(void);

/* Errors */

/* gRPC's status codes. */
enum recurd_code {
    RECURD_CANCELLED = 1,
    RECURD_UNKNOWN = 2,
    RECURD_INVALID_ARGUMENT = 3,
    RECURD_DEADLINE_EXCEEDED = 4,
    RECURD_NOT_FOUND = 5,
    RECURD_ALREADY_EXISTS = 6,
    RECURD_PERMISSION_DENIED = 7,
    RECURD_RESOURCE_EXHAUSTED = 8,
    RECURD_FAILED_PRECONDITION = 9,
    RECURD_ABORTED = 10,
    RECURD_OUT_OF_RANGE = 11,
    RECURD_UNIMPLEMENTED = 12,
    RECURD_INTERNAL = 13,
    RECURD_UNAVAILABLE = 14,
    RECURD_DATA_LOSS = 15,
    RECURD_UNAUTHENTICATED = 16,
};

/* Only the library makes these, so later releases can add members at the end.
 *
 * A function that fails returns false or NULL, and stores an error in its last argument. That may
 * be NULL. Otherwise it must point to NULL, or to an earlier error, which is then kept instead. */
struct recurd_error {
    enum recurd_code code;
    const char *cause;  /* UTF-8 with no control character and no last full stop */
    const char *remedy; /* whole sentences, or "" */
    /* As in ErrorDetail. */
    uint64_t needed_bytes, available_bytes, step;
    uint32_t largest_batch;
    bool fits_later;
};

/* Takes NULL too, as do all the functions that free or close. */
void recurd_error_free(struct recurd_error *error);

/* Connections */

/* Start from zeros, which are the defaults. An empty text counts as NULL. Texts are copied. */
struct recurd_options {
    /* "unix:PATH", "HOST:PORT" or "tls://HOST:PORT". By default RECURD_ADDRESS, or else this user's
     * own daemon if one is running, or else the socket RECURD_MACHINE_SOCKET, which is by default
     * /run/recurd/recurd.sock. */
    const char *address;
    /* A unix socket needs none. By default RECURD_TOKEN, unless RECURD_ADDRESS names another daemon
     * or no address was named at all. Beyond loopback and without TLS, a call fails rather than
     * send it, unless the address is written "insecure://HOST:PORT". */
    const char *token;
    /* PEM files: the certificate to trust in place of the system's roots, and this client's own
     * certificate and key. By default RECURD_CA, RECURD_CERT and RECURD_KEY. Any of them turns TLS
     * on for HOST:PORT. A unix socket has no TLS: it refuses these, and ignores those variables. */
    const char *ca_file, *cert_file, *key_file;
    /* How long a call keeps trying when no daemon is there. */
    double connect_seconds;
    /* The most that recurd_call and recurd_check_health take, with all waiting; 0 for no limit. */
    double timeout_seconds;
    /* Called about ten times a second during any call, on that call's thread. `reason` is NULL
     * unless the daemon has said why the call must wait. Returning false ends the call. */
    bool (*keep_waiting)(const char *reason, void *context);
    void *context;
};

struct recurd_connection;

/* What recurd_connect calls, to tell the library which release the program was compiled with. */
struct recurd_connection *recurd_connect_as(const ProtobufCServiceDescriptor *service,
                                            const struct recurd_options *options,
                                            size_t options_bytes, struct recurd_error **error);

/* Checks the options, which may be NULL. Calls make the connection, and remake it if it is lost. */
static inline struct recurd_connection *recurd_connect(const struct recurd_options *options,
                                                       struct recurd_error **error)
{
    return recurd_connect_as(&recurd__v1__recurd_service__descriptor, options, sizeof *options,
                             error);
}

/* The address that was chosen. It lasts as long as the connection. */
const char *recurd_address(const struct recurd_connection *connection);
/* No call may be under way, and every `recurd_train` must have been closed. */
void recurd_close(struct recurd_connection *connection);

/* Calls
 *
 * A call that the daemon refuses with `fits_later` is made again until it is taken. One that loses
 * its connection is not, since the daemon may have acted on it: it fails with RECURD_UNAVAILABLE.
 */

/* Calls the unary method that takes this type of request. Free the response with recurd_free. */
void *recurd_call(struct recurd_connection *connection, const ProtobufCMessage *request,
                  struct recurd_error **error);
void recurd_free(void *response);

/* True if the daemon is serving. It sends no token. */
bool recurd_check_health(struct recurd_connection *connection, struct recurd_error **error);

/* Is lent each of a stream's responses. Returning false ends the call with RECURD_CANCELLED. */
typedef bool recurd_receiver(const ProtobufCMessage *response, void *context);

/* Calls a method that answers one request with a stream, such as WatchJob, and reads to its end. */
bool recurd_watch(struct recurd_connection *connection, const ProtobufCMessage *request,
                  recurd_receiver *receiver, void *context, struct recurd_error **error);

#define RECURD_DATASET_ID_BYTES 65

/* Stores a data set and gives its id. Only what the daemon lacks is sent, so calling it again after
 * a failure goes on from there. */
bool recurd_upload(struct recurd_connection *connection, const void *data, size_t bytes,
                   char id[RECURD_DATASET_ID_BYTES], struct recurd_error **error);

/* The Train stream
 *
 * Its TrainResponses go to the receiver, from inside these functions, which the receiver must not
 * call. After a failure the stream can only be closed.
 */

struct recurd_train;

/* `first` names the workspace and any data sets, and has no commands. Returns once the first
 * response has been received. `receiver` may be NULL. */
struct recurd_train *recurd_train_open(struct recurd_connection *connection,
                                       const Recurd__V1__TrainRequest *first,
                                       recurd_receiver *receiver, void *context,
                                       struct recurd_error **error);
/* Sends a command, with data of any size, receiving whenever it is out of credit. Each call is at
 * least one message, so put many small steps in one command. */
bool recurd_train_send(struct recurd_train *train, const Recurd__V1__Command *command,
                       struct recurd_error **error);
/* Waits for one more response, for a program whose next command depends on a result. */
bool recurd_train_receive(struct recurd_train *train, struct recurd_error **error);
/* Receives to the end. True if every command was applied. */
bool recurd_train_finish(struct recurd_train *train, struct recurd_error **error);
/* Abandons whatever has not been applied, and frees the stream. */
void recurd_train_close(struct recurd_train *train);

#ifdef __cplusplus
}
#endif

#endif
