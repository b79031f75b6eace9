#include "cli/backup/archive.h"

#include "base/directories.h"
#include "base/io.h"
#include "server/storage/database.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define HEXADECIMAL "0123456789abcdef"
#define MAX_ENTRIES (1u << 20)

const char *const archive_parts[PART_COUNT] = {DATASETS_PART, (DATASET_LEASES_PART), "jobs",
                                               "workspaces", MODELS_NAME};

void archive_explain(const char *verb, const char *path, struct error *error)
{
    const char *hint = errno == EMFILE ? "Raise ulimit -Hn above the number of the daemon's files."
                                       : "Check its permissions, and the free space.";
    error_set(error, ERROR_PRECONDITION, hint, "Cannot %s %s: %s", verb, path, strerror(errno));
}

struct file_path path_join(const char *directory, const char *name)
{
    struct file_path path = {""};
    if (!text_append(path.text, sizeof path.text, "%s/%s", directory, name))
        path.text[0] = '\0';
    return path;
}

bool directory_check_empty(const char *directory, const char *spared, struct error *error)
{
    DIR *entries = opendir(directory);
    if (!entries)
        return FAIL_ON_FILE("open", directory, error);
    bool ok = true;
    for (const struct dirent *entry; ok && (entry = readdir(entries));) {
        const char *name = entry->d_name;
        ok = strcmp(name, ".") == 0 || strcmp(name, "..") == 0 || strcmp(name, "lost+found") == 0 ||
             (spared && strcmp(name, spared) == 0) ||
             FAIL(error, ERROR_EXISTS, "Name a new directory, or move this one aside.",
                  "%s is not empty: it holds \"%s\"", directory, name);
    }
    closedir(entries);
    return ok;
}

bool archive_is_name(const char *name)
{
    size_t part_length = strcspn(name, "/");
    const char *file = name + part_length + (name[part_length] == '/');
    for (size_t i = 0; i < PART_COUNT; i++)
        if (strlen(archive_parts[i]) == part_length &&
            strncmp(name, archive_parts[i], part_length) == 0)
            return owner_of(file) != NO_OWNER && !strstr(file, PARTIAL_SUFFIX) &&
                   strlen(name) < sizeof((struct archive_entry *)0)->name &&
                   !file[strspn(file, HEXADECIMAL "ghijklmnopqrstuvwxyz.-")];
    return strcmp(name, DATABASE_NAME) == 0;
}

bool archive_add(struct archive *archive, const char *name, int descriptor, struct error *error)
{
    if (archive->count == archive->capacity) {
        size_t capacity = GREATER(2 * archive->capacity, 64);
        void *grown = capacity <= MAX_ENTRIES
                          ? realloc(archive->entries, capacity * sizeof *archive->entries)
                          : NULL;
        if (!grown && descriptor >= 0)
            close(descriptor);
        if (!grown)
            return FAIL(error, ERROR_EXHAUSTED, "Delete old data sets and jobs.",
                        "There is no room to list more than %zu files", archive->count);
        archive->entries = grown;
        archive->capacity = capacity;
    }
    struct archive_entry *entry = &archive->entries[archive->count++];
    *entry = (struct archive_entry){.descriptor = descriptor};
    text_copy(entry->name, sizeof entry->name, name);
    return true;
}

bool archive_open(struct archive_entry *entry, const char *directory, struct error *error)
{
    struct file_path path = path_join(directory, entry->name);
    entry->descriptor = open(path.text, O_RDONLY | O_CLOEXEC);
    return entry->descriptor >= 0 || FAIL_ON_FILE("read", path.text, error);
}

/* `copy` is -1 for none. */
static bool digest_and_copy(struct archive *archive, struct archive_entry *entry,
                            EVP_MD_CTX *digest, int copy, const char *copy_path,
                            struct error *error)
{
    static char piece[MIB];
    for (ssize_t count; (count = read(entry->descriptor, piece, sizeof piece)) != 0;) {
        if (count < 0)
            return FAIL_ON_FILE("read", entry->name, error);
        if (copy >= 0 && !write_all(copy, piece, (size_t)count))
            return FAIL_ON_FILE("write", copy_path, error);
        EVP_DigestUpdate(digest, piece, (size_t)count);
        archive->bytes += (uint64_t)count;
    }
    uint8_t sum[EVP_MAX_MD_SIZE];
    EVP_DigestFinal_ex(digest, sum, NULL);
    for (size_t i = 0; i < CHECKSUM_DIGITS / 2; i++)
        snprintf(entry->checksum + 2 * i, 3, "%02x", sum[i]);
    return copy < 0 || fsync(copy) == 0 || FAIL_ON_FILE("write", copy_path, error);
}

bool archive_read(struct archive *archive, struct archive_entry *entry, const char *directory,
                  struct error *error)
{
    struct file_path path = path_join(directory ? directory : "", entry->name);
    int copy = directory ? open(path.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600) : -1;
    if (directory && copy < 0)
        return FAIL_ON_FILE("write", path.text, error);
    EVP_MD_CTX *digest = EVP_MD_CTX_new();
    bool ok =
        (digest && EVP_DigestInit_ex(digest, EVP_sha256(), NULL)) || FAIL_OUT_OF_MEMORY(error);
    ok = ok && digest_and_copy(archive, entry, digest, copy, path.text, error);
    EVP_MD_CTX_free(digest);
    if (copy >= 0)
        close(copy);
    close(entry->descriptor);
    entry->descriptor = -1;
    return ok;
}

void archive_free(struct archive *archive)
{
    for (size_t i = 0; i < archive->count; i++)
        if (archive->entries[i].descriptor >= 0)
            close(archive->entries[i].descriptor);
    free(archive->entries);
}

bool archive_make_parts(const char *directory, struct error *error)
{
    for (size_t i = 0; i < PART_COUNT; i++)
        if (!make_directories(path_join(directory, archive_parts[i]).text, error))
            return false;
    return true;
}

bool archive_sync_parts(const char *directory, struct error *error)
{
    for (size_t i = 0; i < PART_COUNT; i++) {
        struct file_path part = path_join(directory, archive_parts[i]);
        if (!sync_directory_of(path_join(part.text, "any").text))
            return FAIL_ON_FILE("write", part.text, error);
    }
    return true;
}

static void remove_file(void *unused, const char *name, const char *path, const struct stat *status)
{
    (void)unused, (void)name, (void)status;
    unlink(path);
}

void archive_remove(const char *directory)
{
    static const char *const files[] = {MANIFEST_NAME, MANIFEST_NAME PARTIAL_SUFFIX, DATABASE_NAME};
    for (size_t i = 0; i < COUNT_OF(files); i++)
        unlink(path_join(directory, files[i]).text);
    for (size_t i = 0; i < PART_COUNT; i++) {
        struct file_path part = path_join(directory, archive_parts[i]);
        visit_files(part.text, remove_file, NULL);
        rmdir(part.text);
    }
    rmdir(directory);
}

bool archive_write_manifest(const struct archive *archive, const char *directory,
                            struct error *error)
{
    struct file_path partial = path_join(directory, MANIFEST_NAME PARTIAL_SUFFIX);
    struct file_path path = path_join(directory, MANIFEST_NAME);
    FILE *file = fopen(partial.text, "wxe");
    bool ok = file != NULL;
    for (size_t i = 0; ok && i < archive->count; i++)
        ok = fprintf(file, "%s  %s\n", archive->entries[i].checksum, archive->entries[i].name) >= 0;
    ok = (ok && fflush(file) == 0 && fsync(fileno(file)) == 0 &&
          rename(partial.text, path.text) == 0 && sync_directory_of(path.text) &&
          sync_directory_of(directory)) ||
         FAIL_ON_FILE("write", path.text, error);
    if (file)
        fclose(file);
    return ok;
}

static bool read_manifest_line(struct archive *archive, char *line, struct error *error)
{
    strsep(&(char *){line}, "\r\n");
    if (strspn(line, HEXADECIMAL) != CHECKSUM_DIGITS ||
        strncmp(line + CHECKSUM_DIGITS, "  ", 2) != 0 ||
        !archive_is_name(line + CHECKSUM_DIGITS + 2))
        return FAIL(error, ERROR_DATA_LOSS, "Use another backup.",
                    "The backup is damaged or was cut short, at line %zu of " MANIFEST_NAME,
                    archive->count + 1);
    if (!archive_add(archive, line + CHECKSUM_DIGITS + 2, -1, error))
        return false;
    memcpy(archive->entries[archive->count - 1].checksum, line, CHECKSUM_DIGITS);
    return true;
}

bool archive_read_manifest(struct archive *archive, const char *directory, struct error *error)
{
    struct file_path path = path_join(directory, MANIFEST_NAME);
    FILE *file = fopen(path.text, "re");
    if (!file && errno != ENOENT)
        return FAIL_ON_FILE("read", path.text, error);
    bool ok = true;
    for (char line[512]; ok && file && fgets(line, sizeof line, file);)
        ok = read_manifest_line(archive, line, error);
    if (file)
        fclose(file);
    bool is_whole =
        archive->count > 0 && strcmp(archive->entries[archive->count - 1].name, DATABASE_NAME) == 0;
    return ok && (is_whole || FAIL(error, ERROR_DATA_LOSS, "Check the path, or use another backup.",
                                   "%s is not a backup, or was cut short: it has no complete "
                                   "list of checksums",
                                   directory));
}
