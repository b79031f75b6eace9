/* The simulated device that the libraries share. Everything here needs the lock, which an
 * entry point holds from SIM_ENTER until it returns. */
#ifndef RECURD_FAKE_CUDA_SIM_H
#define RECURD_FAKE_CUDA_SIM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cuda.h>

#define SIM_PRINTF __attribute__((format(printf, 1, 2)))
#define SIM_MESSAGE_BYTES 512
#define SIM_MAX_GPUS 16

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

struct sim_gpu {
    int major, minor;
    unsigned bus;
    size_t memory_bytes;
};

struct sim_state {
    struct sim_gpu gpus[SIM_MAX_GPUS];
    const struct sim_gpu *devices[SIM_MAX_GPUS]; /* the visible GPUs, by ordinal */
    const struct sim_gpu *open_gpu;              /* the context's */
    int gpu_count, device_count;
    CUresult start_error; /* what cuInit makes of them */
    bool initialised, has_virtual_memory, context_blocks;
    int nvml_starts;
    int context_retains;
    uint64_t context_generation; /* rises with each last release */
    CUresult sticky_error;
    const char *call; /* the entry point, or the one that queued the work now running */
    int violations, overlapped_copies, injected_faults;
    int kernel_launches, graph_launches, spinning_waits;
    bool kernels_used[128];
    const void *function_with_shared_memory;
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
/* The caller may be right, but the fake CUDA cannot tell. Printed, not counted. */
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

#define SIM_HANG (-1)

/* Calls are counted afresh if `restart` is set or the list of faults has changed. */
void sim_read_settings(bool restart);
/* These two take the lock themselves, so that they can precede SIM_ENTER. The first reads the
 * settings; the second takes the faults from RECURD_FAKE_CUDA_FAULT_FILE if it has appeared. */
void sim_prepare(const char *call);
void sim_look_for_faults(const char *call);
size_t sim_number_setting(const char *name, size_t usual);
/* Reads the first line of the file that a variable names. False if there is none, or it is empty.
 */
bool sim_read_named_file(const char *name, char *text, int room);
/* Counts the call, and gives the code it must fail with, SIM_HANG or 0. */
int sim_fault_due(const char *call);
bool sim_is_wrong(const char *routine);
/* The factor on a routine's results: 1 unless RECURD_FAKE_CUDA_WRONG names it. */
float sim_error_factor(const char *routine);

/* gpus.c: the GPUs and their memory. */

/* What must be free to create these beside another process. Neither goes on to use it. */
#define SIM_CONTEXT_BYTES ((size_t)32 << 20)
#define SIM_HANDLE_BYTES ((size_t)8 << 20)

void sim_read_gpus(void);
/* What another process is using on every GPU. */
size_t sim_occupied_bytes(void);
size_t sim_free_bytes(void);
/* Whether there is another process, and less than `bytes` free on the open GPU. */
bool sim_is_crowded_out(size_t bytes);

/* objects.c: everything that is created and destroyed. */

enum sim_kind {
    SIM_DEVICE_MEMORY,
    SIM_PINNED_MEMORY,
    SIM_RESERVATION,
    SIM_PAGES,
    SIM_STREAM,
    SIM_EVENT,
    SIM_MODULE,
    SIM_GRAPH,
    SIM_EXECUTABLE_GRAPH,
    SIM_CUBLAS_HANDLE,
    SIM_CUDNN_HANDLE,
    SIM_TENSOR_DESCRIPTOR, /* this and the rest belong to no context */
    SIM_DROPOUT_DESCRIPTOR,
    SIM_RNN_DESCRIPTOR,
    SIM_DATA_DESCRIPTOR,
    SIM_FILTER_DESCRIPTOR,
    SIM_CONVOLUTION_DESCRIPTOR,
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

#define SIM_GRANULE_BYTES ((size_t)2 << 20)

struct sim_granule {
    struct sim_pages *pages; /* NULL unless mapped */
    bool accessible;
};

/* Device memory, pinned memory or a reservation. */
struct sim_allocation {
    struct sim_object object;
    char *bytes;
    char *pages; /* the mapping between the guards, of which `bytes` is part */
    size_t pages_bytes;
    struct sim_granule *granules; /* a reservation's */
};

/* NULL if the host cannot map them. */
struct sim_allocation *sim_allocate(enum sim_kind kind, size_t bytes);
struct sim_allocation *sim_reserve(size_t bytes, size_t alignment);
/* These make part of a reservation usable and poisoned, and make it fault again. */
bool sim_open_pages(char *pages, size_t bytes);
void sim_close_pages(char *pages, size_t bytes);
/* The device allocation or reservation that spans the address, or NULL. */
const struct sim_allocation *sim_find_memory(uint64_t address);
bool sim_margins_are_intact(const struct sim_allocation *allocation);
/* Every float becomes a NaN and every integer -1. */
void sim_poison(void *memory, size_t bytes);

/* queue.c: streams, and the work waiting on them. */

#define SIM_DEFAULT_STREAM 0
#define SIM_MAX_STREAMS 72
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
    void (*on_queuing)(void *job, int stream); /* optional; for a graph, at every launch */
    uint64_t module;                           /* a kernel's, or 0 */
    bool computes;
    bool has_bad_pointer;
    int access_count;
    struct sim_access accesses[SIM_MAX_ACCESSES];
    /* Set by sim_submit and sim_enqueue. */
    struct sim_work *previous, *next;
    const char *call;
    void *job;
    size_t job_bytes;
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
bool sim_is_blocking(int stream);

/* Notes that `work` uses device memory and gives the bytes behind it. If it is not all within
 * one live allocation, or accessible mappings: a violation, `has_bad_pointer` and NULL. */
void *sim_use(struct sim_work *work, const char *name, uint64_t address, size_t bytes,
              enum sim_mode mode);
bool sim_overlap(const struct sim_access *a, const struct sim_access *b);
/* Queues a copy of `work`, which takes over `job`: it is freed once run or abandoned. */
void sim_enqueue(int stream, const struct sim_work *work, void *job);
/* Visits all unfinished work, starting from NULL. */
const struct sim_work *sim_next_pending(const struct sim_work *work);

struct sim_clock sim_stream_clock(int stream);
/* All that it has ever been given. */
uint64_t sim_stream_operations(int stream);
void sim_stream_wait(int stream, const struct sim_clock *clock);
bool sim_has_reached(const struct sim_clock *clock);
bool sim_has_unordered_compute(int stream);

/* These run the work in question, what it waits for, and nothing else. */
void sim_finish(const struct sim_clock *clock);
bool sim_finish_users(uint64_t address, uint64_t bytes); /* false if there were none */
void sim_finish_all(void);
void sim_abandon_all(void);

/* stall.c: work that does not end while a file exists. */

/* Before the stream's next work is queued. */
void sim_stall_if_asked(int stream);
/* Without the lock: a launch that finds the queue full. */
void sim_block_if_asked(void);
bool sim_is_stalled(const struct sim_clock *clock);
void sim_outlast_stall(const struct sim_clock *clock);

/* trace.c */

void sim_trace(const char *event, size_t number);

/* capture.c: work set aside for a graph. */

#define SIM_EVERY_STREAM (-1)

struct sim_recording {
    struct sim_work *first, *last;
};

/* Queues `work`, or captures it. Takes over `job` even on failure. */
CUresult sim_submit(int stream, struct sim_work *work, void *job, size_t job_bytes);
void *sim_copy_job(const struct sim_work *work);
/* Appends a copy of `work`, which takes over `job`. */
void sim_record(struct sim_recording *recording, const struct sim_work *work, void *job);
void sim_erase(struct sim_recording *recording);

bool sim_is_capturing(int stream);
CUresult sim_begin_capture(int stream, CUstreamCaptureMode mode);
/* The caller owns what was recorded, even on failure. */
CUresult sim_end_capture(int stream, struct sim_recording *recording);
void sim_discard_capture(int stream);
/* Each gives an error, with a violation, if it has invalidated a capture. The first does so in any
 * mode; the second is for what NVIDIA calls potentially unsafe, which depends on the mode. */
CUresult sim_forbid_in_capture(int stream, const char *deed);
CUresult sim_forbid_unsafe_call(void);

/* arithmetic.c: the inner loops. `tf32` rounds both factors as a tensor core would. */

uint64_t sim_fingerprint(const void *memory, size_t bytes);
float sim_dot(const float *a, const float *b, size_t count, bool tf32);
void sim_add_scaled(float *restrict sum, float scale, const float *restrict values, size_t count,
                    bool tf32);

#endif
