#include "server/workers/workspace_scan.h"

#include "base/directories.h"
#include "base/log.h"

#include <stdlib.h>
#include <string.h>

#define KEY_DIGITS 16

/* A page starts at an id, so that deleting earlier workspaces moves no later one. */
uint64_t workspace_page_key(struct workspace_id id)
{
    id.text[KEY_DIGITS] = '\0';
    return strtoull(id.text, NULL, 16);
}

static bool precedes(const struct workspace_scan *scan, const struct workspace_entry *a,
                     const struct workspace_entry *b)
{
    return scan->wants_abandoned ? a->idle_seconds > b->idle_seconds
                                 : strcmp(a->id.text, b->id.text) < 0;
}

static void consider(struct workspace_scan *scan, struct workspace_entry entry)
{
    if (!caller_may_touch(scan->caller, owner_of(entry.id.text)))
        return;
    scan->bytes.in_memory += entry.is_parked ? 0 : entry.bytes;
    scan->bytes.abandoned += entry.is_abandoned ? entry.bytes : 0;
    if (scan->wants_abandoned ? !entry.is_abandoned
                              : workspace_page_key(entry.id) < scan->first_key)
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
    struct workspace_scan *scan = owner;
    struct workspace_entry entry = {.is_parked = true,
                                    .bytes = (uint64_t)status->st_size,
                                    .idle_seconds = file_age_seconds(status)};
    entry.is_abandoned =
        entry.idle_seconds * 1000 >= (double)scan->leases->settings->lease_milliseconds;
    if (workspace_id_parse(&entry.id, name, SNAPSHOT_SUFFIX) &&
        caller_may_touch(scan->caller, owner_of(name)) && !lease_find(scan->leases, entry.id))
        consider(scan, entry);
}

void scan_workspaces(struct workspace_scan *scan)
{
    struct leases *leases = scan->leases;
    leases_discount_downtime(leases);
    for (const struct lease *lease = leases->first; lease; lease = lease->next) {
        struct stat status = {0};
        if (lease->is_job || is_instance(lease->id.text) ||
            !caller_may_touch(scan->caller, lease->owner->number))
            continue;
        /* A question has a lease too, with neither a file nor memory. */
        if (stat(snapshot_path(&leases->settings->worker, lease->id).text, &status) == 0 ||
            account_host_bytes(&lease->account) > 0)
            consider(scan, (struct workspace_entry){
                               lease->id, .bytes = (uint64_t)status.st_size,
                               .idle_seconds =
                                   (double)(uv_now(leases->loop) - lease->renewed_at) / 1000});
    }
    visit_files(leases->settings->worker.snapshot_directory, consider_file, scan);
}

struct workspace_bytes workspaces_measure(struct leases *leases, struct user *owner)
{
    struct workspace_scan scan = {leases, &(struct caller){.user = owner}, .wants_abandoned = true};
    scan_workspaces(&scan);
    return scan.bytes;
}

bool workspaces_evict(struct leases *leases, struct user *owner, uint64_t bytes)
{
    struct caller caller = {.user = owner};
    uint64_t freed = 0;
    for (bool has_more = true; has_more && freed < bytes;) {
        struct workspace_scan scan = {leases, &caller, .wants_abandoned = true};
        scan_workspaces(&scan);
        has_more = scan.count == COUNT_OF(scan.entries);
        for (size_t i = 0; i < scan.count && freed < bytes; i++) {
            struct workspace_entry *entry = &scan.entries[i];
            struct error error;
            if (!state_delete(leases->state, entry->id, &error)) {
                log_error(LOG_ERROR, &error);
                has_more = false;
                continue;
            }
            freed += entry->bytes;
            log_event(LOG_INFO, "An abandoned workspace gave way in its owner's disk quota.",
                      "user", owner->name, "workspace", entry->id.text, NULL);
        }
    }
    tmpfs_recount(leases->tmpfs);
    return freed >= bytes;
}
