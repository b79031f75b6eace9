/* A step that lasts for as long as a test wants: see RECURD_FAKE_CUDA_STALL_FILE. */
#include <stdatomic.h>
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

void sim_block_if_asked(void)
{
    static atomic_flag is_blocked = ATOMIC_FLAG_INIT;
    const char *path = getenv("RECURD_FAKE_CUDA_FULL_QUEUE_FILE");
    FILE *file = path ? fopen(path, "r+e") : NULL;
    if (!file)
        return;
    bool blocks = !atomic_flag_test_and_set(&is_blocked);
    if (blocks)
        fputs("blocked\n", file);
    fclose(file);
    while (blocks && access(path, F_OK) == 0)
        usleep(SLEEP_MICROSECONDS);
    if (blocks)
        atomic_flag_clear(&is_blocked);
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
