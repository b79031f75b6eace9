#include "base/io.h"

#include <errno.h>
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
