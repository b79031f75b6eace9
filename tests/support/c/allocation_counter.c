/* Preloaded into a daemon, it counts each process's allocations in the file named by its pid under
 * RECURD_ALLOCATIONS_DIR: two uint64, for all of them and for those that the program makes itself
 * and not in a library. */
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static _Atomic uint64_t *counts;
static uintptr_t program_start, program_end;

/* The program comes first. */
static int find_program(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void)size, (void)unused;
    for (int i = 0; i < object->dlpi_phnum; i++) {
        if (object->dlpi_phdr[i].p_type == PT_LOAD && (object->dlpi_phdr[i].p_flags & PF_X)) {
            program_start = object->dlpi_addr + object->dlpi_phdr[i].p_vaddr;
            program_end = program_start + object->dlpi_phdr[i].p_memsz;
        }
    }
    return 1;
}

__attribute__((constructor)) static void start_counting(void)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/%d", getenv("RECURD_ALLOCATIONS_DIR"), (int)getpid());
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0 || ftruncate(file, 2 * sizeof *counts) != 0)
        abort();
    dl_iterate_phdr(find_program, NULL);
    counts = mmap(NULL, 2 * sizeof *counts, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
}

static void count_call_from(const void *caller)
{
    if (!counts)
        return;
    counts[0]++;
    counts[1] += (uintptr_t)caller >= program_start && (uintptr_t)caller < program_end;
}

#define COUNTED(call) (count_call_from(__builtin_return_address(0)), (call))

// NOLINTBEGIN(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name)
void *__libc_malloc(size_t bytes);
void *__libc_calloc(size_t count, size_t bytes);
void *__libc_realloc(void *memory, size_t bytes);
void *__libc_memalign(size_t alignment, size_t bytes);

void *malloc(size_t bytes)
{
    return COUNTED(__libc_malloc(bytes));
}

void *calloc(size_t count, size_t bytes)
{
    return COUNTED(__libc_calloc(count, bytes));
}

void *realloc(void *memory, size_t bytes)
{
    return COUNTED(__libc_realloc(memory, bytes));
}

void *aligned_alloc(size_t alignment, size_t bytes)
{
    return COUNTED(__libc_memalign(alignment, bytes));
}

int posix_memalign(void **memory, size_t alignment, size_t bytes)
{
    *memory = COUNTED(__libc_memalign(alignment, bytes));
    return *memory ? 0 : ENOMEM;
}

void *mmap(void *at, size_t bytes, int access, int flags, int file, off_t offset)
{
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return (void *)COUNTED(syscall(SYS_mmap, at, bytes, access, flags, file, offset));
}
// NOLINTEND(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name)
