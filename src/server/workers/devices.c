#include "server/workers/devices.h"

#include "server/workers/parking.h"

#include <string.h>

#define DRAIN_RETRY_MILLISECONDS 5000

static struct supervisor *add_device(struct devices *devices, struct device_request request,
                                     const char *name)
{
    struct supervisor *added = &devices->items[devices->count];
    supervisor_init(added, &devices->context, request, name);
    added->is_drained = devices->drained >> devices->count++ & 1;
    return added;
}

bool devices_open(struct devices *devices, struct database *database, struct error *error)
{
    const struct settings *settings = devices->context.settings;
    int64_t drained;
    if (!database_integer(database, "SELECT sum(1 << place) FROM drained_devices", NULL, &drained,
                          error))
        return false;
    devices->database = database;
    devices->drained = (uint32_t)drained;
    devices->context.first = add_device(devices, settings->worker.device, settings->device);
    return true;
}

void device_tick(struct supervisor *device)
{
    const struct supervisor_context *context = device->context;
    supervisor_check_for_hang(device);
    if (!device->process || device->state != WORKER_READY || context->is_stopping)
        return;
    uint64_t idle_milliseconds = context->settings->idle_milliseconds;
    bool is_idle =
        !device->requests && uv_now(context->loop) - device->used_at >= idle_milliseconds;
    /* A workspace that cannot be parked keeps the worker, and is tried again this much later. */
    uint64_t retry = device->is_drained ? DRAIN_RETRY_MILLISECONDS : idle_milliseconds;
    if ((is_idle || device->is_drained) && leases_park_idle(device, retry) == 0) {
        supervisor_stop(device);
        device->state = WORKER_RETIRING;
    } else {
        supervisor_update_weights(device);
        supervisor_ping(device);
    }
}

void devices_tick(struct devices *devices)
{
    for (size_t i = 0; i < devices->count; i++)
        device_tick(&devices->items[i]);
}

void devices_stop(struct devices *devices)
{
    devices->context.is_stopping = true;
    for (size_t i = 0; i < devices->count; i++)
        supervisor_stop(&devices->items[i]);
}

void devices_learn(struct devices *devices, struct supervisor *ready)
{
    const struct device_report *report = &ready->report;
    if (ready->request.ordinal != ANY_GPU || report->ordinal == ANY_GPU)
        return;
    ready->request.ordinal = report->ordinal;
    ready->request.kind_found = report->kind;
    for (int i = 0; i < report->later.count; i++) {
        struct device_request request = ready->request;
        request.kind = report->kind;
        request.ordinal = report->later.gpus[i].ordinal;
        char name[sizeof report->name] = "";
        text_append(name, sizeof name, "%s:%d", device_kind_name(request.kind), request.ordinal);
        struct supervisor *added = add_device(devices, request, name);
        uint64_t bytes = report->later.gpus[i].bytes;
        added->ledger.device_limit = request.cap_bytes ? LESSER(request.cap_bytes, bytes) : bytes;
    }
}

bool devices_have_workers(const struct devices *devices)
{
    for (size_t i = 0; i < devices->count; i++)
        if (devices->items[i].process)
            return true;
    return false;
}

bool devices_are_all_drained(const struct devices *devices)
{
    for (size_t i = 0; i < devices->count; i++)
        if (!devices->items[i].is_drained)
            return false;
    return true;
}

bool devices_choose(const struct devices *devices, const char *name, uint32_t *set,
                    struct error *error)
{
    char names[MAX_GPUS * (sizeof devices->items->report.name + 2)] = "";
    *set = *name ? 0 : (1u << MAX_GPUS) - 1;
    for (size_t i = 0; i < devices->count; i++) {
        const char *known = devices->items[i].report.name;
        *set |= (uint32_t)(strcmp(name, known) == 0) << i;
        text_append(names, sizeof names, "%s%s", i > 0 ? ", " : "", known);
    }
    return *set || FAIL(error, ERROR_NOT_FOUND, "Name one of those, or none for all.",
                        "The daemon has no device \"%.40s\"; it has %s", name, names);
}

static bool store_drained(struct database *database, uint32_t set, struct error *error)
{
    bool ok = database_begin(database, error) &&
              database_run(database, "DELETE FROM drained_devices", NULL, error);
    for (int place = 0; ok && place < MAX_GPUS; place++)
        ok = !(set >> place & 1) || database_run(database, "INSERT INTO drained_devices VALUES (?)",
                                                 SQL_VALUES(SQL_INTEGER(place)), error);
    return database_end(database, ok, error);
}

bool devices_drain(struct devices *devices, uint32_t set, bool drains, struct error *error)
{
    uint32_t drained = drains ? devices->drained | set : devices->drained & ~set;
    if (!store_drained(devices->database, drained, error))
        return false;
    devices->drained = drained;
    for (size_t i = 0; i < devices->count; i++) {
        struct supervisor *device = &devices->items[i];
        device->is_drained = drained >> i & 1;
        device->parking_failure.code = ERROR_NONE;
        /* If its memory cannot be reserved again now, the first work to need it is told why. */
        if (!device->is_drained && !device->process && device->request.growth == GROWTH_RESERVE)
            supervisor_start(device, &(struct error){0});
    }
    return true;
}
