/* ListDatasets, RenewDatasets and DeleteDataset. */
#include "base/directories.h"
#include "server/rpc/methods.h"
#include "server/storage/dataset_leases.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define DATASETS_IN_A_PAGE 64
#define MAX_RENEWED_DATASETS 256

struct listing {
    const struct caller *caller;
    size_t count;
    struct listed {
        struct dataset_name name;
        bool is_partial;
        uint64_t bytes;
        double used_at;
    } entries[MAX_DATASETS];
};

static void note_file(void *owner, const char *name, const char *path, const struct stat *status)
{
    (void)path;
    struct listing *listing = owner;
    uint64_t bytes = dataset_counted_bytes(name, status);
    if (bytes == 0 || !caller_may_touch(listing->caller, owner_of(name)) ||
        listing->count == MAX_DATASETS)
        return;
    struct listed *entry = &listing->entries[listing->count++];
    entry->is_partial = !text_copy(entry->name.text, sizeof entry->name.text, name);
    entry->bytes = bytes;
    entry->used_at = (double)status->st_mtime;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct listed *)a)->name.text, ((const struct listed *)b)->name.text);
}

static void respond_with_page(struct call *call, struct listing *listing, uint64_t first)
{
    Recurd__V1__Dataset messages[DATASETS_IN_A_PAGE], *pointers[DATASETS_IN_A_PAGE];
    Recurd__V1__ListDatasetsResponse response = RECURD__V1__LIST_DATASETS_RESPONSE__INIT;
    response.datasets = pointers;
    uint64_t next = first;
    for (; next < listing->count && next - first < DATASETS_IN_A_PAGE; next++) {
        struct listed *entry = &listing->entries[next];
        Recurd__V1__Dataset *message = pointers[response.n_datasets++] = &messages[next - first];
        recurd__v1__dataset__init(message);
        message->id = entry->name.text + OWNER_DIGITS + 1;
        message->owner =
            caller_find_owner(&call->caller, &call->server->users, entry->name.text)->name;
        message->size_bytes = entry->bytes;
        message->used_at = entry->used_at;
        message->is_partial = entry->is_partial;
        message->is_kept_for_job = datasets_job_needs(&call->server->datasets, entry->name.text);
        message->is_temporary = dataset_is_temporary(&call->server->datasets, entry->name);
        uint64_t retention = call->server->settings.retention_milliseconds;
        if (!message->is_temporary && !message->is_kept_for_job && retention != UINT64_MAX)
            message->expires_at = entry->used_at + (double)retention / 1000;
    }
    response.next_page = next < listing->count ? next : 0;
    call_respond(call, &response);
}

static bool list_datasets(struct call *call, const void *request, struct error *error)
{
    struct listing *listing = calloc(1, sizeof *listing);
    if (!listing)
        return FAIL_OUT_OF_MEMORY(error);
    listing->caller = &call->caller;
    visit_files(call->server->settings.worker.dataset_directory, note_file, listing);
    qsort(listing->entries, listing->count, sizeof *listing->entries, by_name);
    respond_with_page(call, listing, ((const Recurd__V1__ListDatasetsRequest *)request)->page);
    free(listing);
    return true;
}

static bool renew_datasets(struct call *call, const void *message, struct error *error)
{
    const Recurd__V1__RenewDatasetsRequest *request = message;
    if (request->n_dataset_ids > MAX_RENEWED_DATASETS)
        return FAIL(error, ERROR_INVALID, "Spread them over several calls.",
                    "The call names %zu data sets, and the limit is %d", request->n_dataset_ids,
                    MAX_RENEWED_DATASETS);
    for (size_t i = 0; i < request->n_dataset_ids; i++) {
        struct dataset_name name;
        if (!dataset_name_check(&name, call->caller.user->number, request->dataset_ids[i], error))
            return false;
        dataset_lease_renew(&call->server->datasets, name);
    }
    Recurd__V1__RenewDatasetsResponse response = RECURD__V1__RENEW_DATASETS_RESPONSE__INIT;
    response.lease_seconds = (double)call->server->settings.lease_milliseconds / 1000;
    call_respond(call, &response);
    return true;
}

static bool delete_dataset(struct call *call, const void *message, struct error *error)
{
    const Recurd__V1__DeleteDatasetRequest *request = message;
    const char *id = request->dataset_id;
    struct datasets *datasets = &call->server->datasets;
    struct user *owner =
        caller_choose_user(&call->caller, &call->server->users, request->owner, error);
    struct dataset_name name;
    if (!owner || !dataset_name_check(&name, owner->number, id, error))
        return false;
    if (datasets_job_needs(datasets, name.text))
        return FAIL(error, ERROR_PRECONDITION, "Cancel the job, or let it finish.",
                    "A job needs the data set %s", id);
    struct dataset_deletion deletion = datasets_delete(datasets, name.text);
    tmpfs_recount(&call->server->tmpfs);
    if (deletion.found == 0)
        return FAIL(error, ERROR_NOT_FOUND, "It was deleted, or gave way to a newer one.",
                    "The daemon has no data set %s", id);
    if (deletion.failure == EWOULDBLOCK)
        return FAIL(error, ERROR_PRECONDITION, "Delete it when that call has ended.",
                    "A call is using the data set %s", id);
    if (deletion.failure != 0)
        return FAIL(error, ERROR_INTERNAL, "Check the daemon's --state-dir.",
                    "Cannot delete the data set %s: %s", id, strerror(deletion.failure));
    call_respond(call, NULL);
    return true;
}

const struct method dataset_methods[] = {
    {RECURD_METHOD("ListDatasets"), REQUEST_TYPE(list_datasets), list_datasets,
     .is_reserved = true},
    {RECURD_METHOD("RenewDatasets"), REQUEST_TYPE(renew_datasets), renew_datasets,
     .is_reserved = true},
    {RECURD_METHOD("DeleteDataset"), REQUEST_TYPE(delete_dataset), delete_dataset,
     .is_reserved = true},
    {0},
};
