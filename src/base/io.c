#include "base/io.h"

#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <unistd.h>

bool read_all(int descriptor, void *data, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        errno = 0;
        ssize_t count = read(descriptor, (char *)data + done, bytes - done);
        if (count > 0)
            done += (size_t)count;
        else if (errno != EINTR)
            return false;
    }
    return true;
}

bool write_all(int descriptor, const void *data, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t count = write(descriptor, (const char *)data + done, bytes - done);
        if (count >= 0)
            done += (size_t)count;
        else if (errno != EINTR)
            return false;
    }
    return true;
}

bool sync_directory_of(const char *path)
{
    char copy[PATH_MAX];
    text_copy(copy, sizeof copy, path);
    int directory = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    /* Some file systems cannot synchronise a directory. */
    bool ok = directory >= 0 && (fsync(directory) == 0 || errno == EINVAL);
    int cause = ok ? 0 : errno;
    if (directory >= 0)
        close(directory);
    errno = cause;
    return ok;
}
