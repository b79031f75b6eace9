/* Fair shares of memory. A user may take what nobody else wants, and gives it back when someone
 * does.
 *
 * Work that has to wait for running work makes a claim. While that stands, users who hold more than
 * the claimant start nothing large, so what comes free goes to the claimant. Streams and jobs are
 * also preempted for it, those of the user who holds most first:
 *   - after they have run for a second, if their user would still hold no less than the claimant;
 *   - likewise if the claimant has nothing running, and needs at most half of what that user holds;
 *   - after a minute if the claimant has nothing running, whatever it needs. So large work takes
 * turns. A user's jobs also give way to that user's own calls and streams. A preempted job is saved
 * and queued again, and a preempted stream's client goes on with a new one, so no step is lost.
 * Either comes back sooner than a refused call or job does, so its user starts nothing large until
 * the claim has been met. */
#ifndef RECURD_WORKER_SCHEDULING_FAIR_SHARES_H
#define RECURD_WORKER_SCHEDULING_FAIR_SHARES_H

#include "worker/scheduling/scheduler.h"

struct worker;

struct claim {
    uint32_t owner;
    bool is_for_job;
    bool is_of_device;
    uint64_t needed_bytes;
    uint64_t missing_bytes;   /* that preempted work has yet to make up */
    uint64_t room_version;    /* the scheduler's; once that rises, the claimant tries again */
    uint64_t ends_at;         /* monotonic microseconds */
    uint64_t met_bytes;       /* what its owner holds once it has been met */
    uint32_t preempted_owner; /* who last gave way to it */
    uint64_t yields_until;    /* 0 if nobody is staying back */
};

struct claims {
    size_t count;
    struct claim all[MAX_SHARES];
    uint64_t next_check_at;
};

/* For work that has been refused with `fits_later`. */
void claims_make(struct worker *worker, uint32_t owner, bool is_for_job,
                 const struct error *refusal);
/* Whether work that has not begun must leave memory to another's claim. */
bool claims_forbid(struct worker *worker, uint32_t owner, bool is_for_job);
/* Whether memory is being kept for a claimant. The scheduler hears of room when that ends. */
bool claims_keep_room(const struct claims *claims);
/* Preempts what is due, and ends old claims. Returns the milliseconds until it is to be called
 * again, or -1. */
int claims_run(struct worker *worker);

/* What a user's workspaces have on the ledger, host and device together. */
uint64_t memory_held_by(const struct worker *worker, uint32_t owner);

#endif
