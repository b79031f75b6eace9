/* The variables that a graph may name, as lowering sees them. runtime/variables.h creates them. */
#ifndef RECURD_ENGINE_IR_VARIABLE_TABLE_H
#define RECURD_ENGINE_IR_VARIABLE_TABLE_H

#include "engine/ir/node.h"
#include "memory/arena.h"

struct backend;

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
    struct device_stream *stream;  /* that work on them is queued on */
    struct variable_group *groups; /* oldest first */
    size_t count;
    struct span halt_flag; /* an int32 that suppresses updates while it is set */
    struct arena flag_arena;
    bool shapes_only; /* they have shapes but no memory: to learn what a model would take */
};

/* NULL if there is none of that name. */
const struct variable *variables_lookup(const struct variables *variables, const char *name);
/* The same, but that is an error. */
const struct variable *variables_find(const struct variables *variables, const char *name,
                                      struct error *error);

#endif
