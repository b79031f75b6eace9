#include "server/workers/downtime.h"

#include "server/server.h"

/* Ticks are at most a quarter of a lease apart, and at most this. */
#define LONGEST_TICK_SECONDS 5.0

void downtime_discount(struct server *server)
{
    double now = wall_clock_seconds(), gap = now - server->state.running_at;
    double tick = LESSER((double)server->settings.lease_milliseconds / 4000, LONGEST_TICK_SECONDS);
    server->state.running_at = now;
    if (gap < 2 * tick)
        return;
    state_postpone_expiry(&server->state, gap);
    jobs_postpone_expiry(server, gap);
    for (struct lease *lease = server->leases; lease; lease = lease->next)
        lease_renew(server, lease);
}
