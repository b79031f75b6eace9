/* A workspace's named tensors: weights, optimizer slots, recurrent state and hyperparameters.
 * They are kept in Keras's layout; whatever a back end derives from them lasts one step. */
#ifndef RECURD_ENGINE_RUNTIME_VARIABLES_H
#define RECURD_ENGINE_RUNTIME_VARIABLES_H

#include "engine/backend/backend.h"
#include "engine/graph/graph.h"

#define MAX_VARIABLES 4096

struct variable {
    char name[MAX_NAME_BYTES + 1];
    struct shape shape;
    struct span span;
    uint64_t written_at; /* its workspace's version; kept up only while a step is held */
};

/* Variables declared together share an arena. They never move. */
struct variable_group {
    struct variable_group *next;
    struct arena arena;
    size_t bytes, count;
    struct variable variables[];
};

struct variables {
    struct backend *backend;
    struct budget *budget;
    struct variable_group *groups; /* oldest first */
    size_t count;
    struct span halt_flag; /* an int32 that suppresses updates while it is set */
    struct arena flag_arena;
    bool shapes_only; /* they have shapes but no memory: to learn what a model would take */
};

bool variables_open(struct variables *variables, struct backend *backend, struct budget *budget,
                    bool shapes_only, struct error *error);
void variables_close(struct variables *variables);

/* Adds all of them, filled with zeros, or none. */
bool variables_declare(struct variables *variables, const struct input_spec *specs, size_t count,
                       struct error *error);
const struct variable *variables_find(const struct variables *variables, const char *name,
                                      struct error *error);

void variable_note_write(const struct variable *variable, uint64_t version);

/* Adds what they hold on the ledger, or would. */
void variables_count_bytes(const struct variables *variables, struct account *account);

#endif
