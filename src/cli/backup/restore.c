/* The files are gathered aside and moved in at the end, so that no daemon starts on half of them.
 */
#include "cli/backup/steps.h"

#include "base/directories.h"
#include "base/io.h"
#include "server/storage/database.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define STAGING_NAME "restore" PARTIAL_SUFFIX

/* With a directory, it copies too: the disk may not give the same bytes twice. */
static bool verify(struct archive *archive, const char *backup, const char *directory,
                   struct error *error)
{
    archive->bytes = 0;
    for (size_t i = 0; i < archive->count; i++) {
        struct archive_entry *listed = &archive->entries[i], found = *listed;
        if (access(path_join(backup, listed->name).text, F_OK) != 0 && errno == ENOENT)
            return FAIL(error, ERROR_DATA_LOSS, "Use another backup.",
                        "The backup was cut short: %s is missing", listed->name);
        if (!archive_open(&found, backup, error) ||
            !archive_read(archive, &found, directory, error))
            return false;
        if (strcmp(found.checksum, listed->checksum) != 0)
            return FAIL(error, ERROR_DATA_LOSS, "Use another backup.",
                        "The backup is damaged: %s does not match its checksum", listed->name);
    }
    return true;
}

/* Root may restore into a directory that belongs to the daemon's user. */
static bool hand_over(const struct archive *archive, const char *state, const char *staging,
                      struct error *error)
{
    struct stat owner;
    if (geteuid() != 0 || stat(state, &owner) != 0 || owner.st_uid == 0)
        return true;
    bool ok = lchown(path_join(state, "lock").text, owner.st_uid, owner.st_gid) == 0;
    for (size_t i = 0; ok && i < archive->count + PART_COUNT; i++) {
        const char *name =
            i < archive->count ? archive->entries[i].name : archive_parts[i - archive->count];
        ok = lchown(path_join(staging, name).text, owner.st_uid, owner.st_gid) == 0;
    }
    return ok || FAIL_ON_FILE("give its owner the files in", state, error);
}

static bool move_in(const char *staging, const char *state, struct error *error)
{
    for (size_t i = 0; i <= PART_COUNT; i++) {
        const char *name = i < PART_COUNT ? archive_parts[i] : DATABASE_NAME;
        struct file_path path = path_join(state, name);
        if (rename(path_join(staging, name).text, path.text) != 0 || !sync_directory_of(path.text))
            return FAIL_ON_FILE("write", path.text, error);
    }
    return true;
}

static bool copy_in(struct archive *archive, const char *backup, const char *state,
                    struct restored_tokens *tokens, struct error *error)
{
    struct file_path staging = path_join(state, STAGING_NAME);
    bool ok = archive_make_parts(staging.text, error) &&
              verify(archive, backup, staging.text, error) &&
              backup_revoke_tokens(staging.text, tokens, error) &&
              archive_sync_parts(staging.text, error) &&
              hand_over(archive, state, staging.text, error) && move_in(staging.text, state, error);
    archive_remove(staging.text);
    return ok;
}

bool backup_restore(struct state_directory *state, const char *backup, struct archive *archive,
                    struct restored_tokens *tokens, struct error *error)
{
    const char *directory = state->directory;
    if (!archive_read_manifest(archive, backup, error) || !verify(archive, backup, NULL, error) ||
        !make_directories(directory, error))
        return false;
    /* No lock is left behind in a directory that was never a daemon's. */
    if (access(path_join(directory, "lock").text, F_OK) != 0 &&
        !directory_check_empty(directory, NULL, error))
        return false;
    if (!state_lock(state, error)) {
        text_copy(error->hint, sizeof error->hint, "Stop the daemon, and run this as its user.");
        return false;
    }
    bool ok = directory_check_empty(directory, "lock", error) &&
              copy_in(archive, backup, directory, tokens, error);
    close(state->lock);
    return ok;
}
