#include "engine/backend/cpu/threads.h"

#include "base/util.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

/* Waking a thread takes tens of microseconds, which is about this much arithmetic. */
#define OPERATIONS_PER_SHARE 1e6
#define SPIN_MICROSECONDS 200
#define LOOKS_BETWEEN_YIELDS 64
#define STACK_BYTES (256 * KIB)

/* A state that one thread waits on. */
struct signal {
    alignas(64) atomic_uint state;
};

enum {
    SIGNAL_CLEAR,
    SIGNAL_RAISED,
    SIGNAL_SLEPT_ON /* and clear */
};

/* A thread that helps whichever leader has claimed it. */
struct member {
    /* Whoever clears `offered` does the part, so nobody waits for a thread that has no core. */
    struct signal offered, finished;
    struct part {
        void (*work)(const void *context, struct share share); /* NULL ends the member */
        const void *context;
        int64_t items;
        int shares, first, stride;
    } part;
    uint64_t nanoseconds; /* that it took */
    pthread_t thread;
};

struct crew {
    int size;                   /* with one leader */
    _Atomic uint64_t unclaimed; /* a bit for each member */
    atomic_int kept_back;       /* members whose cores other leaders have */
    atomic_int most_each;       /* members for one leader */
    struct member members[MAX_THREADS - 1];
};

struct team {
    struct crew *crew;
    bool owns_crew;
    _Atomic uint64_t helped_nanoseconds;
};

static void raise_signal(struct signal *signal)
{
    if (atomic_exchange(&signal->state, SIGNAL_RAISED) == SIGNAL_SLEPT_ON)
        syscall(SYS_futex, &signal->state, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

static bool change_signal(struct signal *signal, unsigned from, unsigned to)
{
    return atomic_load(&signal->state) == from &&
           atomic_compare_exchange_strong(&signal->state, &from, to);
}

static bool take_signal(struct signal *signal)
{
    return change_signal(signal, SIGNAL_RAISED, SIGNAL_CLEAR);
}

/* Leaves the core's units to its other hardware thread. */
static void relax(void)
{
#ifdef __x86_64__
    _mm_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* Yields as it spins, since the client that feeds the work may need this core. */
static void await_signal(struct signal *signal)
{
    for (uint64_t deadline = 0;;) {
        for (int look = 0; look < LOOKS_BETWEEN_YIELDS; look++) {
            if (take_signal(signal))
                return;
            relax();
        }
        uint64_t now = monotonic_microseconds();
        deadline = deadline ? deadline : now + SPIN_MICROSECONDS;
        if (now < deadline) {
            sched_yield();
            continue;
        }
        change_signal(signal, SIGNAL_CLEAR, SIGNAL_SLEPT_ON);
        syscall(SYS_futex, &signal->state, FUTEX_WAIT_PRIVATE, SIGNAL_SLEPT_ON, NULL, NULL, 0);
        deadline = 0;
    }
}

/* Vanishing gradients and Adam's moments are often denormal, and many times slower as such. */
void flush_denormals(void)
{
#ifdef __x86_64__
    const unsigned flush_results = 0x8000, flush_operands = 0x0040;
    _mm_setcsr(_mm_getcsr() | flush_results | flush_operands);
#elif defined(__aarch64__)
    const uint64_t flush_to_zero = 1 << 24;
    uint64_t control;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    __asm__ volatile("msr fpcr, %0" : : "r"(control | flush_to_zero));
#endif
}

static uint64_t monotonic_nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static void do_part(const struct part *part)
{
    for (int i = part->first; i < part->shares; i += part->stride)
        part->work(part->context, (struct share){i, part->items * i / part->shares,
                                                 part->items * (i + 1) / part->shares});
}

static void *serve(void *argument)
{
    struct member *member = argument;
    flush_denormals();
    for (;;) {
        await_signal(&member->offered);
        if (!member->part.work)
            return NULL;
        uint64_t started = monotonic_nanoseconds();
        do_part(&member->part);
        member->nanoseconds = monotonic_nanoseconds() - started;
        raise_signal(&member->finished);
    }
}

struct team *team_create(int size, struct error *error)
{
    struct team *team = malloc(sizeof *team);
    struct crew *crew = aligned_alloc(alignof(struct crew), sizeof *crew);
    if (!team || !crew) {
        free(team);
        free(crew);
        (void)FAIL_OUT_OF_MEMORY(error);
        return NULL;
    }
    *team = (struct team){memset(crew, 0, sizeof *crew), .owns_crew = true};
    flush_denormals();
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    int failure = 0;
    for (crew->size = 1; crew->size < size && !failure; crew->size += !failure) {
        struct member *member = &crew->members[crew->size - 1];
        failure = pthread_create(&member->thread, &attributes, serve, member);
    }
    pthread_attr_destroy(&attributes);
    crew->unclaimed = (UINT64_C(1) << (crew->size - 1)) - 1;
    team_divide(team, 1, 1);
    if (!failure)
        return team;
    error_set(error, ERROR_EXHAUSTED, "Ask for fewer with --threads.",
              "Cannot start %d threads: %s", size, strerror(failure));
    team_destroy(team);
    return NULL;
}

struct team *team_for_another_leader(const struct team *first, struct error *error)
{
    struct team *team = malloc(sizeof *team);
    if (team)
        *team = (struct team){.crew = first->crew};
    else
        (void)FAIL_OUT_OF_MEMORY(error);
    return team;
}

void team_destroy(struct team *team)
{
    struct crew *crew = team->owns_crew ? team->crew : NULL;
    for (int i = 0; crew && i < crew->size - 1; i++) {
        crew->members[i].part.work = NULL;
        raise_signal(&crew->members[i].offered);
        pthread_join(crew->members[i].thread, NULL);
    }
    free(crew);
    free(team);
}

void team_divide(struct team *team, int leaders, int wide_leaders)
{
    struct crew *crew = team->crew;
    leaders = LESSER(GREATER(leaders, 1), crew->size);
    wide_leaders = wide_leaders > 0 ? wide_leaders : leaders;
    atomic_store_explicit(&crew->kept_back, leaders - 1, memory_order_relaxed);
    atomic_store_explicit(&crew->most_each, DIVIDE_UP(crew->size - leaders, wide_leaders),
                          memory_order_relaxed);
}

uint64_t team_take_helped_microseconds(struct team *team)
{
    uint64_t microseconds = team->helped_nanoseconds / 1000;
    if (microseconds > 0)
        team->helped_nanoseconds -= microseconds * 1000;
    return microseconds;
}

int team_shares(const struct team *team, int64_t items, double operations)
{
    if (!team)
        return 1;
    double worthwhile = LESSER(operations / OPERATIONS_PER_SHARE, (double)items);
    return worthwhile >= team->crew->size ? team->crew->size : GREATER(1, (int)worthwhile);
}

int team_shares_now(const struct team *team, int64_t items, double operations)
{
    int shares = team_shares(team, items, operations);
    int helpers = shares > 1 ? team->crew->most_each : 0;
    return LESSER(shares, 1 + helpers);
}

/* The lowest, so that a lone leader's shares find their data in the same caches again. */
static uint64_t claim(struct crew *crew, int wanted)
{
    int most = crew->most_each, kept_back = crew->kept_back;
    wanted = LESSER(wanted, most);
    uint64_t unclaimed = wanted > 0 ? crew->unclaimed : 0, left;
    do {
        left = unclaimed;
        for (int i = LESSER(wanted, __builtin_popcountll(unclaimed) - kept_back); i > 0; i--)
            left &= left - 1;
    } while (left != unclaimed &&
             !atomic_compare_exchange_weak(&crew->unclaimed, &unclaimed, left));
    return unclaimed ^ left;
}

#define FIRST_MEMBER(crew, bits) (&(crew)->members[__builtin_ctzll(bits)])

void team_run(struct team *team, int shares, int64_t items,
              void (*work)(const void *context, struct share share), const void *context)
{
    if (shares == 1) {
        work(context, (struct share){0, 0, items});
        return;
    }
    struct crew *crew = team->crew;
    uint64_t claimed = claim(crew, shares - 1), begun = 0, nanoseconds = 0;
    struct part part = {work, context, items, shares, 0, 1 + __builtin_popcountll(claimed)};
    for (uint64_t bits = claimed; bits; bits &= bits - 1) {
        part.first++;
        FIRST_MEMBER(crew, bits)->part = part;
        raise_signal(&FIRST_MEMBER(crew, bits)->offered);
    }
    part.first = 0;
    do_part(&part);
    for (uint64_t bits = claimed; bits; bits &= bits - 1) {
        if (take_signal(&FIRST_MEMBER(crew, bits)->offered))
            do_part(&FIRST_MEMBER(crew, bits)->part);
        else
            begun |= bits & -bits;
    }
    for (; begun; begun &= begun - 1) {
        await_signal(&FIRST_MEMBER(crew, begun)->finished);
        nanoseconds += FIRST_MEMBER(crew, begun)->nanoseconds;
    }
    if (!claimed)
        return;
    crew->unclaimed |= claimed;
    team->helped_nanoseconds += nanoseconds;
}
