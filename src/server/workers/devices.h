/* The daemon's devices, each with its supervisor. */
#ifndef RECURD_SERVER_WORKERS_DEVICES_H
#define RECURD_SERVER_WORKERS_DEVICES_H

#include "server/workers/supervisor.h"

struct devices {
    struct supervisor_context context;
    struct database *database;
    struct supervisor items[MAX_GPUS];
    size_t count;
    uint32_t drained; /* a bit for each place, even those of GPUs not yet found */
};

/* Adds the first device. The context's fields down to `owner` must be set. */
bool devices_open(struct devices *devices, struct database *database, struct error *error);
/* The first worker to open a GPU says which other GPUs there are. */
void devices_learn(struct devices *devices, struct supervisor *ready);

/* Kills a worker that has hung. After --idle-release without a call, or once it is drained, parks
 * every workspace and then lets the worker exit. */
void device_tick(struct supervisor *device);
void devices_tick(struct devices *devices);
/* Takes no more work, and tells every worker to park its workspaces and exit. */
void devices_stop(struct devices *devices);

bool devices_have_workers(const struct devices *devices);
bool devices_are_all_drained(const struct devices *devices);

/* A set of devices has a bit for each place in the list. An empty name is all of them. */
bool devices_choose(const struct devices *devices, const char *name, uint32_t *set,
                    struct error *error);
/* Stores that they are drained, or no longer are. The next ticks empty them. */
bool devices_drain(struct devices *devices, uint32_t set, bool drains, struct error *error);

#endif
