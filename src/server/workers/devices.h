/* The daemon's devices, and which of them new work goes to. */
#ifndef RECURD_SERVER_WORKERS_DEVICES_H
#define RECURD_SERVER_WORKERS_DEVICES_H

#include "server/workers/supervisor.h"

/* The first worker to open a card says which other cards there are. */
void devices_learn(struct server *server, struct supervisor *ready);

/* The one with the fewest streams and jobs, and among those the most free memory. */
struct supervisor *devices_place(struct server *server);

bool devices_have_workers(const struct server *server);
bool devices_are_all_drained(const struct server *server);

/* A set of devices has a bit for each place in the server's list. An empty name is all of them. */
bool devices_choose(const struct server *server, const char *name, uint32_t *set,
                    struct error *error);
/* Stores that they are drained, or no longer are, and starts to empty them. */
bool devices_drain(struct server *server, uint32_t set, bool drains, struct error *error);
bool devices_read_drained(struct server *server, struct error *error);

#endif
