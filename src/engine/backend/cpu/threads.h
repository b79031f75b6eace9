/* A team of threads that spin briefly between tasks and then sleep. One thread leads it. Several
 * teams may have the same members, and each leader then takes those that are free. */
#ifndef RECURD_ENGINE_BACKEND_CPU_THREADS_H
#define RECURD_ENGINE_BACKEND_CPU_THREADS_H

#include "base/error.h"

#define MAX_THREADS 64

struct team;

/* `size` counts the caller. Every member, the caller too, flushes denormal numbers to zero. */
struct team *team_create(int size, struct error *error);
/* With the members of `first`, which must outlast it. Its leader calls flush_denormals. */
struct team *team_for_another_leader(const struct team *first, struct error *error);
void team_destroy(struct team *team);
void flush_denormals(void);

/* So many leaders each need a core. The cores that are left go to the wide ones among them. */
void team_divide(struct team *team, int leaders, int wide_leaders);
/* How long the members have worked for this leader since the last call. */
uint64_t team_take_helped_microseconds(struct team *team);

/* How many shares are worth making of `items` that take about `operations` in all. Here and
 * below, a NULL team is the calling thread alone. */
int team_shares(const struct team *team, int64_t items, double operations);
/* The same, but no more than could now run at once. It varies, so no memory may depend on it. */
int team_shares_now(const struct team *team, int64_t items, double operations);

struct share {
    int index;
    int64_t first, end;
};

/* Divides [0, items) evenly, calls `work` once for each share, and waits for them all. */
void team_run(struct team *team, int shares, int64_t items,
              void (*work)(const void *context, struct share share), const void *context);

#endif
