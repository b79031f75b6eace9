/* The daemon's devices, and which of them new work goes to. */
#ifndef RECURD_SERVER_DEVICES_H
#define RECURD_SERVER_DEVICES_H

#include "server/supervisor.h"

/* The first worker to open a card says which other cards there are. */
void devices_learn(struct server *server, struct supervisor *ready);

/* The one with the fewest open streams, and among those the most free memory. */
struct supervisor *devices_place(struct server *server);

bool devices_have_workers(const struct server *server);

#endif
