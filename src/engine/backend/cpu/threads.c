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

struct member {
    /* Whoever clears `offered` does the share, so nobody waits for a thread that has no core. */
    struct signal offered, finished;
    struct team *team;
    struct share share;
    pthread_t thread;
};

struct team {
    int size;
    void (*work)(const void *context, struct share share); /* NULL ends the members */
    const void *context;
    struct member members[MAX_THREADS]; /* the first is the leader's, and unused */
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
static void flush_denormals(void)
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

static void *serve(void *argument)
{
    struct member *member = argument;
    flush_denormals();
    for (;;) {
        await_signal(&member->offered);
        if (!member->team->work)
            return NULL;
        member->team->work(member->team->context, member->share);
        raise_signal(&member->finished);
    }
}

struct team *team_create(int size, struct error *error)
{
    struct team *team = aligned_alloc(alignof(struct team), sizeof *team);
    if (!team) {
        (void)FAIL_OUT_OF_MEMORY(error);
        return NULL;
    }
    memset(team, 0, sizeof *team);
    flush_denormals();
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    int failure = 0;
    for (team->size = 1; team->size < size && !failure; team->size += !failure) {
        struct member *member = &team->members[team->size];
        member->team = team;
        failure = pthread_create(&member->thread, &attributes, serve, member);
    }
    pthread_attr_destroy(&attributes);
    if (!failure)
        return team;
    error_set(error, ERROR_EXHAUSTED, "Ask for fewer with --threads.",
              "Cannot start %d threads: %s", size, strerror(failure));
    team_destroy(team);
    return NULL;
}

void team_destroy(struct team *team)
{
    team->work = NULL;
    for (int i = 1; i < team->size; i++) {
        raise_signal(&team->members[i].offered);
        pthread_join(team->members[i].thread, NULL);
    }
    free(team);
}

int team_shares(const struct team *team, int64_t items, double operations)
{
    if (!team)
        return 1;
    double worthwhile = LESSER(operations / OPERATIONS_PER_SHARE, (double)items);
    return worthwhile >= team->size ? team->size : GREATER(1, (int)worthwhile);
}

void team_run(struct team *team, int shares, int64_t items,
              void (*work)(const void *context, struct share share), const void *context)
{
    if (shares == 1) {
        work(context, (struct share){0, 0, items});
        return;
    }
    team->work = work;
    team->context = context;
    for (int i = 1; i < shares; i++) {
        team->members[i].share = (struct share){i, items * i / shares, items * (i + 1) / shares};
        raise_signal(&team->members[i].offered);
    }
    work(context, (struct share){0, 0, items / shares});
    bool is_left[MAX_THREADS];
    for (int i = 1; i < shares; i++) {
        is_left[i] = take_signal(&team->members[i].offered);
        if (is_left[i])
            work(context, team->members[i].share);
    }
    for (int i = 1; i < shares; i++)
        if (!is_left[i])
            await_signal(&team->members[i].finished);
}
