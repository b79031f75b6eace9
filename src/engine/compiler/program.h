/* A graph compiled for one set of input shapes and one workspace's variables. */
#ifndef RECURD_ENGINE_COMPILER_PROGRAM_H
#define RECURD_ENGINE_COMPILER_PROGRAM_H

#include "engine/backend/backend.h"
#include "engine/graph/graph.h"
#include "engine/ir/variable_table.h"

struct program_input {
    const char *name;
    struct value *value;
};

/* See gradient_stats.h. */
enum gradient_stat {
    STAT_LOSS,
    STAT_RATE,
    STAT_SQUARED_NORM, /* of all the variables' gradients */
    STAT_COUNT,
};

/* Instructions run in this order: the forward pass, whatever depends on a gradient, the checks for
 * non-finite values, and the updates. So every read sees a variable as the step found it. */
struct program {
    struct pool pool; /* owns the program and all it points to */
    struct backend *backend;
    uint64_t serial; /* no other program of this process has it */
    struct instruction *first;
    struct instruction *after_forward; /* NULL if nothing follows the forward pass */
    struct instruction *
        first_for_stats; /* the rest run only for the gradient statistics; NULL if there are none */
    struct value *gradient_stats[STAT_COUNT]; /* NULL for those that it does not have */
    const char *fallback_reason;              /* of the first instruction that has one */
    char fallback_node[MAX_NAME_BYTES + 1];
    uint32_t input_count, output_count;
    uint32_t splits;       /* see struct compile_options */
    uint32_t microbatches; /* micro-batches in a step; 1 for the whole batch at once */
    char mixes_rows[MAX_NAME_BYTES + 1]; /* with several: the first whole-batch node, or "" */
    struct program_input *inputs;
    struct value **outputs;
    const struct id_rule *id_rules; /* see id_checks.h */
    struct span halt_flag;
    size_t host_bytes; /* that the program itself takes */
    size_t arena_bytes;
    size_t input_block_bytes; /* the inputs, each aligned */
    bool recomputes;          /* the gradient of a loop runs it forward again, from checkpoints */
    bool keeps_memory;        /* some instruction has `kept` memory */
    bool trains;              /* it holds an optimizer's update */
    bool updates;             /* it writes any variable */
    /* Kept by the runtime, which changes them while the rest is constant. */
    struct program_timing {
        _Atomic uint64_t microseconds[3]; /* of recent steps, by extent; 0 before the first */
        _Atomic int deferred;             /* steps that a thread has yet to end */
        uint64_t cost;                    /* see step_cost.c */
    } timing;
};

void program_destroy(struct program *program);

/* Whether a step of it reads or sets the halt flag. */
bool program_can_halt(const struct program *program);

/* Which instructions a step runs, and so which outputs it has. */
enum extent {
    EXTENT_WHOLE,
    EXTENT_FORWARD,
    EXTENT_REMAINDER, /* after EXTENT_FORWARD; it has every output */
};

static inline bool extent_has_output(enum extent extent, const struct value *output)
{
    return extent != EXTENT_FORWARD || !output->after_gradient;
}

/* As a client receives them: without padding. */
size_t program_output_bytes(const struct program *program, enum extent extent);

/* The length of the first input's first axis; 1 if there is none. */
static inline uint64_t program_rows(const struct program *program)
{
    const struct value *first = program->input_count > 0 ? program->inputs[0].value : NULL;
    return first && first->shape.rank > 0 ? (uint64_t)first->shape.dims[0] : 1;
}

#endif
