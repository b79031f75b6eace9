/* Notes each pair of basic blocks that has run one after the other. */
#include "probe.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

struct probe *probe;

__attribute__((constructor)) static void open_probe(void)
{
    const char *path = getenv("RECURD_PROBE_FILE");
    if (!path)
        return;
    int file = open(path, O_RDWR | O_CLOEXEC);
    void *memory = mmap(NULL, sizeof *probe, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (memory == MAP_FAILED)
        abort();
    close(file);
    probe = memory;
}

/* The compiler calls it in every block. */
// NOLINTNEXTLINE(bugprone-reserved-identifier)
__attribute__((no_sanitize("address", "undefined"))) void __sanitizer_cov_trace_pc(void)
{
    static _Thread_local uintptr_t previous;
    if (!probe)
        return;
    uintptr_t offset = (uintptr_t)__builtin_return_address(0) - (uintptr_t)open_probe;
    uintptr_t block = offset * 0x9e3779b97f4a7c15 >> 40;
    uint8_t *edge = &probe->edges[(block ^ previous) % EDGE_PLACES];
    previous = block >> 1;
    if (!*edge) {
        *edge = 1;
        probe->edges_found++;
    }
}
