/* Fails an allocation, or garbles what a worker sends, when the probe says so. The linker sends the
 * daemon's own calls here, and not those of its libraries. */
#include "probe.h"
#include "wire/channel.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <sqlite3.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>

static bool count_down(_Atomic int64_t *countdown)
{
    return *countdown > 0 && atomic_fetch_sub(countdown, 1) == 1;
}

#define IS_DUE(countdown) (probe && count_down(&probe->countdown))
#define UNLESS_DUE(failure, call)                                                                  \
    (IS_DUE(allocations_to_failure) ? (errno = ENOMEM, (failure)) : (call))

// NOLINTBEGIN(bugprone-reserved-identifier)
void *__real_malloc(size_t bytes);
void *__real_calloc(size_t count, size_t bytes);
void *__real_realloc(void *memory, size_t bytes);
void *__real_aligned_alloc(size_t alignment, size_t bytes);
void *__real_mmap(void *at, size_t bytes, int access, int flags, int file, off_t offset);
bool __real_write_all(int descriptor, const void *data, size_t bytes);

void *__wrap_malloc(size_t bytes)
{
    return UNLESS_DUE(NULL, __real_malloc(bytes));
}

void *__wrap_calloc(size_t count, size_t bytes)
{
    return UNLESS_DUE(NULL, __real_calloc(count, bytes));
}

void *__wrap_realloc(void *memory, size_t bytes)
{
    return UNLESS_DUE(NULL, __real_realloc(memory, bytes));
}

void *__wrap_aligned_alloc(size_t alignment, size_t bytes)
{
    return UNLESS_DUE(NULL, __real_aligned_alloc(alignment, bytes));
}

void *__wrap_mmap(void *at, size_t bytes, int access, int flags, int file, off_t offset)
{
    return UNLESS_DUE(MAP_FAILED, __real_mmap(at, bytes, access, flags, file, offset));
}

static bool goes_to_server(int descriptor)
{
    char name[16] = "";
    prctl(PR_GET_NAME, name);
    return strcmp(name, "recurd-worker") == 0 &&
           (descriptor == CONTROL_DESCRIPTOR || descriptor == LEDGER_DESCRIPTOR);
}

bool __wrap_write_all(int descriptor, const void *data, size_t bytes)
{
    static uint8_t garbled[MAX_MESSAGE_BYTES];
    if (bytes == 0 || !goes_to_server(descriptor) || !IS_DUE(writes_to_garbling))
        return __real_write_all(descriptor, data, bytes);
    memcpy(garbled, data, bytes);
    size_t place = (size_t)probe->garbled_place % bytes;
    for (size_t i = 0; i < LESSER((size_t)probe->garbled_bytes, bytes - place); i++)
        garbled[place + i] = (uint8_t)(probe->garbled_value >> i % 8 * 8);
    return __real_write_all(descriptor, garbled, bytes);
}

static void *allocate_for_openssl(size_t bytes, const char *file, int line)
{
    (void)file, (void)line;
    return IS_DUE(library_allocations_to_failure) ? NULL : __real_malloc(bytes);
}
// NOLINTEND(bugprone-reserved-identifier)

static sqlite3_mem_methods sqlite_memory;

static void *allocate_for_sqlite(int bytes)
{
    return IS_DUE(library_allocations_to_failure) ? NULL : sqlite_memory.xMalloc(bytes);
}

__attribute__((constructor)) static void take_over_libraries(void)
{
    CRYPTO_set_mem_functions(allocate_for_openssl, NULL, NULL);
    sqlite3_config(SQLITE_CONFIG_GETMALLOC, &sqlite_memory);
    sqlite3_mem_methods methods = sqlite_memory;
    methods.xMalloc = allocate_for_sqlite;
    sqlite3_config(SQLITE_CONFIG_MALLOC, &methods);
}
