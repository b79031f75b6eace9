/* The simulated device that the three libraries share. Everything here needs the lock, which an
 * entry point holds from SIM_ENTER until it returns. */
#ifndef RECURD_STANDIN_SIM_H
#define RECURD_STANDIN_SIM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cuda.h>

#define SIM_PRINTF __attribute__((format(printf, 1, 2)))
#define SIM_MESSAGE_BYTES 512

/* calls.c: entering a call, reporting on it, and making it fail. */

enum sim_needs {
    SIM_NEEDS_NOTHING,
    SIM_NEEDS_INIT,
    SIM_NEEDS_CONTEXT,
};

/* How a library words the failures that any of its calls can meet. 0 passes on the driver's. */
struct sim_library {
    int no_context, ruined_context;
};

struct sim_state {
    bool initialised;
    int context_retains;
    uint64_t context_generation; /* rises with each last release */
    CUresult sticky_error;
    size_t memory_bytes;
    const char *call; /* the entry point, or the one that queued the work now running */
    int violations, overlapped_copies, injected_faults;
    char last_violation[SIM_MESSAGE_BYTES];
};

extern struct sim_state sim;
extern _Thread_local bool sim_context_is_current;
extern _Thread_local char sim_last_message[SIM_MESSAGE_BYTES];

int sim_lock(void);
void sim_unlock(const int *unused);
int sim_admit(const char *call, const struct sim_library *library, enum sim_needs needs);

#define SIM_LOCK() const int sim_locked __attribute__((cleanup(sim_unlock), unused)) = sim_lock()

/* Declares `admission` and goes on whatever it is: a call that destroys something does so even
 * as it reports a fault, so that a leak found afterwards is the caller's. */
#define SIM_ENTER_TO_DESTROY(library, needs)                                                       \
    SIM_LOCK();                                                                                    \
    const int admission = sim_admit(__func__, library, needs)

#define SIM_ENTER(library, needs)                                                                  \
    SIM_ENTER_TO_DESTROY(library, needs);                                                          \
    if (admission)                                                                                 \
    return admission

/* The caller broke a rule. */
void sim_violation(const char *format, ...) SIM_PRINTF;
/* The caller may be right, but the stand-in cannot tell. Printed, not counted. */
void sim_unmodelled(const char *format, ...) SIM_PRINTF;
/* Makes `error` sticky and abandons all queued work. */
void sim_ruin_context(CUresult error);

#define SIM_REQUIRE(condition, status, ...)                                                        \
    if (!(condition))                                                                              \
    return sim_violation(__VA_ARGS__), (status)

#define SIM_MODELS(condition, status, ...)                                                         \
    if (!(condition))                                                                              \
    return sim_unmodelled(__VA_ARGS__), (status)

/* Zeroed. Aborts when the host has no memory, rather than pass that off as a device's failure. */
void *sim_calloc(size_t bytes) __attribute__((returns_nonnull));

/* settings.c: the environment. */

/* Calls are counted afresh if `restart` is set or the list of faults has changed. */
void sim_read_settings(bool restart);
/* Counts the call, and gives the code it must fail with, or 0. */
int sim_fault_due(const char *call);
/* The factor on a routine's results: 1 unless RECURD_STANDIN_WRONG names it. */
float sim_error_factor(const char *routine);

/* objects.c: everything that is created and destroyed. */

enum sim_kind {
    SIM_DEVICE_MEMORY,
    SIM_PINNED_MEMORY,
    SIM_STREAM,
    SIM_EVENT,
    SIM_MODULE,
    SIM_CUBLAS_HANDLE,
    SIM_CUDNN_HANDLE,
    SIM_TENSOR_DESCRIPTOR, /* this and the rest belong to no context */
    SIM_DROPOUT_DESCRIPTOR,
    SIM_RNN_DESCRIPTOR,
    SIM_DATA_DESCRIPTOR,
    SIM_KINDS,
};

/* The first member of every object. It answers to the `span` addresses from `address` on, which
 * the host cannot read and which are never given out again. */
struct sim_object {
    struct sim_object *next;
    enum sim_kind kind;
    uint64_t address, span, context_generation;
    void (*release)(void *object); /* optional */
};

void *sim_create(enum sim_kind kind, size_t object_bytes, uint64_t span);
void *sim_handle(const void *object);
/* NULL, silently, if no live object spans the address. */
void *sim_find_spanning(enum sim_kind kind, uint64_t address);
/* NULL, with a violation, unless this is the very handle of a live object. */
void *sim_find(enum sim_kind kind, const void *handle);
void sim_destroy(void *object);
void sim_destroy_orphans(void);
int sim_count_objects(void);
uint64_t sim_total_span(enum sim_kind kind);
bool sim_is_device_address(const void *pointer);

/* memory.c: what stands behind an allocation. */

struct sim_allocation {
    struct sim_object object;
    char *bytes;
    char *pages; /* the mapping between the guards, of which `bytes` is part */
    size_t pages_bytes;
};

/* NULL if the host cannot map it. */
struct sim_allocation *sim_allocate(enum sim_kind kind, size_t bytes);
bool sim_margins_are_intact(const struct sim_allocation *allocation);
/* Every float becomes a NaN and every integer -1. */
void sim_poison(void *memory, size_t bytes);

/* queue.c: streams, and the work waiting on them. */

#define SIM_MAX_STREAMS 64
#define SIM_MAX_ACCESSES 16

/* A point in time: for each stream, the sequence number of the last work ordered before it. */
struct sim_clock {
    uint64_t after[SIM_MAX_STREAMS];
};

enum sim_mode {
    SIM_READS,
    SIM_WRITES,
    SIM_TOUCHES, /* a kernel's tensor, which it may read or write */
};

struct sim_access {
    const char *name;
    uint64_t address, bytes;
    enum sim_mode mode;
};

struct sim_work {
    void (*run)(void *job);
    bool computes;
    bool has_bad_pointer;
    int access_count;
    struct sim_access accesses[SIM_MAX_ACCESSES];
    /* Set by sim_submit. */
    struct sim_work *previous, *next;
    const char *call;
    void *job;
    int stream;
    struct sim_clock clock;
};

struct sim_stream {
    struct sim_object object;
    int index;
};

/* Both give a stream's index, or -1. NULL is the legacy default stream. */
int sim_open_stream(bool blocking, CUstream *handle);
int sim_find_stream(CUstream handle);

/* Notes that `work` uses device memory and gives the bytes behind it. If it is not all within
 * one live allocation: a violation, `has_bad_pointer` and NULL. */
void *sim_use(struct sim_work *work, const char *name, uint64_t address, size_t bytes,
              enum sim_mode mode);
bool sim_overlap(const struct sim_access *a, const struct sim_access *b);
/* Queues a copy of `work`, which takes over `job`: it is freed once run or abandoned. */
void sim_submit(int stream, const struct sim_work *work, void *job);
/* Visits all unfinished work, starting from NULL. */
const struct sim_work *sim_next_pending(const struct sim_work *work);

struct sim_clock sim_stream_clock(int stream);
void sim_stream_wait(int stream, const struct sim_clock *clock);
bool sim_has_reached(const struct sim_clock *clock);
bool sim_has_unordered_compute(int stream);

/* These run the work in question, what it waits for, and nothing else. */
void sim_finish(const struct sim_clock *clock);
void sim_finish_users(const struct sim_allocation *allocation);
void sim_finish_all(void);
void sim_abandon_all(void);

/* arithmetic.c: the inner loops. `tf32` rounds both factors as a tensor core would. */

uint64_t sim_fingerprint(const void *memory, size_t bytes);
float sim_dot(const float *a, const float *b, size_t count, bool tf32);
void sim_add_scaled(float *restrict sum, float scale, const float *restrict values, size_t count,
                    bool tf32);

#endif
