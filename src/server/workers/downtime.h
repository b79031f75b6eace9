/* Time in which the daemon did not run, because it was stopped or suspended or its machine slept.
 * No client could renew or fetch anything then, so it counts towards no expiry. */
#ifndef RECURD_SERVER_WORKERS_DOWNTIME_H
#define RECURD_SERVER_WORKERS_DOWNTIME_H

struct server;

/* Call it on every tick, and before anything is judged by its age. */
void downtime_discount(struct server *server);

#endif
