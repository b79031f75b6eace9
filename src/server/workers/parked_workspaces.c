#include "server/workers/parked_workspaces.h"

#include "base/directories.h"
#include "base/log.h"
#include "server/server.h"
#include "server/workers/downtime.h"

#include <stdlib.h>
#include <string.h>

#define WORKSPACES_IN_A_PAGE 64
#define KEY_DIGITS 16

struct entry {
    struct workspace_id id;
    bool is_parked, is_abandoned;
    uint64_t bytes;
    double idle_seconds;
};

/* One pass over the workspaces. It keeps the first of those that it wants, since the disk may have
 * any number. */
struct scan {
    struct server *server;
    const struct caller *caller; /* it sees what this one may */
    uint64_t first_key;
    bool wants_abandoned; /* those alone, by age; otherwise all, by id */
    struct workspace_bytes bytes;
    size_t count;
    struct entry entries[WORKSPACES_IN_A_PAGE + 1];
};

/* A page starts at an id, so that deleting earlier workspaces moves no later one. */
static uint64_t key_of(struct workspace_id id)
{
    id.text[KEY_DIGITS] = '\0';
    return strtoull(id.text, NULL, 16);
}

static bool precedes(const struct scan *scan, const struct entry *a, const struct entry *b)
{
    return scan->wants_abandoned ? a->idle_seconds > b->idle_seconds
                                 : strcmp(a->id.text, b->id.text) < 0;
}

static void consider(struct scan *scan, struct entry entry)
{
    if (!caller_may_touch(scan->caller, owner_of(entry.id.text)))
        return;
    scan->bytes.in_memory += entry.is_parked ? 0 : entry.bytes;
    scan->bytes.abandoned += entry.is_abandoned ? entry.bytes : 0;
    if (scan->wants_abandoned ? !entry.is_abandoned : key_of(entry.id) < scan->first_key)
        return;
    size_t place = scan->count;
    for (; place > 0 && precedes(scan, &entry, &scan->entries[place - 1]); place--)
        if (place < COUNT_OF(scan->entries))
            scan->entries[place] = scan->entries[place - 1];
    if (place < COUNT_OF(scan->entries))
        scan->entries[place] = entry;
    scan->count = LESSER(scan->count + 1, COUNT_OF(scan->entries));
}

static void consider_file(void *owner, const char *name, const char *path,
                          const struct stat *status)
{
    (void)path;
    struct scan *scan = owner;
    struct entry entry = {.is_parked = true,
                          .bytes = (uint64_t)status->st_size,
                          .idle_seconds = file_age_seconds(status)};
    entry.is_abandoned =
        entry.idle_seconds * 1000 >= (double)scan->server->settings.lease_milliseconds;
    if (workspace_id_parse(&entry.id, name, SNAPSHOT_SUFFIX) &&
        caller_may_touch(scan->caller, owner_of(name)) && !lease_find(scan->server, entry.id))
        consider(scan, entry);
}

static void scan_workspaces(struct scan *scan)
{
    struct server *server = scan->server;
    downtime_discount(server);
    for (const struct lease *lease = server->leases; lease; lease = lease->next) {
        struct stat status = {0};
        if (lease->is_job || !caller_may_touch(scan->caller, lease->owner->number))
            continue;
        /* A question has a lease too, with neither a file nor memory. */
        if (stat(snapshot_path(&server->settings.worker, lease->id).text, &status) == 0 ||
            account_host_bytes(&lease->account) > 0)
            consider(scan, (struct entry){lease->id, .bytes = (uint64_t)status.st_size,
                                          .idle_seconds =
                                              (double)(uv_now(&server->loop) - lease->renewed_at) /
                                              1000});
    }
    visit_files(server->settings.worker.snapshot_directory, consider_file, scan);
}

bool workspaces_list(struct call *call, const void *message, struct error *error)
{
    (void)error;
    struct server *server = call->server;
    struct scan scan = {server, &call->caller,
                        .first_key = ((const Recurd__V1__ListWorkspacesRequest *)message)->page};
    scan_workspaces(&scan);
    Recurd__V1__ListedWorkspace messages[WORKSPACES_IN_A_PAGE], *pointers[WORKSPACES_IN_A_PAGE];
    Recurd__V1__ListWorkspacesResponse response = RECURD__V1__LIST_WORKSPACES_RESPONSE__INIT;
    response.workspaces = pointers;
    response.n_workspaces = LESSER(scan.count, WORKSPACES_IN_A_PAGE);
    if (scan.count > WORKSPACES_IN_A_PAGE)
        response.next_page = key_of(scan.entries[WORKSPACES_IN_A_PAGE].id);
    uint64_t retention = server->settings.retention_milliseconds;
    for (size_t i = 0; i < response.n_workspaces; i++) {
        struct entry *entry = &scan.entries[i];
        Recurd__V1__ListedWorkspace *listed = pointers[i] = &messages[i];
        recurd__v1__listed_workspace__init(listed);
        listed->id = entry->id.text;
        listed->owner = caller_find_owner(server, &call->caller, entry->id.text)->name;
        listed->is_parked = entry->is_parked;
        listed->is_abandoned = entry->is_abandoned;
        listed->size_bytes = entry->bytes;
        if (retention != UINT64_MAX)
            listed->expires_at =
                wall_clock_seconds() - entry->idle_seconds + (double)retention / 1000;
    }
    call_respond(call, &response);
    return true;
}

struct workspace_bytes workspaces_measure(struct server *server, struct user *owner)
{
    struct scan scan = {server, &(struct caller){.user = owner}, .wants_abandoned = true};
    scan_workspaces(&scan);
    return scan.bytes;
}

bool workspaces_evict(struct server *server, struct user *owner, uint64_t bytes)
{
    struct caller caller = {.user = owner};
    uint64_t freed = 0;
    for (bool has_more = true; has_more && freed < bytes;) {
        struct scan scan = {server, &caller, .wants_abandoned = true};
        scan_workspaces(&scan);
        has_more = scan.count == COUNT_OF(scan.entries);
        for (size_t i = 0; i < scan.count && freed < bytes; i++) {
            struct entry *entry = &scan.entries[i];
            struct error error;
            if (!state_delete(&server->state, entry->id, &error)) {
                log_error(LOG_ERROR, &error);
                has_more = false;
                continue;
            }
            freed += entry->bytes;
            log_event(LOG_INFO, "An abandoned workspace gave way in its owner's disk quota.",
                      "user", owner->name, "workspace", entry->id.text, NULL);
        }
    }
    tmpfs_recount(server);
    return freed >= bytes;
}
