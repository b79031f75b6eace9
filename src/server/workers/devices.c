#include "server/server.h"

#include <string.h>

void devices_learn(struct server *server, struct supervisor *ready)
{
    const struct device_report *report = &ready->report;
    if (ready->request.ordinal != ANY_GPU || report->ordinal == ANY_GPU)
        return;
    ready->request.ordinal = report->ordinal;
    ready->request.kind_found = report->kind;
    for (int i = 0; i < report->later.count; i++) {
        struct supervisor *added = &server->devices[server->device_count++];
        struct device_request request = ready->request;
        request.kind = report->kind;
        request.ordinal = report->later.gpus[i].ordinal;
        char name[sizeof report->name] = "";
        text_append(name, sizeof name, "%s:%d", device_kind_name(request.kind), request.ordinal);
        supervisor_init(added, server, request, name);
        uint64_t bytes = report->later.gpus[i].bytes;
        added->ledger.device_limit = request.cap_bytes ? LESSER(request.cap_bytes, bytes) : bytes;
    }
}

static size_t count_streams(const struct supervisor *supervisor)
{
    size_t streams = 0;
    for (const struct worker_request *worker_request = supervisor->requests; worker_request;
         worker_request = worker_request->next)
        streams += worker_request->on_slot_filled || worker_request->lease->is_job;
    return streams;
}

static uint64_t free_bytes(const struct supervisor *supervisor)
{
    uint64_t used = account_device_bytes(&supervisor->ledger.total);
    return supervisor->ledger.device_limit - LESSER(used, supervisor->ledger.device_limit);
}

struct supervisor *devices_place(struct server *server)
{
    struct supervisor *best = server->devices;
    /* An idle worker that is running already is worth more than another card's memory. */
    if (!best->is_drained && best->state == WORKER_READY &&
        account_device_bytes(&best->ledger.total) == 0)
        return best;
    for (struct supervisor *at = best + 1; at < server->devices + server->device_count; at++) {
        size_t streams = count_streams(at), fewest = count_streams(best);
        if (!at->is_drained && uv_now(&server->loop) >= at->avoid_until &&
            (best->is_drained || streams < fewest ||
             (streams == fewest && free_bytes(at) > free_bytes(best))))
            best = at;
    }
    return best;
}

bool devices_have_workers(const struct server *server)
{
    for (size_t i = 0; i < server->device_count; i++)
        if (server->devices[i].process)
            return true;
    return false;
}

bool devices_are_all_drained(const struct server *server)
{
    for (size_t i = 0; i < server->device_count; i++)
        if (!server->devices[i].is_drained)
            return false;
    return true;
}

bool devices_choose(const struct server *server, const char *name, uint32_t *set,
                    struct error *error)
{
    char names[MAX_GPUS * (sizeof server->devices->report.name + 2)] = "";
    *set = *name ? 0 : (1u << MAX_GPUS) - 1;
    for (size_t i = 0; i < server->device_count; i++) {
        const char *known = server->devices[i].report.name;
        *set |= (uint32_t)(strcmp(name, known) == 0) << i;
        text_append(names, sizeof names, "%s%s", i > 0 ? ", " : "", known);
    }
    return *set || FAIL(error, ERROR_NOT_FOUND, "Name one of those, or none for all.",
                        "The daemon has no device \"%.40s\"; it has %s", name, names);
}

bool devices_read_drained(struct server *server, struct error *error)
{
    int64_t set;
    bool ok = database_integer(&server->database, "SELECT sum(1 << place) FROM drained_devices",
                               NULL, &set, error);
    server->drained_devices = (uint32_t)set;
    return ok;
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

bool devices_drain(struct server *server, uint32_t set, bool drains, struct error *error)
{
    uint32_t drained = drains ? server->drained_devices | set : server->drained_devices & ~set;
    if (!store_drained(&server->database, drained, error))
        return false;
    server->drained_devices = drained;
    for (size_t i = 0; i < server->device_count; i++) {
        struct supervisor *device = &server->devices[i];
        device->is_drained = drained >> i & 1;
        device->parking_failure.code = ERROR_NONE;
        if (device->is_drained)
            jobs_leave_device(device);
        /* If its memory cannot be reserved again now, the first work to need it is told why. */
        else if (!device->process && device->request.growth == GROWTH_RESERVE)
            supervisor_start(device, &(struct error){0});
    }
    queue_note_room(server);
    return true;
}
