#include "engine/runtime/capture.h"

#include "base/log.h"

/* After a lack of memory. */
#define STEPS_BETWEEN_TRIES 256
/* A larger step takes the device so long that the host's calls do not matter. */
#define MAX_NODES_WITH_COPIES 256
/* A job wants them at each of its first steps, and a stream only four times a second. */
#define GRADIENT_STATS_WORTH_A_GRAPH 32

static struct charge charge_for(const struct backend *backend, size_t nodes)
{
    struct charge each = backend->graphs.node_charge;
    return (struct charge){each.use, nodes * each.host_bytes, nodes * each.device_bytes};
}

static void release_with_copies(struct graph_with_copies *entry, struct backend *backend,
                                struct budget *budget)
{
    if (!entry->graph)
        return;
    backend->graphs.destroy(backend, entry->graph);
    budget->release(budget, entry->charge);
    *entry = (struct graph_with_copies){0};
}

void extra_graph_release(struct extra_graph *extra, struct backend *backend, struct budget *budget)
{
    if (!extra->graph)
        return;
    backend->graphs.destroy(backend, extra->graph);
    budget->release(budget, extra->charge);
    extra->graph = NULL;
}

bool capture_release(struct capture *capture, struct backend *backend, struct budget *budget)
{
    if (!capture->graph)
        return false;
    for (int i = 0; i < MAX_STEPS_IN_FLIGHT; i++)
        release_with_copies(&capture->with_copies[i], backend, budget);
    extra_graph_release(&capture->gradient_stats, backend, budget);
    extra_graph_release(&capture->group, backend, budget);
    step_timer_release(&capture->timer, backend);
    capture->steps_without_copies = capture->plain_gradient_stats = 0;
    backend->graphs.destroy(backend, capture->graph);
    budget->release(budget, capture->charge);
    capture->graph = NULL;
    return true;
}

bool capture_evict(struct capture *capture, struct backend *backend, struct budget *budget)
{
    if (capture->graph)
        capture->steps_before_next_try = STEPS_BETWEEN_TRIES;
    return capture_release(capture, backend, budget);
}

/* Nothing runs meanwhile. If the device itself is at fault, the plain step meets that again. */
static bool capture_step(struct capture *capture, const struct step *step,
                         const struct queuing *queuing, size_t most_nodes, struct error *error)
{
    struct backend *backend = step->program->backend;
    struct error later;
    if (!backend->graphs.begin_capture(backend, error))
        return false;
    uint64_t fallbacks = backend->counts.fallbacks;
    bool queued =
        queuing ? queuing->queue(queuing->context, step, error) : step_execute(step, error);
    bool ended = backend->graphs.end_capture(backend, most_nodes, &capture->nodes, &capture->graph,
                                             queued ? error : &later);
    if (!queued && capture->graph) {
        backend->graphs.destroy(backend, capture->graph);
        capture->graph = NULL;
    }
    /* What a library does after a refusal is its first run, and may load or allocate. */
    capture->has_run = backend->counts.fallbacks == fallbacks;
    return queued && ended;
}

/* The driver's count is known only afterwards, so an estimate is reserved first. If that was too
 * low, the next step tries again with the count. */
static void try_to_capture(struct capture *capture, const struct step *step,
                           const struct queuing *queuing, struct budget *budget)
{
    struct backend *backend = step->program->backend;
    size_t nodes = capture->nodes ? capture->nodes : estimate_nodes(step->program);
    struct charge reserved = charge_for(backend, nodes);
    struct error error;
    capture->is_impossible = nodes > MAX_GRAPH_NODES;
    if (capture->is_impossible)
        return;
    if (!backend->memory.check_room(&backend->memory, reserved.device_bytes, &error) ||
        !budget->reserve_if_free(budget, reserved)) {
        capture->steps_before_next_try = STEPS_BETWEEN_TRIES;
        return;
    }
    if (!capture_step(capture, step, queuing, nodes, &error)) {
        capture->nodes = 0;
        if (error.code == ERROR_EXHAUSTED)
            capture->steps_before_next_try = STEPS_BETWEEN_TRIES;
        capture->is_impossible = capture->has_run && error.code != ERROR_EXHAUSTED;
        if (capture->is_impossible && !queuing)
            log_line(LOG_WARNING, "A step runs without graph replay: %s.", error.statement);
    }
    backend->counts.captures += capture->graph != NULL;
    size_t captured = capture->graph ? capture->nodes : 0;
    capture->charge = charge_for(backend, captured);
    if (captured < nodes)
        budget->release(budget, charge_for(backend, nodes - captured));
}

/* A step's first run is never captured, since libraries load and allocate in it. Nor is its first
 * on other memory, which may change again at once. */
bool capture_prepare(struct capture *capture, const struct step *step, const struct arena *inputs,
                     const struct device_stream *stream)
{
    struct budget *budget = stream->budget;
    uint64_t totals = step->totals ? step->totals->device.serial : 0;
    if (!capture->has_run || capture->arena != step->arena->serial ||
        capture->inputs != inputs->serial || capture->totals != totals ||
        capture->stream != stream->serial) {
        capture_release(capture, step->program->backend, budget);
        capture->arena = step->arena->serial;
        capture->inputs = inputs->serial;
        capture->totals = totals;
        capture->stream = stream->serial;
        capture->has_run = true;
    } else if (capture->steps_before_next_try > 0) {
        capture->steps_before_next_try--;
    } else if (!capture->graph && !capture->is_impossible) {
        try_to_capture(capture, step, NULL, budget);
    }
    return capture->graph != NULL;
}

/* Entries are replaced in turn, so those of buffers that have been freed do not stay. */
void *capture_with_copies(struct capture *capture, const struct step *step, struct queuing copies,
                          uint64_t key, struct budget *budget)
{
    for (int i = 0; i < MAX_STEPS_IN_FLIGHT; i++)
        if (capture->with_copies[i].buffers == key)
            return capture->with_copies[i].graph;
    if (capture->nodes > MAX_NODES_WITH_COPIES ||
        ++capture->steps_without_copies < STEPS_WORTH_A_GRAPH)
        return NULL;
    capture->steps_without_copies = 0;
    /* At most one more for the inputs, each output and the halt flag. */
    struct capture trial = {.nodes = capture->nodes + step->program->output_count + 2};
    try_to_capture(&trial, step, &copies, budget);
    if (!trial.graph && !trial.is_impossible)
        return NULL;
    struct graph_with_copies *entry =
        &capture->with_copies[capture->tries_with_copies++ % MAX_STEPS_IN_FLIGHT];
    release_with_copies(entry, step->program->backend, budget);
    *entry = (struct graph_with_copies){trial.graph, trial.charge, key};
    return entry->graph;
}

bool extra_graph_is_due(struct extra_graph *extra)
{
    if (extra->steps_before_next_try == 0)
        return !extra->is_impossible;
    extra->steps_before_next_try--;
    return false;
}

void extra_graph_put_off(struct extra_graph *extra)
{
    extra->steps_before_next_try = STEPS_BETWEEN_TRIES;
}

void *capture_extra(struct extra_graph *extra, const struct step *step, struct queuing queuing,
                    size_t nodes, struct budget *budget)
{
    if (extra->graph)
        return extra->graph;
    struct capture trial = {.nodes = nodes};
    try_to_capture(&trial, step, &queuing, budget);
    *extra = (struct extra_graph){trial.graph, trial.charge, trial.steps_before_next_try,
                                  trial.is_impossible || trial.nodes > nodes};
    return extra->graph;
}

static bool queue_gradient_stats(void *context, const struct step *step, struct error *error)
{
    (void)context;
    return step_execute_gradient_stats(step, error);
}

/* A step's inputs lie elsewhere in a group, so the graph must not read them. */
void *capture_gradient_stats(struct capture *capture, const struct step *step,
                             struct budget *budget)
{
    struct extra_graph *extra = &capture->gradient_stats;
    if (extra->graph || !capture->graph || !step->program->first_for_stats ||
        ++capture->plain_gradient_stats < GRADIENT_STATS_WORTH_A_GRAPH)
        return extra->graph;
    size_t nodes = 0;
    for (const struct instruction *at = step->program->first_for_stats; at; at = at->next) {
        nodes += 2; /* a long sum has two stages */
        FOR_EACH_INPUT(input, at)
            extra->is_impossible |= value_owner(input)->placement == PLACEMENT_INPUT;
    }
    return extra_graph_is_due(extra)
               ? capture_extra(extra, step, (struct queuing){.queue = queue_gradient_stats}, nodes,
                               budget)
               : NULL;
}
