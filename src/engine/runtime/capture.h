/* A step's device work as a graph, captured once and then replayed with one launch.
 *
 * A graph holds addresses, so it holds only work on memory that stays with the workspace: the
 * arena, the totals, and one block of inputs that each step's are first copied to. The copies to
 * and from the step buffers' host memory stay outside, and so one graph serves every set of those
 * and every stream. It belongs to its plan, is on the ledger, and is freed when memory is short.
 *
 * Those copies cost the host more than a small step's launch does. So a small step that keeps
 * coming also gets a graph for each set of buffers, with the copies inside. */
#ifndef RECURD_ENGINE_RUNTIME_CAPTURE_H
#define RECURD_ENGINE_RUNTIME_CAPTURE_H

#include "engine/runtime/device_stream.h"
#include "engine/runtime/execution.h"
#include "engine/runtime/step_cost.h"
#include "engine/runtime/step_timer.h"

/* Steps whose copies stayed outside, before one more set of buffers gets a graph with them. */
#define STEPS_WORTH_A_GRAPH 128

/* One that goes with a step's own graph, and is freed with it. */
struct extra_graph {
    void *graph;
    struct charge charge;
    uint32_t steps_before_next_try;
    bool is_impossible;
};

struct capture {
    void *graph;
    struct charge charge;
    size_t nodes;                   /* as counted in a capture; 0 before the first */
    uint64_t arena, inputs, totals; /* the serials of the memory that the last step ran on */
    uint64_t stream;                /* likewise: a graph also holds its stream's scratch memory */
    uint32_t steps_before_next_try;
    bool has_run, is_impossible;
    struct graph_with_copies {
        void *graph; /* NULL if the driver cannot capture it */
        struct charge charge;
        uint64_t buffers; /* the key of its copies */
    } with_copies[MAX_STEPS_IN_FLIGHT];
    uint32_t steps_without_copies, tries_with_copies;
    struct extra_graph gradient_stats, group; /* see gradient_stats.h and step_groups.h */
    uint32_t plain_gradient_stats;            /* how often they have been queued without one */
    struct step_timer timer;
};

/* Before each step, whose inputs are the start of `inputs`. Captures it if that is due, and says
 * whether there is a graph to launch. */
bool capture_prepare(struct capture *capture, const struct step *step, const struct arena *inputs,
                     const struct device_stream *stream);
/* How more than the step alone is queued. */
struct queuing {
    bool (*queue)(void *context, const struct step *step, struct error *error);
    void *context;
};

/* After capture_prepare has said yes. The graph that holds these copies too, or NULL. `key` is not
 * 0, and stands for the copies and their host memory. */
void *capture_with_copies(struct capture *capture, const struct step *step, struct queuing copies,
                          uint64_t key, struct budget *budget);
/* The graph of the step's gradient statistics, once they have been wanted often; or NULL. */
void *capture_gradient_stats(struct capture *capture, const struct step *step,
                             struct budget *budget);
/* Gives the graph, and captures it first if need be, with at most so many nodes. NULL if it cannot
 * be had. */
void *capture_extra(struct extra_graph *extra, const struct step *step, struct queuing queuing,
                    size_t nodes, struct budget *budget);
/* False if it cannot be captured, and for some steps after it has been put off. */
bool extra_graph_is_due(struct extra_graph *extra);
void extra_graph_put_off(struct extra_graph *extra);
void extra_graph_release(struct extra_graph *extra, struct backend *backend, struct budget *budget);
/* Frees the graphs; another is captured when it is due. False if there was none. */
bool capture_release(struct capture *capture, struct backend *backend, struct budget *budget);
/* Likewise, but none is captured for a while. */
bool capture_evict(struct capture *capture, struct backend *backend, struct budget *budget);

#endif
