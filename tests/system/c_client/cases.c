/* Uses librecurd as a program would. Usage: cases NAME [ARGUMENT], with RECURD_ADDRESS set.
 * A case that passes exits with 0. */
#include <recurd/client.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* More than the daemon's eight slots hold, and not a whole number of messages. */
#define LARGE_BYTES 6000004
#define THREADS 4

#define EXPECT(condition) expect(condition, #condition, __LINE__)

static struct recurd_error *error;
static struct recurd_connection *connection;
static const char *argument;
static uint8_t large[LARGE_BYTES];

static void expect(bool holds, const char *text, int line)
{
    if (holds)
        return;
    fprintf(stderr, "line %d: %s. %s\n", line, text, error ? error->cause : "");
    exit(EXIT_FAILURE);
}

static bool took_error(enum recurd_code code, const char *phrase)
{
    if (!error || error->code != code || !strstr(error->cause, phrase))
        return false;
    recurd_error_free(error);
    error = NULL;
    return true;
}

static void reconnect(struct recurd_options options)
{
    recurd_close(connection);
    connection = recurd_connect(&options, &error);
    EXPECT(connection);
}

/* Every four bytes are a finite float, and no message repeats another. */
static void fill_large(void)
{
    for (size_t i = 0; i < LARGE_BYTES; i += sizeof(float))
        memcpy(large + i, &(float){(float)i}, sizeof(float));
}

static Recurd__V1__GetStatusResponse *get_status(struct recurd_error **failure)
{
    Recurd__V1__GetStatusRequest request = RECURD__V1__GET_STATUS_REQUEST__INIT;
    return recurd_call(connection, &request.base, failure);
}

/* The argument is a workspace with a variable "large". */
static struct recurd_train *open_stream(recurd_receiver *receiver, void *context)
{
    Recurd__V1__TrainRequest first = RECURD__V1__TRAIN_REQUEST__INIT;
    first.workspace_id = (char *)argument;
    return recurd_train_open(connection, &first, receiver, context, &error);
}

static bool transfer(struct recurd_train *train, char *variable, size_t written_bytes)
{
    Recurd__V1__VariableNames names = RECURD__V1__VARIABLE_NAMES__INIT;
    names.n_names = 1;
    names.names = &variable;
    Recurd__V1__Command command = RECURD__V1__COMMAND__INIT;
    command.action_case = written_bytes ? RECURD__V1__COMMAND__ACTION_WRITE_VARIABLES
                                        : RECURD__V1__COMMAND__ACTION_READ_VARIABLES;
    command.write_variables = &names;
    command.data = (ProtobufCBinaryData){written_bytes, large};
    return recurd_train_send(train, &command, &error);
}

static bool compare_with_large(const ProtobufCMessage *message, void *context)
{
    const Recurd__V1__TrainResponse *response = (const void *)message;
    size_t *bytes = context;
    for (size_t i = 0; i < response->n_results; i++) {
        ProtobufCBinaryData data = response->results[i]->data;
        size_t at = *bytes % LARGE_BYTES;
        EXPECT(data.len <= LARGE_BYTES - at && memcmp(data.data, large + at, data.len) == 0);
        *bytes += data.len;
    }
    return true;
}

/* The second write is sent while the first read is unread, so both directions are full. */
static void large_data_goes_both_ways(void)
{
    size_t bytes = 0;
    fill_large();
    struct recurd_train *train = open_stream(compare_with_large, &bytes);
    EXPECT(train);
    for (int round = 0; round < 2; round++)
        EXPECT(transfer(train, "large", LARGE_BYTES) && transfer(train, "large", 0));
    EXPECT(recurd_train_finish(train, &error) && bytes == (size_t)2 * LARGE_BYTES);
    EXPECT(!transfer(train, "large", 0) && took_error(RECURD_FAILED_PRECONDITION, "finished"));
    recurd_train_close(train);
}

static bool refuse_results(const ProtobufCMessage *message, void *context)
{
    (void)context;
    return ((const Recurd__V1__TrainResponse *)message)->n_results == 0;
}

static void a_stream_keeps_its_failure(void)
{
    struct recurd_train *train = open_stream(NULL, NULL);
    EXPECT(train && !transfer(train, "absent", LARGE_BYTES) && *error->remedy);
    EXPECT(took_error(RECURD_INVALID_ARGUMENT, "absent"));
    EXPECT(!recurd_train_finish(train, &error) && took_error(RECURD_INVALID_ARGUMENT, "absent"));
    recurd_train_close(train);

    train = open_stream(refuse_results, NULL);
    EXPECT(train && transfer(train, "large", 0) && !recurd_train_finish(train, &error));
    EXPECT(took_error(RECURD_CANCELLED, "receiver"));
    recurd_train_close(train);

    recurd_train_close(open_stream(NULL, NULL));
    argument = "00000000000000000000000000000000";
    EXPECT(!open_stream(NULL, NULL) && took_error(RECURD_NOT_FOUND, argument));
}

static void upload(void)
{
    char id[RECURD_DATASET_ID_BYTES];
    fill_large();
    EXPECT(recurd_upload(connection, large, LARGE_BYTES, id, &error));
    puts(id);
    EXPECT(!recurd_upload(connection, large, 0, id, &error));
    EXPECT(took_error(RECURD_INVALID_ARGUMENT, ""));
}

static void mistakes_are_refused(void)
{
    Recurd__V1__Graph graph = RECURD__V1__GRAPH__INIT;
    EXPECT(!recurd_call(connection, &graph.base, NULL));
    EXPECT(!recurd_call(connection, &graph.base, &error));
    EXPECT(!recurd_call(connection, &(ProtobufCMessage){0}, &error));
    EXPECT(took_error(RECURD_INVALID_ARGUMENT, "No method takes a recurd.v1.Graph"));

    Recurd__V1__SubmitJobRequest submit = RECURD__V1__SUBMIT_JOB_REQUEST__INIT;
    submit.description = (ProtobufCBinaryData){LARGE_BYTES, large};
    EXPECT(!recurd_call(connection, &submit.base, &error) && !error->fits_later);
    EXPECT(took_error(RECURD_RESOURCE_EXHAUSTED, "beyond the limit of 524288"));

    EXPECT(!recurd_connect(&(struct recurd_options){.timeout_seconds = -1}, &error));
    EXPECT(took_error(RECURD_INVALID_ARGUMENT, "negative"));
}

static void options_of_other_releases(void)
{
    const ProtobufCServiceDescriptor *service = &recurd__v1__recurd_service__descriptor;
    struct {
        struct recurd_options known;
        long later;
    } options = {{.address = "unix:/given", .token = "not a token"}, 0};
    struct recurd_connection *older =
        recurd_connect_as(service, &options.known, offsetof(struct recurd_options, token), &error);
    EXPECT(older && strcmp(recurd_address(older), "unix:/given") == 0);
    recurd_close(older);

    options.known.token = NULL;
    recurd_close(recurd_connect_as(service, &options.known, sizeof options, &error));
    EXPECT(!error);
    options.later = 1;
    EXPECT(!recurd_connect_as(service, &options.known, sizeof options, &error));
    EXPECT(took_error(RECURD_UNIMPLEMENTED, "option"));
}

static void *call_often(void *unused)
{
    for (int i = 0; i < 25; i++) {
        Recurd__V1__GetStatusResponse *status = get_status(NULL);
        EXPECT(status && strcmp(status->version, recurd_version()) == 0);
        recurd_free(status);
    }
    return unused;
}

static void threads_share_a_connection(void)
{
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        EXPECT(pthread_create(&threads[i], NULL, call_often, NULL) == 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

static bool give_up_on_a_reason(const char *reason, void *context)
{
    (void)context;
    return reason == NULL;
}

/* For a server that always says `fits_later`. */
static void giving_up_gives_the_refusal(void)
{
    reconnect((struct recurd_options){.keep_waiting = give_up_on_a_reason});
    EXPECT(!get_status(&error));
    EXPECT(error->fits_later && error->needed_bytes == 7 && error->available_bytes == 5);
    EXPECT(error->step == 3 && error->largest_batch == 2 && strcmp(error->remedy, "Wait.") == 0);
    EXPECT(took_error(RECURD_RESOURCE_EXHAUSTED, "No?room"));
}

static bool say_so_once(const char *reason, void *context)
{
    bool *has_said = context;
    if (!reason && !*has_said)
        *has_said = puts("waiting") >= 0 && fflush(stdout) == 0;
    return true;
}

static void wait_for_a_daemon(void)
{
    static bool has_said;
    EXPECT(!get_status(&error) && took_error(RECURD_UNAVAILABLE, "No daemon answers"));
    reconnect((struct recurd_options){
        .connect_seconds = 30, .keep_waiting = say_so_once, .context = &has_said});
    EXPECT(recurd_check_health(connection, &error));
}

int main(int argc, char **argv)
{
#define CASE(name)                                                                                 \
    {                                                                                              \
        #name, name                                                                                \
    }
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {
        CASE(large_data_goes_both_ways),
        CASE(a_stream_keeps_its_failure),
        CASE(upload),
        CASE(mistakes_are_refused),
        CASE(options_of_other_releases),
        CASE(threads_share_a_connection),
        CASE(giving_up_gives_the_refusal),
        CASE(wait_for_a_daemon),
    };
    argument = argc > 2 ? argv[2] : NULL;
    for (size_t i = 0; argc > 1 && i < sizeof cases / sizeof *cases; i++) {
        if (strcmp(argv[1], cases[i].name) == 0) {
            connection = recurd_connect(NULL, &error);
            EXPECT(connection);
            cases[i].run();
            recurd_close(connection);
            return EXIT_SUCCESS;
        }
    }
    fputs("Usage: cases NAME [ARGUMENT]\n", stderr);
    return EXIT_FAILURE;
}
