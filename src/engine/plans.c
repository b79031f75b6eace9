/* A workspace's compiled programs: what each takes, and the most recent of them. */
#include "engine/workspace.h"

static void add_charge(struct account *account, struct charge charge, uint64_t times)
{
    account->host_bytes[charge.use] += times * charge.host_bytes;
    account->device_bytes[charge.use] += times * charge.device_bytes;
}

struct account workspace_footprint(const struct workspace *workspace, const struct program *program,
                                   bool sums)
{
    const struct backend *backend = workspace->backend;
    struct account account = {.host_bytes[USE_GRAPHS] = sizeof *workspace + program->host_bytes};
    variables_count_bytes(&workspace->variables, &account);
    for (int i = 0; i < MAX_GRAPHS; i++)
        if (workspace->graphs[i].graph)
            account.host_bytes[USE_GRAPHS] +=
                workspace->graphs[i].graph->pool.held_bytes + workspace->graphs[i].source_bytes;
    add_charge(&account, frame_charge(program), (uint64_t)backend->steps_in_flight);
    add_charge(&account, totals_charge(program), sums);
    size_t on_host = growth_takes_host_memory(&backend->memory) ? program->arena_bytes : 0;
    add_charge(&account, (struct charge){USE_ACTIVATIONS, on_host, program->arena_bytes}, 1);
    return account;
}

bool workspace_fits(const struct workspace *workspace, const struct program *program, bool sums)
{
    struct account need = workspace_footprint(workspace, program, sums);
    return account_host_bytes(&need) <= workspace->ceiling.host_bytes &&
           account_device_bytes(&need) <= workspace->ceiling.device_bytes;
}

static const struct graph *graph_for(struct workspace *workspace, struct step_request request,
                                     struct error *error)
{
    struct stored_graph *stored = workspace_find_graph(workspace, request.graph_id, error);
    if (stored && request.shape_count != stored->graph->input_count) {
        error_set(error, ERROR_INVALID, "Give one tensor for each, in the order declared.",
                  "The graph has %u inputs, but was given %zu", stored->graph->input_count,
                  request.shape_count);
        return NULL;
    }
    return stored ? stored->graph : NULL;
}

struct program *workspace_compile(struct workspace *workspace, struct step_request request,
                                  struct error *error)
{
    const struct graph *graph = graph_for(workspace, request, error);
    return graph ? program_compile(graph, request.shapes, &workspace->variables, error) : NULL;
}

static struct charge plan_charge(const struct program *program)
{
    return (struct charge){USE_GRAPHS, program->host_bytes, 0};
}

static void destroy_plan(struct workspace *workspace, struct plan *plan)
{
    if (!plan->program)
        return;
    struct charge charge = plan_charge(plan->program);
    program_destroy(plan->program);
    workspace->budget->release(workspace->budget, charge);
    *plan = (struct plan){0};
}

void workspace_drop_plans(struct workspace *workspace, uint32_t graph_id)
{
    for (struct plan *plan = workspace->plans; plan < workspace->plans + MAX_PLANS; plan++)
        if (plan->users == 0 && (graph_id == 0 || plan->graph_id == graph_id))
            destroy_plan(workspace, plan);
}

static bool plan_serves(const struct plan *plan, uint32_t graph_id, const struct shape *shapes)
{
    bool same = plan->program && plan->graph_id == graph_id;
    for (uint32_t i = 0; same && i < plan->program->input_count; i++)
        same = shape_equal(plan->program->inputs[i].value->shape, shapes[i]);
    return same;
}

/* The least recently used. Holds and one stream cannot keep them all in use. */
static struct plan *plan_to_replace(struct workspace *workspace)
{
    _Static_assert(MAX_PLANS > MAX_HOLDS + 2, "a plan must be free to evict");
    struct plan *oldest = workspace->plans;
    for (struct plan *plan = workspace->plans; plan < workspace->plans + MAX_PLANS; plan++)
        if (plan->users == 0 && (oldest->users > 0 || plan->last_used < oldest->last_used))
            oldest = plan;
    return oldest;
}

/* Owns the program even if it fails. */
static struct plan *add_plan(struct workspace *workspace, uint32_t graph_id,
                             struct program *program, struct error *error)
{
    if (!program || !workspace->budget->reserve(workspace->budget, plan_charge(program), error)) {
        program_destroy(program);
        return NULL;
    }
    struct plan *plan = plan_to_replace(workspace);
    destroy_plan(workspace, plan);
    *plan = (struct plan){.program = program, .graph_id = graph_id};
    return plan;
}

static struct plan *use_plan(struct workspace *workspace, struct plan *plan)
{
    if (plan) {
        plan->users++;
        plan->last_used = ++workspace->plans_taken;
    }
    return plan;
}

struct plan *workspace_take_plan(struct workspace *workspace, uint32_t graph_id,
                                 const struct shape *shapes, size_t count, struct error *error)
{
    struct step_request request = {graph_id, shapes, count, false};
    if (!graph_for(workspace, request, error))
        return NULL;
    for (struct plan *plan = workspace->plans; plan < workspace->plans + MAX_PLANS; plan++)
        if (plan_serves(plan, graph_id, shapes))
            return use_plan(workspace, plan);
    return use_plan(workspace, add_plan(workspace, graph_id,
                                        workspace_compile(workspace, request, error), error));
}

void workspace_return_plan(struct workspace *workspace, struct plan *plan)
{
    if (plan && --plan->users == 0 && plan->graph_id == 0)
        destroy_plan(workspace, plan);
}
