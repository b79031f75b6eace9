/* A small model that trains, and ways to look at its variables. */
#ifndef RECURD_TESTS_FIXTURES_H
#define RECURD_TESTS_FIXTURES_H

#include "check.h"
#include "engine/backend/cpu/backend.h"
#include "engine/backend/selftest/test_graph.h"
#include "engine/runtime/snapshots/snapshot.h"
#include "engine/runtime/snapshots/snapshot_file.h"

#define ADAM(weight, gradient)                                                                     \
    VARIABLE(weight), VARIABLE(weight "/m"), VARIABLE(weight "/v"),                                \
        NODE(weight "/adam", "adam", weight, weight "/m", weight "/v", gradient, "rate", "count")
#define SLOTS(weight, ...)                                                                         \
    {weight, SHAPE(__VA_ARGS__)}, {weight "/m", SHAPE(__VA_ARGS__)},                               \
    {                                                                                              \
        weight "/v", SHAPE(__VA_ARGS__)                                                            \
    }

/* A stateful LSTM with dropout. Its outputs are the loss and one gradient. */
#define TRAINING_SPEC                                                                              \
    ((struct test_graph_spec){                                                                     \
        {INPUTS({"x", SHAPE(4, 6, 3)}, {"y", SHAPE(4, 5)}),                                        \
         NODES(VARIABLE("count"), VARIABLE("h"), VARIABLE("c"),                                    \
               {"rate", "constant", NONE, WITH(NUMBER_ATTRIBUTE("value", 0.05))},                  \
               {"thinned", "dropout", NAMES("x", "count"),                                         \
                WITH(NUMBER_ATTRIBUTE("rate", 0.3), NUMBER_ATTRIBUTE("seed", 1))},                 \
               NODE("lstm", "lstm", "thinned", "kernel", "recurrent", "bias", "h", "c"),           \
               NODE("errors", "mse", "lstm:1", "y"), NODE("loss", "mean", "errors"),               \
               NODE("d", "gradient", "loss", "kernel", "recurrent", "bias"), ADAM("kernel", "d"),  \
               ADAM("recurrent", "d:1"), ADAM("bias", "d:2"),                                      \
               NODE("counted", "increment", "count"), NODE("keep h", "assign", "h", "lstm:1"),     \
               NODE("keep c", "assign", "c", "lstm:2")),                                           \
         NAMES("loss", "d")},                                                                      \
        INPUTS(SLOTS("kernel", 3, 20), SLOTS("recurrent", 5, 20), SLOTS("bias", 20),               \
               {"count", COUNTER}, {"h", SHAPE(4, 5)}, {"c", SHAPE(4, 5)})})

#define MAX_STATE_BYTES (8 * KIB)

struct contents {
    uint8_t bytes[MAX_STATE_BYTES];
};

/* Every variable in order, and then zeros. */
static inline struct contents contents_of(struct workspace *workspace)
{
    struct contents contents = {{0}};
    struct error error;
    size_t offset = 0;
    for (struct variable_group *group = workspace->variables.groups; group; group = group->next) {
        for (size_t i = 0; i < group->count; i++) {
            size_t bytes = shape_bytes(group->variables[i].shape);
            assert_true(offset + bytes <= MAX_STATE_BYTES);
            assert_succeeds(workspace_read(workspace, &group->variables[i], 0,
                                           contents.bytes + offset, bytes, &error));
            offset += bytes;
        }
    }
    return contents;
}

static inline bool same_contents(struct workspace *a, struct contents b)
{
    struct contents own = contents_of(a);
    return memcmp(own.bytes, b.bytes, MAX_STATE_BYTES) == 0;
}

/* As the worker does, but in one go. The first and last pieces are small, so that they end within
 * every part. Those in the middle of a large snapshot are not, since a test fails each in turn. */
static inline bool snapshot_write(struct workspace *workspace, const char *path,
                                  struct error *error)
{
    enum {
        SMALL_PIECE = 1000,
        LARGE_PIECE = 100000,
        SMALL_PIECES_AT_FIRST = 40
    };
    static uint8_t piece[LARGE_PIECE];
    struct snapshot_source source;
    struct snapshot_file file;
    snapshot_file_name(&file, path);
    bool ok = snapshot_source_open(&source, workspace, NULL, workspace->applied,
                                   (struct snapshot_note){0}, error);
    for (size_t bytes, count = 0; ok && source.bytes_left > 0; count++) {
        bool is_small = count < SMALL_PIECES_AT_FIRST || source.bytes_left <= LARGE_PIECE;
        size_t capacity = is_small ? SMALL_PIECE : LARGE_PIECE;
        ok = snapshot_source_read(&source, piece, capacity, &bytes, error) &&
             snapshot_file_put(&file, piece, bytes, error);
    }
    ok = ok && snapshot_file_commit(&file, error);
    snapshot_source_close(&source);
    snapshot_file_abandon(&file);
    return ok;
}

/* A group's set-up and tear-down, for tests whose state is a CPU back end. */
static inline int open_cpu(void **state)
{
    struct error error;
    *state = cpu_open((struct cpu_options){.threads = 2}, &error);
    assert_succeeds(*state);
    return 0;
}

static inline int close_backend(void **state)
{
    struct backend *backend = *state;
    backend->close(backend);
    return 0;
}

#endif
