#include "server/storage/dataset_leases.h"

#include "base/directories.h"
#include "base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

struct lease_path {
    char text[PATH_MAX];
};

static struct lease_path path_of(const struct datasets *datasets, const char *name)
{
    struct lease_path path = {""};
    text_append(path.text, sizeof path.text, "%s" DATASET_LEASES_SUFFIX "/%s",
                datasets->state->settings->worker.dataset_directory, name);
    return path;
}

bool dataset_lease_add(const struct datasets *datasets, struct dataset_name name,
                       struct error *error)
{
    struct lease_path path = path_of(datasets, name.text);
    int file = open(path.text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0) {
        dataset_explain_failure(path.text, error);
        return false;
    }
    futimens(file, NULL);
    close(file);
    return true;
}

void dataset_lease_renew(const struct datasets *datasets, struct dataset_name name)
{
    utimensat(AT_FDCWD, path_of(datasets, name.text).text, NULL, 0);
}

bool dataset_lease_remove(const struct datasets *datasets, struct dataset_name name,
                          struct error *error)
{
    struct lease_path path = path_of(datasets, name.text);
    if (unlink(path.text) == 0 || errno == ENOENT)
        return true;
    dataset_explain_failure(path.text, error);
    return false;
}

bool dataset_leases_sync(const struct datasets *datasets, struct error *error)
{
    struct lease_path path = path_of(datasets, "any");
    if (sync_directory_of(path.text))
        return true;
    dataset_explain_failure(path_of(datasets, "").text, error);
    return false;
}

bool dataset_is_temporary(const struct datasets *datasets, struct dataset_name name)
{
    return access(path_of(datasets, name.text).text, F_OK) == 0;
}

/* Every pass judges by the same moment, so that a lease cannot go without its data set. */
struct lapse {
    const struct datasets *datasets;
    double renewed_by;
    bool is_found;
};

static bool has_lapsed(const struct lapse *lapse, const struct stat *lease)
{
    return (double)lease->st_mtim.tv_sec + (double)lease->st_mtim.tv_nsec / 1e9 <=
           lapse->renewed_by;
}

static void note_lease(void *owner, const char *name, const char *path, const struct stat *status)
{
    (void)path;
    struct lapse *lapse = owner;
    lapse->is_found |= dataset_name_skip(name) && has_lapsed(lapse, status);
}

static void remove_dataset(void *owner, const char *file_name, const char *path,
                           const struct stat *status)
{
    const struct lapse *lapse = owner;
    struct dataset_name name;
    struct stat lease;
    text_copy(name.text, sizeof name.text, file_name);
    if (dataset_counted_bytes(file_name, status) > 0 &&
        stat(path_of(lapse->datasets, name.text).text, &lease) == 0 && has_lapsed(lapse, &lease) &&
        !datasets_remove_if_unused(lapse->datasets, path))
        dataset_lease_renew(lapse->datasets, name);
}

static void remove_lease(void *owner, const char *name, const char *path, const struct stat *status)
{
    if (dataset_name_skip(name) && has_lapsed(owner, status))
        unlink(path);
}

bool dataset_leases_expire(struct datasets *datasets)
{
    const struct settings *settings = datasets->state->settings;
    struct lapse lapse = {datasets, .renewed_by = wall_clock_seconds() -
                                                  (double)settings->lease_milliseconds / 1000};
    struct lease_path leases = path_of(datasets, "");
    /* Nobody could renew while the daemon was down. */
    if (lapse.renewed_by >= datasets->opened_at)
        visit_files(leases.text, note_lease, &lapse);
    if (!lapse.is_found)
        return false;
    visit_files(settings->worker.dataset_directory, remove_dataset, &lapse);
    visit_files(leases.text, remove_lease, &lapse);
    datasets_recount(datasets);
    return true;
}
