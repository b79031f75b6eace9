#include "engine/runtime/plans.h"

#include "engine/runtime/microbatch_search.h"

static struct charge plan_charge(const struct program *program)
{
    return (struct charge){USE_GRAPHS, program->host_bytes, 0};
}

static void destroy_plan(struct workspace *workspace, struct plan *plan)
{
    if (!plan->program)
        return;
    struct charge charge = plan_charge(plan->program);
    if (plan->program->timing.deferred > 0)
        device_stream_settle(&workspace->stream);
    for (size_t i = 0; i < COUNT_OF(plan->captures); i++)
        capture_release(&plan->captures[i], workspace->backend, workspace->budget);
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

bool workspace_drop_captures(struct workspace *workspace)
{
    bool any = false;
    for (struct plan *plan = workspace->plans; plan < workspace->plans + MAX_PLANS; plan++)
        for (size_t i = 0; i < COUNT_OF(plan->captures); i++)
            any |= capture_evict(&plan->captures[i], workspace->backend, workspace->budget);
    return any;
}

/* One that fitted may no longer, once the workspace has more variables. */
static bool plan_serves(const struct workspace *workspace, const struct plan *plan,
                        struct step_request request)
{
    bool same = plan->program && plan->graph_id == request.graph_id;
    for (uint32_t i = 0; same && i < plan->program->input_count; i++)
        same = shape_equal(plan->program->inputs[i].value->shape, request.shapes[i]);
    return same && (plan->nothing_fits ||
                    (plan->program->splits >= workspace_microbatches_used(workspace, request) &&
                     workspace_fits(workspace, plan->program, request)));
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

static struct plan *use_plan(struct workspace *workspace, struct plan *plan)
{
    plan->users++;
    plan->last_used = ++workspace->plans_taken;
    return plan;
}

struct plan *workspace_adopt_plan(struct workspace *workspace, uint32_t graph_id,
                                  struct program *program, struct error *error)
{
    if (!workspace->budget->reserve(workspace->budget, plan_charge(program), error)) {
        program_destroy(program);
        return NULL;
    }
    struct plan *plan = plan_to_replace(workspace);
    destroy_plan(workspace, plan);
    *plan = (struct plan){program, .graph_id = graph_id};
    return use_plan(workspace, plan);
}

static struct plan *add_plan(struct workspace *workspace, struct step_request request,
                             struct error *error)
{
    struct program *program = workspace_compile(workspace, request, error);
    struct plan *plan =
        program ? workspace_adopt_plan(workspace, request.graph_id, program, error) : NULL;
    if (!plan)
        return NULL;
    if (program->splits > 0)
        workspace_note_microbatches(workspace, request, program->splits);
    plan->nothing_fits = !workspace_fits(workspace, program, request);
    return plan;
}

struct plan *workspace_take_plan_for(struct workspace *workspace, struct step_request request,
                                     struct error *error)
{
    if (!workspace_graph_for(workspace, request, error))
        return NULL;
    for (struct plan *plan = workspace->plans; plan < workspace->plans + MAX_PLANS; plan++)
        if (plan_serves(workspace, plan, request))
            return use_plan(workspace, plan);
    return add_plan(workspace, request, error);
}

struct plan *workspace_take_plan(struct workspace *workspace, uint32_t graph_id,
                                 const struct shape *shapes, size_t count, struct error *error)
{
    return workspace_take_plan_for(
        workspace, (struct step_request){graph_id, shapes, .shape_count = count}, error);
}

void workspace_return_plan(struct workspace *workspace, struct plan *plan)
{
    if (plan && --plan->users == 0 && plan->graph_id == 0)
        destroy_plan(workspace, plan);
}
