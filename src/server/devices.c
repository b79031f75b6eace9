#include "server/server.h"

void devices_learn(struct server *server, struct supervisor *ready)
{
    const struct device_report *report = &ready->report;
    if (ready->request.ordinal != ANY_CARD || report->ordinal == ANY_CARD)
        return;
    ready->request.ordinal = report->ordinal;
    for (int i = 0; i < report->later.count; i++) {
        struct supervisor *added = &server->devices[server->device_count++];
        struct device_request request = ready->request;
        request.kind = DEVICE_CUDA;
        request.ordinal = report->later.cards[i].ordinal;
        char name[sizeof report->name] = "";
        text_append(name, sizeof name, "cuda:%d", request.ordinal);
        supervisor_init(added, server, request, name);
        uint64_t bytes = report->later.cards[i].bytes;
        added->ledger.device_limit = request.cap_bytes ? LESSER(request.cap_bytes, bytes) : bytes;
    }
}

static size_t count_streams(const struct supervisor *supervisor)
{
    size_t streams = 0;
    for (const struct errand *errand = supervisor->errands; errand; errand = errand->next)
        streams += errand->on_slot_filled != NULL;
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
    if (best->state == WORKER_READY && account_device_bytes(&best->ledger.total) == 0)
        return best;
    for (struct supervisor *at = best + 1; at < server->devices + server->device_count; at++) {
        size_t streams = count_streams(at), fewest = count_streams(best);
        if (uv_now(&server->loop) >= at->avoid_until &&
            (streams < fewest || (streams == fewest && free_bytes(at) > free_bytes(best))))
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
