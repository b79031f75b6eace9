/* Fair shares of memory, by preemption. A user may take what nobody else wants, and gives it back
 * when someone does.
 *
 *
 * Work that has to wait for running work leaves a claim: a note of its user, and of the bytes that
 * it needs. The claim lapses after some seconds unless the work is refused again. Meanwhile, users
 * who hold more than the claimant start nothing more that is large, so what comes free goes to the
 * claimant. Streams and jobs are also preempted until the missing bytes are made up, beginning with
 * those of the user who holds most. Let
 *
 *     W = what the claimant holds + what the claim needs
 *     H = what another user holds, of which one task holds b
 *
 * all in the kind of memory that is short. That task may be preempted once it has run for
 *
 *     1 s    if W <= H - b, so that its user still holds as much as the claimant;
 *     1 s    if the claimant has nothing running, and 2 W <= H;
 *     60 s   if the claimant has nothing running, so that large models take turns.
 *
 * A user's jobs also give way after 1 s to that user's own calls and streams. A preempted job is
 * saved and queued again, and a preempted stream's client opens a new one, so no step is lost.
 * Either would be back before the claimant tries again. So its user starts nothing large until the
 * claimant holds W, or 12 s have passed. */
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
