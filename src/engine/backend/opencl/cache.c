#include "engine/backend/opencl/cache.h"

#include "base/io.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

/* The contents follow. */
struct header {
    char key[sizeof((struct cache_entry *)0)->key];
    uint64_t checksum;
};

static unsigned long checksum(const void *data, size_t bytes)
{
    return crc32_z(0, data, bytes);
}

void cache_locate(struct cache_entry *entry, const char *model, const char *version,
                  const char *source)
{
    static const struct {
        const char *variable, *below;
    } homes[] = {
        {"CACHE_DIRECTORY", ""}, {"XDG_CACHE_HOME", "/recurd"}, {"HOME", "/.cache/recurd"}};
    memset(entry, 0, sizeof *entry);
    text_append(entry->key, sizeof entry->key, "source %zu %08lx, %s, %s", strlen(source),
                checksum(source, strlen(source)), model, version);
    for (size_t i = 0; i < COUNT_OF(homes) && !entry->path[0]; i++) {
        const char *home = getenv(homes[i].variable);
        if (home && home[0] == '/' &&
            !text_append(entry->path, sizeof entry->path, "%s%s/kernels/%08lx.bin", home,
                         homes[i].below, checksum(model, strlen(model))))
            entry->path[0] = '\0';
    }
}

static unsigned char *read_contents(int file, const struct cache_entry *entry, size_t *bytes)
{
    struct stat facts;
    struct header header;
    if (fstat(file, &facts) != 0 || !S_ISREG(facts.st_mode) || facts.st_uid != geteuid() ||
        facts.st_mode & (S_IWGRP | S_IWOTH) || !read_all(file, &header, sizeof header) ||
        memcmp(header.key, entry->key, sizeof header.key) != 0)
        return NULL;
    *bytes = (size_t)facts.st_size - sizeof header;
    unsigned char *contents = *bytes > 0 && *bytes <= MAX_CACHED_BYTES ? malloc(*bytes) : NULL;
    if (contents && read_all(file, contents, *bytes) &&
        checksum(contents, *bytes) == header.checksum)
        return contents;
    free(contents);
    return NULL;
}

unsigned char *cache_read(const struct cache_entry *entry, size_t *bytes)
{
    int file = open(entry->path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (file < 0)
        return NULL;
    unsigned char *contents = read_contents(file, entry, bytes);
    close(file);
    return contents;
}

/* Several workers may write at once. A file that a crash leaves unfinished fails its checksum. */
bool cache_write(const struct cache_entry *entry, const unsigned char *contents, size_t bytes)
{
    char partial[PATH_MAX + 8] = "";
    text_append(partial, sizeof partial, "%s.XXXXXX", entry->path);
    for (char *slash = strchr(partial + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(partial, S_IRWXU);
        *slash = '/';
    }
    int file = mkostemp(partial, O_CLOEXEC);
    if (file < 0)
        return false;
    struct header header = {.checksum = checksum(contents, bytes)};
    memcpy(header.key, entry->key, sizeof header.key);
    bool ok = write_all(file, &header, sizeof header) && write_all(file, contents, bytes) &&
              rename(partial, entry->path) == 0;
    int cause = errno;
    if (!ok)
        unlink(partial);
    close(file);
    errno = cause;
    return ok;
}
