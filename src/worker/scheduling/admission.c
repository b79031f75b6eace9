/* First the workspace's budget, which makes room when the ledger refuses. Then the admission of
 * steps, with the search for a batch that would fit. */
#include "worker/scheduling/admission.h"

#include "base/log.h"
#include "engine/runtime/step_groups.h"
#include "worker/device.h"
#include "worker/scheduling/fair_shares.h"
#include "worker/scheduling/scheduler.h"
#include "worker/server_channel.h"
#include "worker/streams/runner.h"
#include "worker/workspaces/loaded_workspace.h"
#include "worker/workspaces/parking.h"
#include "worker/workspaces/saves.h"

#include <string.h>

/* Kept out of a step's reach: for other graphs and plans, which may be made while it runs. */
#define BOOKKEEPING_BYTES MIB
#define IN_USE_MICROSECONDS 5000000
/* Less than this is never kept from anyone for the sake of a claim. */
#define CLAIMED_FROM_BYTES MIB
#define TOO_MUCH (UINT64_C(1) << 62)

static bool is_other(const struct remote_budget *asking, const struct loaded_workspace *loaded)
{
    return strcmp(loaded->budget.id.text, asking->id.text) != 0;
}

/* Against a quota, only the same user's workspaces are. */
static bool is_in_the_way(const struct remote_budget *asking, const struct loaded_workspace *loaded,
                          const struct error *refusal)
{
    return is_other(asking, loaded) &&
           (!refusal->is_quota || owner_of(loaded->budget.id.text) == owner_of(asking->id.text));
}

/* A model that is in use is parked last for a user who holds more than its own. */
static bool is_protected(const struct loaded_workspace *asker,
                         const struct loaded_workspace *loaded)
{
    const struct worker *worker = loaded->budget.worker;
    if (!asker || monotonic_microseconds() >= loaded->used_at + IN_USE_MICROSECONDS)
        return false;
    return memory_held_by(worker, loaded->owner) < memory_held_by(worker, asker->owner);
}

enum candidates {
    UNPROTECTED,
    PROTECTED_TOO,
    WITH_HOLDS_TOO,
};

static struct loaded_workspace *least_recent(const struct remote_budget *asking,
                                             const struct error *refusal,
                                             enum candidates candidates)
{
    const struct loaded_workspace *asker = loaded_workspace_find(asking->worker, asking->id);
    struct loaded_workspace *oldest = NULL, *oldest_own = NULL;
    for (struct loaded_workspace *at = asking->worker->loaded_workspaces; at; at = at->next) {
        if (!is_in_the_way(asking, at, refusal) || at->runner ||
            (candidates != WITH_HOLDS_TOO && workspace_has_holds(at->workspace)))
            continue;
        if (!oldest || at->used_at < oldest->used_at)
            oldest = at;
        if (asker && at->owner == asker->owner &&
            (!oldest_own || at->used_at < oldest_own->used_at))
            oldest_own = at;
    }
    if (!oldest || !is_protected(asker, oldest))
        return oldest;
    return oldest_own || candidates == UNPROTECTED ? oldest_own : oldest;
}

/* A large snapshot is not waited for while that would hold other users up. One that has just
 * failed is, so that the asker is refused instead of starting it again and again. */
static bool park(const struct remote_budget *asking, struct loaded_workspace *loaded,
                 struct error *refusal)
{
    struct worker *worker = asking->worker;
    struct error error;
    bool can_wait = loaded_workspace_is_saved(loaded) ||
                    monotonic_microseconds() < loaded->retry_save_at ||
                    loaded_workspace_saves_quickly(loaded) ||
                    !scheduler_serves_others(&worker->scheduler, owner_of(asking->id.text));
    if (can_wait
            ? loaded_workspace_park(worker, loaded, &error)
            : save_holds_back(loaded) || loaded_workspace_park_later(worker, loaded, 0, &error)) {
        refusal->fits_later |= !can_wait;
        return can_wait;
    }
    log_error(LOG_ERROR, &error);
    return false;
}

/* What workspaces keep only to be faster goes before anything is parked or has to wait. A call
 * that is refused for good frees its own workspace's step buffers. */
static bool release_caches(const struct remote_budget *asking, const struct error *refusal)
{
    bool any = false;
    for (struct loaded_workspace *at = asking->worker->loaded_workspaces; at; at = at->next) {
        if (is_other(asking, at) && !is_in_the_way(asking, at, refusal))
            continue;
        any |= workspace_drop_captures(at->workspace);
        any |= step_groups_release(at->workspace);
        any |= device_cache_evict(&at->device_cache);
        any |= device_stream_evict(&at->workspace->stream);
        any |= !refusal->is_of_device && dataset_cache_release(&at->dataset_cache);
        if (is_other(asking, at) && !at->runner)
            any |= loaded_workspace_release_step_memory(at);
    }
    return any;
}

static bool others_are_running(const struct remote_budget *asking, const struct error *refusal)
{
    for (const struct loaded_workspace *at = asking->worker->loaded_workspaces; at; at = at->next)
        if (is_in_the_way(asking, at, refusal) && at->runner)
            return true;
    return false;
}

/* Waiting is offered only while a stream is running, whose end will free something. So work never
 * waits for work that is itself waiting. Parking loses held steps, so it comes last for those who
 * have any: without that, a step that its client has forgotten would keep others out for good. */
static bool park_or_wait(const struct remote_budget *remote, bool may_park, struct error *error)
{
    if (release_caches(remote, error))
        return true;
    error->fits_later = others_are_running(remote, error);
    struct loaded_workspace *idle = may_park ? least_recent(remote, error, UNPROTECTED) : NULL;
    for (enum candidates more = PROTECTED_TOO;
         may_park && !idle && !error->fits_later && more <= WITH_HOLDS_TOO; more++)
        idle = least_recent(remote, error, more);
    if (idle && park(remote, idle, error))
        return true;
    if (error->fits_later)
        text_copy(error->hint, sizeof error->hint, "It may fit when other work has ended.");
    return false;
}

/* Nothing is parked in vain: on a GPU that another program has filled it could not come back. */
static bool make_room(struct budget *budget, struct error *error)
{
    const struct remote_budget *remote = (struct remote_budget *)budget;
    uint64_t within_reach = error->available_bytes;
    for (const struct loaded_workspace *at = remote->worker->loaded_workspaces; at; at = at->next)
        if (is_other(remote, at) && !at->runner)
            within_reach += at->budget.device_bytes;
    return park_or_wait(remote, error->needed_bytes <= within_reach, error);
}

static void count(struct remote_budget *remote, struct charge charge)
{
    remote->host_bytes += charge.host_bytes;
    remote->device_bytes += charge.device_bytes;
}

static bool is_on_disk(const struct remote_budget *remote, struct charge charge)
{
    return remote->is_on_disk && charge.use == USE_VARIABLES;
}

/* They are admitted if they could come to the device, once other work has left it. */
static bool admit_to_disk(struct remote_budget *remote, uint64_t bytes, struct error *error)
{
    struct charge later =
        arena_charge(&remote->worker->backend->memory, USE_VARIABLES, remote->disk_bytes + bytes);
    struct error answer;
    if (!ask_ledger(PACKET_PROBE, remote->id, later, &answer)) {
        *error = answer;
        return false;
    }
    remote->disk_bytes += bytes;
    return true;
}

static bool claims_allow(const struct remote_budget *remote, uint64_t device_bytes,
                         struct error *error)
{
    struct worker *worker = remote->worker;
    if (worker->claims.count == 0 || device_bytes < CLAIMED_FROM_BYTES)
        return true;
    const struct loaded_workspace *asker = loaded_workspace_find(worker, remote->id);
    return !asker || (asker->runner && asker->runner->submitted > 0) ||
           !claims_forbid(worker, asker->owner, asker->is_job) ||
           FAIL_FOR_NOW(error, "It goes on when that has its share.",
                        "Other work has been waiting for memory");
}

static bool reserve(struct budget *budget, struct charge charge, struct error *error)
{
    struct remote_budget *remote = (struct remote_budget *)budget;
    struct error answer;
    if (is_on_disk(remote, charge))
        return admit_to_disk(remote, charge.device_bytes, error);
    if (!claims_allow(remote, charge.device_bytes, error))
        return false;
    while (!ask_ledger(PACKET_RESERVE, remote->id, charge, &answer)) {
        if (charge.device_bytes > 0 && follow_free_memory(remote->worker))
            continue;
        if (!answer.fits_later || !park_or_wait(remote, true, &answer)) {
            *error = answer;
            return false;
        }
    }
    count(remote, charge);
    return true;
}

static bool reserve_if_free(struct budget *budget, struct charge charge)
{
    struct remote_budget *remote = (struct remote_budget *)budget;
    struct error answer;
    bool ok = ask_ledger(PACKET_RESERVE, remote->id, charge, &answer);
    if (ok)
        count(remote, charge);
    return ok;
}

static void release(struct budget *budget, struct charge charge)
{
    struct remote_budget *remote = (struct remote_budget *)budget;
    struct error answer;
    if (is_on_disk(remote, charge)) {
        remote->disk_bytes -= charge.device_bytes;
        return;
    }
    ask_ledger(PACKET_RELEASE, remote->id, charge, &answer);
    remote->host_bytes -= charge.host_bytes;
    remote->device_bytes -= charge.device_bytes;
}

struct remote_budget remote_budget(struct worker *worker, struct workspace_id id)
{
    return (struct remote_budget){{reserve, release, make_room, reserve_if_free}, worker, .id = id};
}

/* The ledger gives its sizes when it refuses. With no workspace named, it leaves them all out. */
static struct error ask_for_too_much(const struct workspace *workspace, struct charge charge)
{
    struct error answer = {0};
    uint32_t owner = owner_of(((const struct remote_budget *)workspace->budget)->id.text);
    ask_ledger(PACKET_PROBE, owner_id(owner), charge, &answer);
    return answer;
}

struct ceiling measure_ceiling(const struct workspace *workspace)
{
    follow_free_memory(((const struct remote_budget *)workspace->budget)->worker);
    struct account own = {0};
    variables_count_bytes(&workspace->variables, &own);
    struct error host = ask_for_too_much(
        workspace, (struct charge){USE_VARIABLES, TOO_MUCH, own.device_bytes[USE_VARIABLES]});
    struct error device =
        ask_for_too_much(workspace, (struct charge){USE_ACTIVATIONS, 0, TOO_MUCH});
    /* Where snapshots are kept in memory, the server adds their bytes to those of variables. */
    uint64_t set_aside = BOOKKEEPING_BYTES + (GREATER(host.needed_bytes, TOO_MUCH) - TOO_MUCH);
    return (struct ceiling){host.available_bytes - LESSER(host.available_bytes, set_aside),
                            device.available_bytes};
}

/* A step that was refused, whose memory has all been given back. */
struct refusal {
    struct loaded_workspace *loaded;
    const struct plan *plan;
    const struct step_memory *memory;
    bool by_gpu; /* the ledger would take it, but another program has filled the GPU */
};

static bool would_fit(const struct refusal *refusal, const struct program *program)
{
    const struct step_memory *memory = refusal->memory;
    struct device_memory *device = &program->backend->memory;
    struct charge need = step_buffers_charge(program);
    struct charge totals = memory->totals ? totals_charge(program) : (struct charge){0};
    size_t arena =
        program->arena_bytes + retained_input_bytes(program, memory->kind == STEP_TO_HOLD);
    need.host_bytes = need.host_bytes * memory->buffers_count + totals.host_bytes +
                      (program == refusal->plan->program ? 0 : program->host_bytes) +
                      (growth_takes_host_memory(device) ? arena : 0);
    need.device_bytes = need.device_bytes * memory->buffers_count + totals.device_bytes + arena;
    struct error error;
    /* The arena, and the step buffers together, may each start and end within a page. */
    return ask_ledger(PACKET_PROBE, refusal->loaded->budget.id, need, &error) &&
           (!refusal->by_gpu ||
            device->check_room(device, need.device_bytes + 4 * device->page_bytes, &error));
}

/* The refused steps, with another number of rows. */
static struct step_request with_batch(const struct refusal *refusal, int32_t batch,
                                      struct shape *shapes)
{
    const struct program *asked = refusal->plan->program;
    for (uint32_t i = 0; i < asked->input_count; i++) {
        shapes[i] = asked->inputs[i].value->shape;
        if (shapes[i].dims[0] == asked->inputs[0].value->shape.dims[0])
            shapes[i].dims[0] = batch;
    }
    return (struct step_request){refusal->plan->graph_id, shapes, asked->input_count,
                                 refusal->memory->totals != NULL,
                                 .holds = refusal->memory->kind == STEP_TO_HOLD};
}

static bool batch_fits(const struct refusal *refusal, int32_t batch)
{
    struct shape shapes[MAX_GRAPH_INPUTS];
    struct step_request request = with_batch(refusal, batch, shapes);
    struct error error;
    struct program *program = workspace_compile(refusal->loaded->workspace, request, &error);
    bool fits = program && would_fit(refusal, program);
    program_destroy(program);
    return fits;
}

/* By bisection, so where a library's scratch does not rise with the batch a larger one may fit too.
 * The one named always does. */
static void suggest_batch(struct refusal refusal, struct error *error)
{
    const struct program *program = refusal.plan->program;
    if (program->input_count == 0 || program->inputs[0].value->shape.rank == 0)
        return;
    refusal.by_gpu = would_fit(&refusal, program);
    /* If the GPU would take it too, the machine was short, and there is no measure of that. */
    if (refusal.by_gpu && (!program->backend->memory.check_room || would_fit(&refusal, program)))
        return;
    int32_t fits = 0, too_large = program->inputs[0].value->shape.dims[0];
    struct shape shapes[MAX_GRAPH_INPUTS];
    if (refusal.plan->nothing_fits)
        workspace_explain_microbatching(refusal.loaded->workspace,
                                        with_batch(&refusal, too_large, shapes), error->statement,
                                        sizeof error->statement);
    while (too_large - fits > 1) {
        int32_t middle = fits + (too_large - fits) / 2;
        if (batch_fits(&refusal, middle))
            fits = middle;
        else
            too_large = middle;
    }
    error->largest_batch = (uint32_t)fits;
    if (fits > 0)
        text_append(error->statement, sizeof error->statement,
                    "; the largest batch that fits is %d", fits);
}

static bool take_memory(struct workspace *workspace, const struct program *program,
                        const struct step_memory *memory, struct error *error)
{
    bool ok = arena_ensure(&workspace->arena, program->arena_bytes, error) &&
              arena_ensure(&workspace->inputs,
                           retained_input_bytes(program, memory->kind == STEP_TO_HOLD), error);
    for (int i = 0; ok && i < memory->buffers_count; i++)
        ok = step_buffers_fit(memory->step_buffers[i], program, error);
    return ok && (!memory->totals || totals_fit(memory->totals, program, error));
}

void give_memory_back(struct loaded_workspace *loaded, const struct step_memory *memory)
{
    /* A call must leave what its workspace's stream has been admitted. */
    if (memory->kind != STEP_OF_CALL || !loaded->runner) {
        arena_release(&loaded->workspace->arena);
        arena_release(&loaded->workspace->inputs);
        loaded_workspace_release_step_memory(loaded);
    }
    workspace_drop_captures(loaded->workspace);
    step_groups_release(loaded->workspace);
    device_cache_evict(&loaded->device_cache);
    device_stream_evict(&loaded->workspace->stream);
    dataset_cache_release(&loaded->dataset_cache);
    workspace_drop_plans(loaded->workspace, 0);
    step_buffers_release(&loaded->predict_buffers);
}

bool admit_steps(struct loaded_workspace *loaded, const struct plan *plan,
                 const struct step_memory *memory, struct error *error)
{
    /* A stream that has given way may still have all its memory, and would ask for none. */
    if (memory->kind != STEP_OF_CALL &&
        !claims_allow(&loaded->budget, loaded->budget.device_bytes, error))
        return false;
    /* What is held for other shapes may be all that is in the way, so it goes before a retry. */
    for (int attempt = 0; attempt < 2; attempt++) {
        if (take_memory(loaded->workspace, plan->program, memory, error))
            return true;
        if (error->needed_bytes == 0)
            return false;
        give_memory_back(loaded, memory);
        if (error->fits_later)
            return false;
    }
    if (workspace_has_holds(loaded->workspace))
        text_copy(error->hint, sizeof error->hint,
                  "Resume or drop the steps that the workspace holds, or use a smaller batch.");
    suggest_batch((struct refusal){loaded, plan, memory, false}, error);
    return false;
}
