/* Uses librecurd as a program would. Usage: cases NAME [ARGUMENT [GRAPH]], with RECURD_ADDRESS set.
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
static uint32_t graph_id;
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

static void run_in_threads(void *(*work)(void *))
{
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        EXPECT(pthread_create(&threads[i], NULL, work, NULL) == 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

static void threads_share_a_connection(void)
{
    run_in_threads(call_often);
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

/* What follows is for a workspace whose graph takes one number and gives one. Without a graph,
 * the argument names a published model of that kind. */

static Recurd__V1__TensorType *one_number(void)
{
    static int64_t length = 1;
    static Recurd__V1__TensorType type = {
        PROTOBUF_C_MESSAGE_INIT(&recurd__v1__tensor_type__descriptor), .n_shape = 1,
        .shape = &length};
    return &type;
}

static float number_in(ProtobufCBinaryData data)
{
    float number;
    EXPECT(data.len >= sizeof number);
    memcpy(&number, data.data + data.len - sizeof number, sizeof number);
    return number;
}

static bool predict(float *number, struct recurd_error **failure)
{
    Recurd__V1__Tensor input = RECURD__V1__TENSOR__INIT, *inputs = &input;
    input.type = one_number();
    input.data = (ProtobufCBinaryData){sizeof *number, (uint8_t *)number};
    Recurd__V1__PredictRequest request = RECURD__V1__PREDICT_REQUEST__INIT;
    Recurd__V1__ModelName model = RECURD__V1__MODEL_NAME__INIT;
    model.name = (char *)argument;
    if (graph_id)
        request.workspace_id = (char *)argument;
    else
        request.model = &model;
    request.graph_id = graph_id;
    request.n_inputs = 1;
    request.inputs = &inputs;
    Recurd__V1__PredictResponse *response = recurd_call(connection, &request.base, failure);
    bool ok = response != NULL;
    if (ok)
        *number = number_in(response->outputs[0]->data);
    recurd_free(response);
    return ok;
}

static bool note_last_number(const ProtobufCMessage *message, void *context)
{
    const Recurd__V1__TrainResponse *response = (const void *)message;
    if (response->n_results > 0)
        *(float *)context = number_in(response->results[response->n_results - 1]->data);
    return true;
}

static bool evaluate(struct recurd_train *train, float number)
{
    Recurd__V1__TensorType *type = one_number();
    Recurd__V1__Batches batches = RECURD__V1__BATCHES__INIT;
    batches.graph_id = graph_id;
    batches.steps = 1;
    batches.n_inputs = 1;
    batches.inputs = &type;
    Recurd__V1__Command command = RECURD__V1__COMMAND__INIT;
    command.action_case = RECURD__V1__COMMAND__ACTION_EVALUATE;
    command.evaluate = &batches;
    command.data = (ProtobufCBinaryData){sizeof number, (uint8_t *)&number};
    return recurd_train_send(train, &command, &error);
}

static void delete_graph(void)
{
    Recurd__V1__DeleteGraphRequest request = RECURD__V1__DELETE_GRAPH_REQUEST__INIT;
    request.workspace_id = (char *)argument;
    request.graph_id = graph_id;
    recurd_free(recurd_call(connection, &request.base, &error));
}

static bool has_link(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    EXPECT(maps);
    bool is_found = false;
    for (char line[512]; !is_found && fgets(line, sizeof line, maps);)
        is_found = strstr(line, "recurd-link") != NULL;
    fclose(maps);
    return is_found;
}

static void obey(const char *verb, float *number)
{
    static struct recurd_train *train;
    static float last;
    if (strcmp(verb, "predict") == 0) {
        predict(number, &error);
    } else if (strcmp(verb, "open") == 0) {
        train = open_stream(note_last_number, &last);
    } else if (strcmp(verb, "send") == 0) {
        evaluate(train, *number);
    } else if (strcmp(verb, "finish") == 0) {
        recurd_train_finish(train, &error);
        recurd_train_close(train);
        *number = last;
    } else if (strcmp(verb, "delete_graph") == 0) {
        delete_graph();
    } else if (strcmp(verb, "timeout") == 0) {
        reconnect((struct recurd_options){.timeout_seconds = *number});
    } else {
        EXPECT(strcmp(verb, "has_link") == 0);
        *number = has_link();
    }
}

/* Each line of input is a verb and a number. It is answered by a number, or by an error. */
static void follow_orders(void)
{
    for (char verb[32], text[32]; scanf("%31s %31s", verb, text) == 2;) {
        float number = strtof(text, NULL);
        obey(verb, &number);
        if (error)
            printf("%d %s. %s\n", error->code, error->cause, error->remedy);
        else
            printf("0 %.9g\n", (double)number);
        fflush(stdout);
        recurd_error_free(error);
        error = NULL;
    }
}

static void *add_often(void *unused)
{
    for (int i = 0; i < 200; i++)
        EXPECT(predict(&(float){1}, NULL));
    return unused;
}

static void threads_share_a_workspace(void)
{
    run_in_threads(add_often);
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
        CASE(follow_orders),
        CASE(threads_share_a_workspace),
    };
    argument = argc > 2 ? argv[2] : NULL;
    graph_id = argc > 3 ? (uint32_t)strtoul(argv[3], NULL, 10) : 0;
    for (size_t i = 0; argc > 1 && i < sizeof cases / sizeof *cases; i++) {
        if (strcmp(argv[1], cases[i].name) == 0) {
            connection = recurd_connect(NULL, &error);
            EXPECT(connection);
            cases[i].run();
            recurd_close(connection);
            return EXIT_SUCCESS;
        }
    }
    fputs("Usage: cases NAME [ARGUMENT [GRAPH]]\n", stderr);
    return EXIT_FAILURE;
}
