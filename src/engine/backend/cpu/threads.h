/* A team of threads that spin briefly between tasks and then sleep. One thread leads it. */
#ifndef RECURD_ENGINE_BACKEND_CPU_THREADS_H
#define RECURD_ENGINE_BACKEND_CPU_THREADS_H

#include "base/error.h"

#define MAX_THREADS 64

struct team;

/* `size` counts the caller. Every member, the caller too, flushes denormal numbers to zero. */
struct team *team_create(int size, struct error *error);
void team_destroy(struct team *team);

/* How many shares are worth making of `items` that take about `operations` in all. Here and
 * below, a NULL team is the calling thread alone. */
int team_shares(const struct team *team, int64_t items, double operations);

struct share {
    int index;
    int64_t first, end;
};

/* Divides [0, items) evenly, calls `work` once for each share, and waits for them all. */
void team_run(struct team *team, int shares, int64_t items,
              void (*work)(const void *context, struct share share), const void *context);

#endif
