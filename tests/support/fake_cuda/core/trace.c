/* What a daemon's worker does, for a test to count: see RECURD_FAKE_CUDA_TRACE_FILE. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/sim.h"

void sim_trace(const char *event, size_t number)
{
    const char *path = getenv("RECURD_FAKE_CUDA_TRACE_FILE");
    int file = path ? open(path, O_WRONLY | O_APPEND | O_CLOEXEC) : -1;
    if (file < 0)
        return;
    dprintf(file, "%s %zu\n", event, number);
    close(file);
}
