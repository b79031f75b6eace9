#include "memory/slots.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

size_t slots_bytes(uint32_t request_slots)
{
    return (REPLY_SLOTS + request_slots) * MAX_MESSAGE_BYTES;
}

static off_t region_offset(uint32_t region)
{
    return (off_t)(region * slots_bytes(MAX_REQUEST_SLOTS));
}

int slots_create_file(struct error *error)
{
    int file = memfd_create("recurd-slots", MFD_CLOEXEC);
    if (file >= 0 && ftruncate(file, region_offset(MAX_STREAMS)) == 0)
        return file;
    error_set(error, ERROR_EXHAUSTED, "Check the limits on open files and file size (ulimit -a).",
              "Cannot create shared memory: %s", strerror(errno));
    if (file >= 0)
        close(file);
    return -1;
}

bool slots_map(struct slots *slots, int file, uint32_t region, uint32_t request_slots,
               struct error *error)
{
    void *memory = mmap(NULL, slots_bytes(request_slots), PROT_READ | PROT_WRITE, MAP_SHARED, file,
                        region_offset(region));
    if (memory == MAP_FAILED)
        return FAIL_OUT_OF_MEMORY(error);
    *slots = (struct slots){memory, region, request_slots};
    return true;
}

void slots_unmap(struct slots *slots)
{
    if (slots->memory)
        munmap(slots->memory, slots_bytes(slots->request_slots));
    slots->memory = NULL;
}

void slots_discard(int file, uint32_t region)
{
    fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, region_offset(region),
              region_offset(1));
}

uint8_t *slots_request(const struct slots *slots, uint64_t message)
{
    return slots->memory + (REPLY_SLOTS + message % slots->request_slots) * MAX_MESSAGE_BYTES;
}

uint8_t *slots_reply(const struct slots *slots, uint64_t message)
{
    return slots->memory + message % REPLY_SLOTS * MAX_MESSAGE_BYTES;
}
