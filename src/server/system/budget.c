#include "server/system/budget.h"

#include "base/log.h"
#include "base/text.h"

#include <uv.h>

#define PROCESS_BYTES (SERVER_ALLOWANCE_BYTES + WORKER_ALLOWANCE_BYTES)
#define MIN_TRANSPORT_BYTES (16 * MIB)
#define MAX_TRANSPORT_BYTES (1024 * MIB)
#define MIN_WORK_BYTES (16 * MIB)
#define MIN_BUDGET_BYTES (PROCESS_BYTES + MIN_TRANSPORT_BYTES + MIN_WORK_BYTES)
#define MAX_OVERFLOW_BYTES (16 * MIB)
#define MIN_MARGIN_BYTES (8 * MIB)
#define MAX_MARGIN_BYTES (128 * MIB)
/* Less than this is not worth a look at the machine: the margin covers it. */
#define CHECKED_FROM_BYTES MIB

static const char shortage_hint[] = "Stop other programs, or raise that limit.";

static void lower(struct bound *bound, uint64_t bytes, const char *source)
{
    if (bytes >= bound->bytes)
        return;
    bound->bytes = bytes;
    text_copy(bound->source, sizeof bound->source, source);
}

bool budget_find(struct host_budget *budget, uint64_t asked, struct diagnosis *diagnosis,
                 struct error *error)
{
    *budget = (struct host_budget){.bound.bytes = LIMITS_NONE};
    limits_locate(&budget->limits);
    uint64_t machine = limits_machine(&budget->limits).bytes;
    if (machine == LIMITS_NONE)
        machine = uv_get_total_memory();
    struct bound cgroup = limits_cgroup(&budget->limits);
    uint64_t margin = LESSER(machine, cgroup.bytes) / 32;
    margin = budget->margin_bytes = LESSER(GREATER(margin, MIN_MARGIN_BYTES), MAX_MARGIN_BYTES);
    /* A cgroup is also charged for the kernel's memory: page tables, sockets and the like. */
    char source[sizeof cgroup.source] = "";
    text_append(source, sizeof source, "%.150s, less %s for the kernel", cgroup.source,
                text_bytes(2 * margin).text);
    if (asked)
        lower(&budget->bound, asked, "--host-memory");
    if (cgroup.bytes != LIMITS_NONE)
        lower(&budget->bound, cgroup.bytes - LESSER(cgroup.bytes, 2 * margin), source);
    if (asked)
        lower(&budget->bound, machine / 8 * 7, "seven eighths of the machine's memory");
    else
        lower(&budget->bound, machine / 2, "half of the machine's memory");
    diagnosis_note(diagnosis, "host memory", "The budget is %s, which is %s",
                   text_bytes(budget->bound.bytes).text, budget->bound.source);
    return budget->bound.bytes >= MIN_BUDGET_BYTES ||
           FAIL(error, ERROR_PRECONDITION, "Raise --host-memory, or the cgroup's limit.",
                "The host-memory budget is %s, which is %s, and recurd needs at least %s",
                text_bytes(budget->bound.bytes).text, budget->bound.source,
                text_bytes(MIN_BUDGET_BYTES).text);
}

uint64_t budget_transport_bytes(const struct host_budget *budget)
{
    uint64_t beyond_least = budget->bound.bytes - MIN_BUDGET_BYTES;
    return LESSER(MIN_TRANSPORT_BYTES + beyond_least / 5, MAX_TRANSPORT_BYTES);
}

bool budget_open(struct host_budget *budget, uint64_t asked, struct diagnosis *diagnosis,
                 struct error *error)
{
    if (!budget_find(budget, asked, diagnosis, error))
        return false;
    uint64_t transport = budget_transport_bytes(budget), *limits = budget->share_limit;
    limits[SHARE_OVERFLOW] = LESSER(transport / 8, MAX_OVERFLOW_BYTES);
    limits[SHARE_CONNECTIONS] = transport / 8 * 3;
    limits[SHARE_CALLS] = transport / 16;
    limits[SHARE_STREAMS] =
        transport - limits[SHARE_OVERFLOW] - limits[SHARE_CONNECTIONS] - limits[SHARE_CALLS];
    budget->ledger.host_limit = budget->bound.bytes;
    ledger_set(&budget->ledger, &budget->account, USE_PROCESSES, SERVER_ALLOWANCE_BYTES);
    ledger_set(&budget->ledger, &budget->account, USE_SPARE, transport);
    return true;
}

static enum memory_use use_of(enum share share)
{
    static const enum memory_use uses[SHARE_COUNT] = {USE_CONNECTIONS, USE_CONNECTIONS, USE_CALLS,
                                                      USE_STREAMS};
    return uses[share];
}

uint64_t share_free_bytes(const struct host_budget *budget, enum share share)
{
    return budget->share_limit[share] - budget->share_used[share];
}

bool share_take(struct host_budget *budget, enum share share, uint64_t bytes)
{
    if (bytes > share_free_bytes(budget, share))
        return false;
    budget->share_used[share] += bytes;
    ledger_move(&budget->ledger, &budget->account, USE_SPARE, use_of(share), bytes);
    return true;
}

void share_give_back(struct host_budget *budget, enum share share, uint64_t bytes)
{
    budget->share_used[share] -= bytes;
    budget->has_freed |= share != SHARE_CALLS;
    ledger_move(&budget->ledger, &budget->account, use_of(share), USE_SPARE, bytes);
}

/* A shortage ends well above where it starts, so that it does not flicker. */
void budget_watch(struct host_budget *budget)
{
    struct bound room = limits_room(&budget->limits);
    bool was_short = budget_is_short(budget);
    if (room.bytes >= (was_short ? budget->margin_bytes / 2 * 3 : budget->margin_bytes)) {
        budget->shortage.code = ERROR_NONE;
        if (was_short)
            log_line(LOG_INFO, "Memory is no longer short, and new work is admitted again.");
        return;
    }
    (void)FAIL_FOR_NOW(&budget->shortage, shortage_hint,
                       "Other programs have left only %s of %s, so new work is held back",
                       text_bytes(room.bytes).text, room.source);
    if (!was_short)
        log_error(LOG_WARNING, &budget->shortage);
}

bool budget_check_room(const struct host_budget *budget, uint64_t bytes, struct error *error)
{
    if (bytes < CHECKED_FROM_BYTES)
        return true;
    struct bound room = limits_room(&budget->limits);
    uint64_t available = room.bytes - LESSER(room.bytes, budget->margin_bytes);
    if (bytes <= available)
        return true;
    (void)FAIL_FOR_NOW(error, shortage_hint,
                       "The work needs %s more of host memory, but other programs have left only "
                       "%s of %s to spare",
                       text_bytes(bytes).text, text_bytes(available).text, room.source);
    /* Parking would begin by taking more. */
    error->fits_later = !budget->files_are_in_memory;
    error->needed_bytes = bytes;
    error->available_bytes = available;
    return false;
}
