/* Teaches an LSTM to continue a sine wave, and then asks it to.
 *
 *     cc train.c $(pkg-config --cflags --libs recurd) -lm -o train
 *     ./train [ADDRESS]
 */
#include <recurd/client.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

enum {
    POINTS = 1024,
    WINDOW = 16,
    SAMPLES = POINTS - WINDOW,
    BATCH = 32,
    STEPS = SAMPLES / BATCH,
    UNITS = 16,
    GATES = 4 * UNITS,
    MAX_EPOCHS = 50,
};
static const float good_loss = 5e-4f;

/* Messages are trees of pointers. These macros make their parts, which last to the end of the
 * block that they are written in. */
#define NEW(Type, name, ...)                                                                       \
    (&(Recurd__V1__##Type){.base = PROTOBUF_C_MESSAGE_INIT(&recurd__v1__##name##__descriptor),     \
                           __VA_ARGS__})
#define LIST(field, Item, ...)                                                                     \
    .n_##field = COUNT_OF(((Item[]){__VA_ARGS__})), .field = ((Item[]){__VA_ARGS__})
#define SHAPE(...) NEW(TensorType, tensor_type, LIST(shape, int64_t, __VA_ARGS__))
#define DECLARE(text, shape) NEW(Declaration, declaration, .name = (text), .type = (shape))
#define NODE(text, kind, ...)                                                                      \
    NEW(Node, node, .name = (text), .operation = (kind), LIST(inputs, char *, __VA_ARGS__))
#define VARIABLE(variable)                                                                         \
    NEW(Node, node, .name = (variable), .operation = "variable",                                   \
        LIST(attributes, Recurd__V1__Attribute *,                                                  \
             NEW(Attribute, attribute, .name = "name",                                             \
                 .value_case = RECURD__V1__ATTRIBUTE__VALUE_TEXT, .text = (variable))))

/* Each weight has a velocity beside it, for SGD with momentum. */
#define DECLARE_WEIGHT(name, ...)                                                                  \
    DECLARE(name, SHAPE(__VA_ARGS__)), DECLARE(name "/velocity", SHAPE(__VA_ARGS__))
#define DESCEND(weight, gradient)                                                                  \
    VARIABLE(weight "/velocity"),                                                                  \
        NEW(Node, node, .name = weight "/update", .operation = "sgd",                              \
            LIST(inputs, char *, weight, gradient, "rate", weight "/velocity"),                    \
            LIST(attributes, Recurd__V1__Attribute *,                                              \
                 NEW(Attribute, attribute, .name = "momentum",                                     \
                     .value_case = RECURD__V1__ATTRIBUTE__VALUE_NUMBER, .number = 0.9)))
#define MODEL                                                                                      \
    VARIABLE("kernel"), VARIABLE("recurrent"), VARIABLE("head"),                                   \
        NODE("lstm", "lstm", "x", "kernel", "recurrent"), NODE("guess", "dense", "lstm:1", "head")

static struct recurd_connection *connection;
static struct recurd_error *error;
static char *workspace;

static void check(bool ok)
{
    if (ok)
        return;
    fprintf(stderr, "%s. %s\n", error->cause, error->remedy);
    exit(EXIT_FAILURE);
}

static void *call(const void *request)
{
    void *response = recurd_call(connection, request, &error);
    check(response);
    return response;
}

static float wave(int time)
{
    return sinf(0.3f * (float)time);
}

static void create_variables(void)
{
    recurd_free(
        call(NEW(CreateVariablesRequest, create_variables_request, .workspace_id = workspace,
                 LIST(variables, Recurd__V1__Declaration *,
                      DECLARE("rate", NEW(TensorType, tensor_type, .n_shape = 0)),
                      DECLARE_WEIGHT("kernel", 1, GATES), DECLARE_WEIGHT("recurrent", UNITS, GATES),
                      DECLARE_WEIGHT("head", UNITS, 1)))));
}

static uint32_t create_graph(Recurd__V1__Graph *graph)
{
    Recurd__V1__CreateGraphResponse *response = call(
        NEW(CreateGraphRequest, create_graph_request, .workspace_id = workspace, .graph = graph));
    uint32_t id = response->graph_id;
    recurd_free(response);
    return id;
}

static uint32_t create_training_graph(void)
{
    return create_graph(
        NEW(Graph, graph,
            LIST(inputs, Recurd__V1__Declaration *, DECLARE("x", SHAPE(BATCH, WINDOW, 1)),
                 DECLARE("y", SHAPE(BATCH, 1))),
            LIST(nodes, Recurd__V1__Node *, MODEL, NODE("errors", "mse", "guess", "y"),
                 NODE("loss", "mean", "errors"),
                 NODE("gradients", "gradient", "loss", "kernel", "recurrent", "head"),
                 VARIABLE("rate"), DESCEND("kernel", "gradients"),
                 DESCEND("recurrent", "gradients:1"), DESCEND("head", "gradients:2")),
            LIST(outputs, char *, "loss")));
}

static void initialize(struct recurd_train *stream)
{
    float values[1 + GATES + UNITS * GATES + UNITS] = {0.1f}; /* the rate, and then the weights */
    for (size_t i = 1; i < COUNT_OF(values); i++)
        values[i] = 0.3f * sinf((float)(i * i));
    check(recurd_train_send(
        stream,
        NEW(Command, command, .data = {sizeof values, (uint8_t *)values},
            .action_case = RECURD__V1__COMMAND__ACTION_WRITE_VARIABLES,
            .write_variables = NEW(VariableNames, variable_names,
                                   LIST(names, char *, "rate", "kernel", "recurrent", "head"))),
        &error));
}

/* The daemon cuts the uploaded series into windows, and shuffles them. */
static void send_epoch(struct recurd_train *stream, uint32_t graph, char *dataset, int epoch)
{
    Recurd__V1__Samples *samples = NEW(
        Samples, samples, .count = SAMPLES, .shuffle_seed = epoch,
        LIST(columns, Recurd__V1__Column *,
             NEW(Column, column, .dataset_id = dataset, .row_elements = 1, .window = WINDOW),
             NEW(Column, column, .dataset_id = dataset, .row_elements = 1, .first_row = WINDOW)));
    Recurd__V1__Batches *batches =
        NEW(Batches, batches, .graph_id = graph, .steps = STEPS, .samples = samples,
            LIST(inputs, Recurd__V1__TensorType *, SHAPE(BATCH, WINDOW, 1), SHAPE(BATCH, 1)));
    check(recurd_train_send(
        stream,
        NEW(Command, command, .action_case = RECURD__V1__COMMAND__ACTION_TRAIN, .train = batches),
        &error));
}

struct losses {
    size_t bytes;
    float steps[STEPS];
};

/* A result may end anywhere, even inside a float. */
static bool collect_losses(const ProtobufCMessage *message, void *context)
{
    const Recurd__V1__TrainResponse *response = (const void *)message;
    struct losses *losses = context;
    if (response->device)
        printf("Training on %s\n", response->device->name);
    for (size_t i = 0; i < response->n_results; i++) {
        ProtobufCBinaryData data = response->results[i]->data;
        if (data.len > sizeof losses->steps - losses->bytes)
            return false;
        if (data.len > 0)
            memcpy((char *)losses->steps + losses->bytes, data.data, data.len);
        losses->bytes += data.len;
    }
    return true;
}

static void train(char *dataset)
{
    uint32_t graph = create_training_graph();
    struct losses losses = {0};
    struct recurd_train *stream =
        recurd_train_open(connection,
                          NEW(TrainRequest, train_request, .workspace_id = workspace,
                              LIST(dataset_ids, char *, dataset)),
                          collect_losses, &losses, &error);
    check(stream);
    initialize(stream);
    float loss = INFINITY;
    for (int epoch = 1; epoch <= MAX_EPOCHS && loss > good_loss; epoch++) {
        losses.bytes = 0;
        send_epoch(stream, graph, dataset, epoch);
        while (losses.bytes < STEPS * sizeof(float))
            check(recurd_train_receive(stream, &error));
        loss = 0;
        for (int step = 0; step < STEPS; step++)
            loss += losses.steps[step] / STEPS;
        printf("Epoch %d: loss %.6f\n", epoch, loss);
    }
    check(recurd_train_finish(stream, &error));
    recurd_train_close(stream);
}

/* A second graph shares the weights, by naming the same variables. */
static void predict(void)
{
    uint32_t graph = create_graph(NEW(
        Graph, graph, LIST(inputs, Recurd__V1__Declaration *, DECLARE("x", SHAPE(1, WINDOW, 1))),
        LIST(nodes, Recurd__V1__Node *, MODEL), LIST(outputs, char *, "guess")));
    float window[WINDOW], guess;
    for (int i = 0; i < WINDOW; i++)
        window[i] = wave(POINTS + i);
    Recurd__V1__PredictResponse *response =
        call(NEW(PredictRequest, predict_request, .workspace_id = workspace, .graph_id = graph,
                 LIST(inputs, Recurd__V1__Tensor *,
                      NEW(Tensor, tensor, .type = SHAPE(1, WINDOW, 1),
                          .data = {sizeof window, (uint8_t *)window}))));
    memcpy(&guess, response->outputs[0]->data.data, sizeof guess);
    recurd_free(response);
    printf("Predicted %.3f; the wave goes to %.3f\n", guess, wave(POINTS + WINDOW));
}

int main(int argc, char **argv)
{
    connection =
        recurd_connect(&(struct recurd_options){.address = argc > 1 ? argv[1] : NULL}, &error);
    check(connection);

    float series[POINTS];
    for (int i = 0; i < POINTS; i++)
        series[i] = wave(i);
    char dataset[RECURD_DATASET_ID_BYTES];
    check(recurd_upload(connection, series, sizeof series, dataset, &error));

    Recurd__V1__CreateWorkspaceResponse *created =
        call(NEW(CreateWorkspaceRequest, create_workspace_request, ));
    workspace = created->workspace->id;
    create_variables();
    train(dataset);
    predict();

    recurd_free(
        call(NEW(DeleteWorkspaceRequest, delete_workspace_request, .workspace_id = workspace)));
    recurd_free(created);
    recurd_close(connection);
    return EXIT_SUCCESS;
}
