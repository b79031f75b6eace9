/* What happens when memory is short: idle workspaces make room, and work that can never fit learns
 * what would. */
#include "base/log.h"
#include "worker/worker.h"

#include <string.h>

static bool is_idle(const struct resident *resident)
{
    for (int i = 0; i < MAX_HOLDS; i++)
        if (resident->workspace->holds[i].plan)
            return false;
    return !resident->stream;
}

static bool is_other(const struct remote_budget *asking, const struct resident *resident)
{
    return strcmp(resident->budget.id.text, asking->id.text) != 0;
}

static bool park_least_recent(const struct remote_budget *asking)
{
    struct resident *oldest = NULL;
    for (struct resident *at = asking->worker->residents; at; at = at->next)
        if (is_other(asking, at) && is_idle(at) && (!oldest || at->used_at < oldest->used_at))
            oldest = at;
    struct error error;
    if (!oldest)
        return false;
    if (resident_park(asking->worker, oldest, &error))
        return true;
    log_error(LOG_ERROR, &error);
    return false;
}

static bool others_are_running(const struct remote_budget *asking)
{
    for (const struct resident *at = asking->worker->residents; at; at = at->next)
        if (is_other(asking, at) && at->stream)
            return true;
    return false;
}

/* Waiting is offered only while a stream is running, whose end will free something. So work never
 * waits for work that is itself waiting. */
static bool park_or_wait(const struct remote_budget *remote, bool may_park, struct error *error)
{
    if (may_park && park_least_recent(remote))
        return true;
    error->fits_later = others_are_running(remote);
    if (error->fits_later)
        text_copy(error->hint, sizeof error->hint, "It may fit when other work has ended.");
    return false;
}

/* Nothing is parked in vain: on a card that another program has filled it could not come back. */
static bool make_room(struct budget *budget, struct error *error)
{
    const struct remote_budget *remote = (struct remote_budget *)budget;
    uint64_t within_reach = error->available_bytes;
    for (const struct resident *at = remote->worker->residents; at; at = at->next)
        if (is_other(remote, at) && is_idle(at))
            within_reach += at->budget.device_bytes;
    return park_or_wait(remote, error->needed_bytes <= within_reach, error);
}

static bool reserve(struct budget *budget, struct charge charge, struct error *error)
{
    struct remote_budget *remote = (struct remote_budget *)budget;
    struct error answer;
    while (!ask_ledger(PACKET_RESERVE, remote->id, charge, &answer)) {
        if (!answer.fits_later || !park_or_wait(remote, true, &answer)) {
            *error = answer;
            return false;
        }
    }
    remote->device_bytes += charge.device_bytes;
    return true;
}

static void release(struct budget *budget, struct charge charge)
{
    struct remote_budget *remote = (struct remote_budget *)budget;
    struct error answer;
    ask_ledger(PACKET_RELEASE, remote->id, charge, &answer);
    remote->device_bytes -= charge.device_bytes;
}

struct remote_budget remote_budget(struct worker *worker, struct workspace_id id)
{
    return (struct remote_budget){{reserve, release, make_room}, worker, id, 0};
}

static bool batch_fits(struct resident *resident, const struct plan *plan, int32_t batch,
                       int frame_count)
{
    struct shape shapes[MAX_GRAPH_INPUTS];
    const struct program *asked = plan->program;
    for (uint32_t i = 0; i < asked->input_count; i++) {
        shapes[i] = asked->inputs[i].value->shape;
        shapes[i].dims[0] = batch;
    }
    struct error error;
    struct program *program =
        workspace_compile(resident->workspace, plan->graph_id, shapes, &error);
    if (!program)
        return false;
    struct charge need = frame_charge(program);
    need.host_bytes =
        need.host_bytes * frame_count + program->host_bytes +
        (growth_takes_host_memory(&program->backend->memory) ? program->arena_bytes : 0);
    need.device_bytes = need.device_bytes * frame_count + program->arena_bytes;
    program_destroy(program);
    return ask_ledger(PACKET_PROBE, resident->budget.id, need, &error);
}

/* By bisection, so where a library's scratch does not rise with the batch a larger one may fit too.
 * The one named always does. */
static void suggest_batch(struct resident *resident, const struct plan *plan, int frame_count,
                          struct error *error)
{
    const struct program *program = plan->program;
    if (program->input_count == 0 || program->inputs[0].value->shape.rank == 0)
        return;
    int32_t fits = 0, too_large = program->inputs[0].value->shape.dims[0];
    /* If the ledger would take it, the card refused or a held step is in the way. */
    if (batch_fits(resident, plan, too_large, frame_count))
        return;
    while (too_large - fits > 1) {
        int32_t middle = fits + (too_large - fits) / 2;
        if (batch_fits(resident, plan, middle, frame_count))
            fits = middle;
        else
            too_large = middle;
    }
    error->largest_batch = (uint32_t)fits;
    if (fits > 0)
        text_append(error->statement, sizeof error->statement,
                    "; the largest batch that fits is %d", fits);
}

bool admit_plan(struct resident *resident, const struct plan *plan, struct frame *const *frames,
                int frame_count, struct error *error)
{
    struct arena *arena = &resident->workspace->arena;
    /* What is held for other shapes may be all that is in the way, so it goes before a retry. */
    for (int attempt = 0; attempt < 2; attempt++) {
        bool ok = arena_ensure(arena, plan->program->arena_bytes, error);
        for (int i = 0; ok && i < frame_count; i++)
            ok = frame_fit(frames[i], plan->program, error);
        if (ok || error->needed_bytes == 0)
            return ok;
        /* A prediction must leave what its workspace's stream has been admitted. */
        if (!resident->stream || frames[0] != &resident->predict_frame)
            arena_release(arena);
        frame_release(&resident->predict_frame);
        for (int i = 0; i < frame_count; i++)
            frame_release(frames[i]);
        if (error->fits_later)
            return false;
    }
    suggest_batch(resident, plan, frame_count, error);
    return false;
}
