/* A step that lasts for as long as a test wants: see RECURD_FAKE_CUDA_STALL_FILE. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/sim.h"

#define SLEEP_MICROSECONDS 1000

static struct {
    bool is_on;
    int stream;
    uint64_t after; /* the stream's last work that can still end */
} stall;

static const char *stall_file(void)
{
    const char *path = getenv("RECURD_FAKE_CUDA_STALL_FILE");
    return path && access(path, F_OK) == 0 ? path : NULL;
}

void sim_stall_if_asked(int stream)
{
    const char *path = stall_file();
    FILE *file = path && !stall.is_on ? fopen(path, "r+e") : NULL;
    if (!file)
        return;
    stall.is_on = true;
    stall.stream = stream;
    stall.after = sim_stream_clock(stream).after[stream];
    fputs("stalled\n", file);
    fclose(file);
}

bool sim_is_stalled(const struct sim_clock *clock)
{
    stall.is_on = stall.is_on && stall_file();
    return stall.is_on && clock->after[stall.stream] > stall.after;
}

void sim_outlast_stall(const struct sim_clock *clock)
{
    while (sim_is_stalled(clock))
        usleep(SLEEP_MICROSECONDS);
}
