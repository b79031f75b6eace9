#include "memory/ledger.h"

#include "base/text.h"

#include <assert.h>

static const struct {
    const char *name, *subject, *remedy;
} uses[USE_COUNT] = {
    [USE_PROCESSES] = {"processes", "Starting the daemon's processes", "Choose another --device"},
    [USE_CONNECTIONS] = {"connections", "Another connection", "Try again later"},
    [USE_CALLS] = {"calls", "Another call", "Try again later"},
    [USE_STREAMS] = {"streams", "Another stream", "Try again later"},
    [USE_SPARE] = {"spare", "Serving clients", "Try again later"},
    [USE_FILES] = {"files", "Keeping a file in a state directory that is in memory",
                   "Put --state-dir on a disk"},
    [USE_STAGING] = {"staging", "Holding one step's data", "Use a smaller batch"},
    [USE_GRAPHS] = {"graphs", "Keeping the graph", "Drop models that you no longer need"},
    [USE_VARIABLES] = {"variables", "Holding the model's variables", "Use a smaller model"},
    [USE_ACTIVATIONS] = {"activations", "One step", "Use a smaller batch or shorter sequences"},
};

const char *memory_use_name(enum memory_use use)
{
    return uses[use].name;
}

static uint64_t sum(const uint64_t bytes[USE_COUNT])
{
    uint64_t total = 0;
    for (int use = 0; use < USE_COUNT; use++)
        total += bytes[use];
    return total;
}

uint64_t account_host_bytes(const struct account *account)
{
    return sum(account->host_bytes);
}

uint64_t account_device_bytes(const struct account *account)
{
    return sum(account->device_bytes);
}

static bool fits(const char *side, enum memory_use use, uint64_t needed, uint64_t used,
                 uint64_t limit, struct error *error)
{
    uint64_t available = used < limit ? limit - used : 0;
    if (needed <= available)
        return true;
    error_set(error, ERROR_EXHAUSTED, NULL, "%s needs %s of %s memory, but only %s of %s is free",
              uses[use].subject, text_bytes(needed).text, side, text_bytes(available).text,
              text_bytes(limit).text);
    text_append(error->hint, sizeof error->hint, "%s, or give the daemon more with --%s-memory.",
                uses[use].remedy, side);
    error->is_of_device = side[0] == 'd';
    error->needed_bytes = needed;
    error->available_bytes = available;
    return false;
}

static struct ledger *host_side(struct ledger *ledger)
{
    return ledger->host ? ledger->host : ledger;
}

bool ledger_reserve(struct ledger *ledger, struct account *account, struct charge charge,
                    struct error *error)
{
    struct ledger *host = host_side(ledger);
    if (!fits("host", charge.use, charge.host_bytes, account_host_bytes(&host->total),
              host->host_limit, error) ||
        !fits("device", charge.use, charge.device_bytes, account_device_bytes(&ledger->total),
              ledger->device_limit, error))
        return false;
    host->total.host_bytes[charge.use] += charge.host_bytes;
    ledger->total.device_bytes[charge.use] += charge.device_bytes;
    account->host_bytes[charge.use] += charge.host_bytes;
    account->device_bytes[charge.use] += charge.device_bytes;
    return true;
}

void ledger_release(struct ledger *ledger, struct account *account, struct charge charge)
{
    assert(charge.host_bytes <= account->host_bytes[charge.use]);
    assert(charge.device_bytes <= account->device_bytes[charge.use]);
    host_side(ledger)->total.host_bytes[charge.use] -= charge.host_bytes;
    ledger->total.device_bytes[charge.use] -= charge.device_bytes;
    account->host_bytes[charge.use] -= charge.host_bytes;
    account->device_bytes[charge.use] -= charge.device_bytes;
}

void ledger_release_all(struct ledger *ledger, struct account *account)
{
    for (enum memory_use use = 0; use < USE_COUNT; use++)
        ledger_release(ledger, account,
                       (struct charge){use, account->host_bytes[use], account->device_bytes[use]});
}

void ledger_set(struct ledger *ledger, struct account *account, enum memory_use use,
                uint64_t host_bytes)
{
    host_side(ledger)->total.host_bytes[use] += host_bytes - account->host_bytes[use];
    account->host_bytes[use] = host_bytes;
}

void ledger_move(struct ledger *ledger, struct account *account, enum memory_use from,
                 enum memory_use to, uint64_t host_bytes)
{
    ledger_release(ledger, account, (struct charge){from, host_bytes, 0});
    ledger_set(ledger, account, to, account->host_bytes[to] + host_bytes);
}

uint64_t ledger_free_bytes(const struct ledger *ledger)
{
    const struct ledger *host = ledger->host ? ledger->host : ledger;
    uint64_t used = account_host_bytes(&host->total);
    return used < host->host_limit ? host->host_limit - used : 0;
}

static bool reserve_locally(struct budget *budget, struct charge charge, struct error *error)
{
    struct local_budget *local = (struct local_budget *)budget;
    return ledger_reserve(local->ledger, &local->account, charge, error);
}

static void release_locally(struct budget *budget, struct charge charge)
{
    struct local_budget *local = (struct local_budget *)budget;
    ledger_release(local->ledger, &local->account, charge);
}

static bool reserve_locally_if_free(struct budget *budget, struct charge charge)
{
    struct error ignored;
    return reserve_locally(budget, charge, &ignored);
}

struct local_budget local_budget(struct ledger *ledger)
{
    return (struct local_budget){
        .budget = {reserve_locally, release_locally, NULL, reserve_locally_if_free},
        .ledger = ledger};
}
