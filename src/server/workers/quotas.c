#include "server/workers/quotas.h"

#include "base/directories.h"
#include "server/workers/workspace_scan.h"

struct account quotas_memory_held(const struct leases *leases, const struct user *user)
{
    struct account held = {0};
    for (const struct lease *lease = leases->first; lease; lease = lease->next) {
        for (int use = 0; lease->owner == user && use < USE_COUNT; use++) {
            held.host_bytes[use] += lease->account.host_bytes[use];
            held.device_bytes[use] += lease->account.device_bytes[use];
        }
    }
    return held;
}

static bool fits(const char *side, const struct user *user, uint64_t needed, uint64_t held,
                 uint64_t quota, struct error *error)
{
    uint64_t available = quota - LESSER(held, quota);
    if (quota == 0 || needed <= available)
        return true;
    error_set(error, ERROR_EXHAUSTED, NULL,
              "The work needs %s more of %s memory, but \"%s\" has only %s left of a quota of %s",
              text_bytes(needed).text, side, user->name, text_bytes(available).text,
              text_bytes(quota).text);
    text_append(error->hint, sizeof error->hint,
                "Use a smaller batch or model, or ask an admin to raise --user-%s-memory.", side);
    error->needed_bytes = needed;
    error->available_bytes = available;
    error->is_quota = true;
    return false;
}

bool quotas_admit_memory(const struct users *users, const struct user *user, struct account held,
                         struct charge charge, struct error *error)
{
    struct quota quota = quota_of(users, user);
    return fits("host", user, charge.host_bytes, account_host_bytes(&held), quota.host_bytes,
                error) &&
           fits("device", user, charge.device_bytes, account_device_bytes(&held),
                quota.device_bytes, error);
}

static void count_file(void *users, const char *name, const char *path, const struct stat *status)
{
    (void)path;
    struct user *user = users_find_number(users, owner_of(name));
    uint64_t promised = dataset_counted_bytes(name, status);
    if (user)
        user->disk_bytes += promised ? promised : (uint64_t)status->st_size;
}

void quotas_count_disk(struct users *users)
{
    const struct worker_settings *places = &users->settings->worker;
    for (size_t i = 0; i < users->count; i++)
        users->users[i].disk_bytes = 0;
    visit_files(places->dataset_directory, count_file, users);
    visit_files(places->snapshot_directory, count_file, users);
    visit_files(places->checkpoint_directory, count_file, users);
    visit_files(places->model_directory, count_file, users);
}

/* Nothing is deleted unless that is enough. Data can be uploaded again, so it goes first. */
static bool make_room(struct leases *leases, struct datasets *datasets, struct user *user,
                      uint64_t bytes, uint64_t abandoned_bytes)
{
    if (datasets_evict(datasets, user->number, bytes))
        return true;
    if (bytes > abandoned_bytes && !datasets_evict(datasets, user->number, bytes - abandoned_bytes))
        return false;
    /* The unused data sets take less than `bytes`, so halving finds them all. */
    for (uint64_t part = bytes / 2 + 1; part > 0; part /= 2)
        while (datasets_evict(datasets, user->number, part))
            continue;
    uint64_t before = user->disk_bytes;
    quotas_count_disk(leases->users);
    uint64_t freed = before - LESSER(user->disk_bytes, before);
    return freed >= bytes || workspaces_evict(leases, user, bytes - freed);
}

static bool admit_disk(struct leases *leases, struct datasets *datasets, struct user *user,
                       uint64_t bytes, bool is_stored, const char *what, struct error *error)
{
    uint64_t quota = quota_of(leases->users, user).disk_bytes;
    if (quota == 0)
        return true;
    quotas_count_disk(leases->users);
    /* A model in memory is bounded by the memory. It counts once it is parked, and can then give
     * way. */
    struct workspace_bytes models = workspaces_measure(leases, user);
    uint64_t left_out = models.in_memory + (is_stored ? bytes : 0);
    uint64_t used = user->disk_bytes - LESSER(left_out, user->disk_bytes);
    uint64_t available = quota - LESSER(used, quota);
    if (bytes <= quota &&
        (bytes <= available ||
         make_room(leases, datasets, user, used - (quota - bytes), models.abandoned)))
        return true;
    error_set(
        error, ERROR_EXHAUSTED,
        "Delete what \"recurd jobs\", \"recurd models\" or \"recurd workspaces\" lists, or ask an "
        "admin to raise --user-disk.",
        "%s does not fit in the disk quota of \"%s\": %s of %s is in use, and it needs %s", what,
        user->name, text_bytes(used).text, text_bytes(quota).text, text_bytes(bytes).text);
    error->needed_bytes = bytes;
    error->available_bytes = available;
    error->is_quota = true;
    return false;
}

bool quotas_admit_disk(struct leases *leases, struct datasets *datasets, struct user *user,
                       uint64_t bytes, const char *what, struct error *error)
{
    return admit_disk(leases, datasets, user, bytes, false, what, error);
}

bool quotas_admit_stored(struct leases *leases, struct datasets *datasets, struct user *user,
                         uint64_t bytes, const char *what, struct error *error)
{
    return admit_disk(leases, datasets, user, bytes, true, what, error);
}
