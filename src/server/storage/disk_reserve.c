#include "server/storage/disk_reserve.h"

#include "base/text.h"
#include "base/util.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* Enough for a whole write-ahead log, its checkpoint, and the largest plan of a job. */
#define RESERVE_BYTES (4 * MIB)
#define MAX_PARTS_OF_DISK 16
#define PIECE_BYTES (32 * KIB)

void reserve_open(struct reserve *reserve, const char *directory)
{
    char path[PATH_MAX] = "";
    text_append(path, sizeof path, "%s/" RESERVE_NAME, directory);
    *reserve = (struct reserve){open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600),
                                .wanted_bytes = RESERVE_BYTES};
    struct stat status;
    struct statvfs disk;
    if (reserve->descriptor < 0)
        return;
    if (fstat(reserve->descriptor, &status) == 0)
        reserve->bytes = (uint64_t)status.st_size;
    if (fstatvfs(reserve->descriptor, &disk) == 0 && disk.f_blocks > 0)
        reserve->wanted_bytes =
            LESSER(RESERVE_BYTES, (uint64_t)disk.f_blocks * disk.f_frsize / MAX_PARTS_OF_DISK);
}

void reserve_close(struct reserve *reserve)
{
    if (reserve->descriptor >= 0)
        close(reserve->descriptor);
    reserve->descriptor = -1;
}

bool reserve_release(struct reserve *reserve)
{
    if (reserve->descriptor < 0 || reserve->bytes == 0 || ftruncate(reserve->descriptor, 0) != 0)
        return false;
    reserve->bytes = 0;
    /* A journalling file system gives the blocks out again only after a commit. */
    fsync(reserve->descriptor);
    return true;
}

void reserve_refill(struct reserve *reserve)
{
    while (reserve->descriptor >= 0 && reserve->bytes < reserve->wanted_bytes &&
           posix_fallocate(reserve->descriptor, (off_t)reserve->bytes, PIECE_BYTES) == 0)
        reserve->bytes += PIECE_BYTES;
}
