/* What a device must provide. One thread calls it. Work is queued, and runs in order. With
 * FEATURE_STREAMS there are several such queues, and each call is about the one that is selected.
 */
#ifndef RECURD_ENGINE_BACKEND_BACKEND_H
#define RECURD_ENGINE_BACKEND_BACKEND_H

#include "base/diagnosis.h"
#include "engine/ir/instruction.h"

#define MAX_STEPS_IN_FLIGHT 4

/* The parts of a back end that the self-check tests one by one, and that can be switched off. */
enum feature {
    FEATURE_BASIC,     /* everything else; a device without it is unusable */
    FEATURE_RECURRENT, /* our own recurrent kernels; layers that need them are refused without it */
    FEATURE_LSTM,      /* whole layers from a library; our kernels take over from one that fails */
    FEATURE_GRU,
    /* Speed-ups. Each is used only once it has passed, and work goes on without one that fails. */
    FEATURE_VIRTUAL_MEMORY, /* first, so that the rest are checked on it */
    FEATURE_FUSED_OPTIMIZER,
    FEATURE_STACKED_LAYERS,  /* several layers in one call of the library */
    FEATURE_KEPT_WEIGHTS,    /* the optimizer keeps the library's copy of them up to date */
    FEATURE_SMALL_PRODUCTS,  /* our kernel, in place of a library's */
    FEATURE_PERSISTENT,      /* our kernel that keeps a small layer's weights on the chip */
    FEATURE_TILED_STEPS,     /* ours that takes a larger layer's time step in one launch */
    FEATURE_PAIRS,           /* independent instructions in one launch */
    FEATURE_PAIRED_PRODUCTS, /* those of a layer's two directions, in one call of a library */
    FEATURE_CONVOLUTION,     /* a library's, in place of our kernels */
    FEATURE_REPLAY,
    FEATURE_DEVICE_METRICS,
    FEATURE_DIRECT_COPIES, /* kernels read and write pinned memory */
    FEATURE_DEVICE_DATA,   /* batches are cut from data sets that are kept on the device */
    FEATURE_STEP_GROUPS,   /* several steps are one launch */
    FEATURE_STREAMS,       /* workspaces run side by side */
    FEATURE_TENSOR_CORES,  /* in our kernels, and for the nodes that allow rounding */
    FEATURE_TF32,          /* for the nodes that do not say */
    FEATURE_COUNT,
};

#define FIRST_SPEEDUP FEATURE_VIRTUAL_MEMORY
/* What --without calls them, in the order of `enum feature`, with what is to stand between. */
// clang-format off
#define SPEEDUP_WORDS_WITH(AND, OR) \
    "virtual-memory" AND() \
    "fused-optimizer" AND() \
    "stacked-layers" AND() \
    "kept-weights" AND() \
    "small-products" AND() \
    "persistent" AND() \
    "tiled-steps" AND() \
    "pairs" AND() \
    "paired-products" AND() \
    "convolution" AND() \
    "replay" AND() \
    "device-metrics" AND() \
    "direct-copies" AND() \
    "device-data" AND() \
    "step-groups" AND() \
    "streams" OR() \
    "tensor-cores"
// clang-format on
#define AS_A_LIST() ,
#define SPEEDUP_WORDS SPEEDUP_WORDS_WITH(AS_A_LIST, AS_A_LIST)
#define DEFAULT_SPEEDUPS ((1u << FEATURE_TF32) - (1u << FIRST_SPEEDUP))

#define MAX_TEST_SIZES 4

/* What a back end says of one feature. */
struct feature_support {
    bool is_supported;  /* a speed-up must also be in `speedups_wanted` */
    const char *name;   /* to start a sentence; NULL if feature_name's own will do */
    const char *remedy; /* for when the feature fails the self-check */
    /* The units of the plain LSTM and GRU layers that the self-check must run to cover it, and then
     * zeros. */
    int32_t test_units[MAX_TEST_SIZES];
};

/* What a back end has done since its self-check, which reads them to prove that a feature ran. */
struct device_counts {
    uint64_t uses[FEATURE_COUNT]; /* passes that a feature ran, or steps that were replayed */
    uint64_t plain_steps;         /* those that were not replayed */
    uint64_t captures;
    uint64_t fallbacks;   /* algorithms that a library has refused for a layer */
    uint64_t unsupported; /* those of them that are no fault: it has none for such tensors */
};

struct backend;

/* For FEATURE_REPLAY. Work that is queued during a capture runs only when its graph is launched. */
struct device_graphs {
    struct charge node_charge; /* what the driver keeps for each operation in a graph */
    size_t (*estimate_nodes)(const struct backend *backend, const struct instruction *instruction);
    bool (*begin_capture)(struct backend *backend, struct error *error);
    /* Follows every capture that began. With more than `most_nodes` the graph is NULL. */
    bool (*end_capture)(struct backend *backend, size_t most_nodes, size_t *nodes, void **graph,
                        struct error *error);
    bool (*launch)(struct backend *backend, void *graph, struct error *error);
    /* Launches that have been made go on. */
    void (*destroy)(struct backend *backend, void *graph);

    /* For FEATURE_STEP_GROUPS: a fence that notes when it is passed, and the time between two that
     * have been placed. That does not wait, and is negative until both have been passed. */
    bool (*create_timed_fence)(struct backend *backend, void **fence, struct error *error);
    double (*microseconds_between)(struct backend *backend, void *first, void *second);
};

enum fence_state {
    FENCE_PENDING,
    FENCE_PASSED,
    FENCE_FAILED, /* waiting for it says why */
};

/* For FEATURE_STREAMS. One stream is always there, is called NULL, and is shared. */
struct device_streams {
    size_t scratch_bytes;        /* of device memory, that each further one must be given */
    struct charge handle_charge; /* what the driver and its libraries keep for each */
    /* With `follows_shared` its work comes after what is now queued on the shared stream. */
    void *(*open)(struct backend *backend, struct span scratch, bool follows_shared,
                  struct error *error);
    /* Waits for it first. Afterwards the shared stream is selected. */
    void (*close)(struct backend *backend, void *stream);
    void (*select)(struct backend *backend, void *stream);
    /* Neither of these waits. */
    bool (*shared_is_idle)(struct backend *backend);
    enum fence_state (*poll)(struct backend *backend, void *fence);

    struct executor *executor; /* optional: see executor/executor.h */
    /* Set by whoever takes turns between workspaces: how many have work, or 0 while the caller will
     * wait for its step, so that nothing is gained by handing that to a thread. */
    int contenders;

    /* Kept by runtime/device_stream.c. */
    struct device_stream *all;
    int own_count;
    struct shared_stream {
        uint64_t run;   /* rises when it is found idle, so the work of an earlier run has ended */
        bool has_steps; /* in this run */
        const void *last_user;
    } shared;
};

struct located_instruction {
    const struct instruction *instruction;
    struct span operands[MAX_OPERANDS], scratch, kept;
};

/* Optional, for an executor. */
struct device_threads {
    int cores; /* how many threads are worth running at once */
    struct charge copy_charge;
    /* A back end that one other thread at a time can use for an open stream's work. */
    struct backend *(*copy)(struct backend *backend, void *stream, struct error *error);
    void (*destroy_copy)(struct backend *copy);
    /* A thread calls it before it uses the copy. */
    bool (*enter)(struct backend *copy, struct error *error);
    /* The rest are the CPU's. So many steps want a core, and so many of those could use more. */
    void (*divide_cores)(struct backend *backend, int steps, int wide_steps);
    /* Microseconds that other threads have worked for it or a copy, since the last call. */
    uint64_t (*take_helpers_time)(struct backend *backend);
};

struct copy {
    struct span to, from;
    size_t bytes;
};

/* For FEATURE_DEVICE_DATA: the batches of consecutive steps, from place `first` of the order. */
struct cut {
    struct shuffle order;
    uint64_t first;
    size_t step_bytes; /* of one step's inputs */
    uint32_t batch, column_count;
    const struct cut_column {
        struct span data;
        size_t address; /* within a step's inputs */
        struct column_layout layout;
    } *columns;
};

/* As in recurd.v1.CardLoad. */
struct gpu_load {
    double utilization;
    uint64_t used_bytes, total_bytes; /* the latter is 0 if nothing is known */
};

struct backend {
    struct device_memory memory; /* first, so that its functions can find the back end */
    char name[16];               /* "cpu", "cuda:0", "opencl:0" */
    char description[160];
    struct {
        struct budget *budget;
        uint64_t bytes;
    } allowance; /* a GPU's, for the host memory of its libraries: see gpu/gpu.h */

    int steps_in_flight; /* how many steps are worth queueing ahead */
    int multiprocessors; /* for FEATURE_TILED_STEPS */
    bool is_cpu;         /* so its loops are compiled for its caches, with INSTRUCTION_PACK */
    struct error switched_off[FEATURE_COUNT];
    uint32_t precisions;                /* a bit for each that it has beside float32 */
    uint32_t speedups_wanted, speedups; /* a bit for each feature */
    struct device_counts counts;
    char last_fallback[400]; /* a sentence: the layer, what it runs on, and why */

    void (*close)(struct backend *backend);
    /* Required of any back end that is given to the self-check. */
    struct feature_support (*support)(enum feature feature);
    /* Optional: notes what it has done since it was opened. */
    void (*describe_work)(struct backend *backend, struct diagnosis *diagnosis);
    /* Optional: what may be taken of the device's own memory now, and who holds the rest. */
    bool (*usable_bytes)(struct backend *backend, uint64_t *bytes, struct diagnosis *diagnosis,
                         struct error *error);
    /* Optional: the same bytes, quickly. False if the driver does not say what others hold. */
    bool (*spare_bytes)(struct backend *backend, uint64_t *bytes);

    /* Optional. */
    struct gpu_load (*measure_load)(struct backend *backend);

    /* Host memory that the device can copy from while it computes. */
    void *(*allocate_pinned)(struct backend *backend, size_t bytes, struct error *error);
    void (*release_pinned)(struct backend *backend, void *memory, size_t bytes);

    /* May overtake work queued earlier, so that work must not use `to`; later work waits for it.
     * `from` must last until a later fence has passed. */
    bool (*upload)(struct backend *backend, struct span to, const void *from, size_t bytes,
                   struct error *error);
    /* `to` is ready when a later fence has passed. */
    bool (*download)(struct backend *backend, void *to, struct span from, size_t bytes,
                     struct error *error);
    bool (*clear)(struct backend *backend, struct span span, size_t bytes, struct error *error);
    /* For FEATURE_DIRECT_COPIES: in order, and with one call for several. A span's buffer may be
     * pinned memory. */
    bool (*copy_directly)(struct backend *backend, const struct copy *copies, int count,
                          struct error *error);

    /* For FEATURE_DEVICE_DATA. Such a back end's `upload` is done on return with memory that is not
     * pinned. */
    bool (*cut_batches)(struct backend *backend, const struct cut *cut, uint32_t steps,
                        struct span inputs, struct error *error);

    /* A fence is a point in the queue. Waiting for NULL waits for all of it. */
    bool (*create_fence)(struct backend *backend, void **fence, struct error *error);
    void (*destroy_fence)(struct backend *backend, void *fence);
    bool (*place_fence)(struct backend *backend, void *fence, struct error *error);
    bool (*wait)(struct backend *backend, void *fence, struct error *error);

    struct device_graphs graphs;
    struct device_streams streams;
    struct device_threads threads;

    /* Sets the instruction's scratch size, and that of a FORWARD_SAVED or packed output.
     * `unprepare` follows if it has set `prepared`, even when it fails. */
    bool (*prepare)(struct backend *backend, struct instruction *instruction, struct error *error);
    void (*unprepare)(struct backend *backend, struct instruction *instruction);
    /* Optional. Why a prepared instruction is not on the fast path, and the remedy, to follow
     * its node's name; NULL if it is. */
    const char *(*explain_fallback)(const struct backend *backend,
                                    const struct instruction *instruction);
    /* Allocates nothing. */
    bool (*execute)(struct backend *backend, const struct instruction *instruction,
                    const struct span *operands, struct span scratch, struct error *error);
    /* Optional. Whether two independent instructions are faster together, in that order. It is
     * asked before they are prepared, and first of one with itself. */
    bool (*can_pair)(const struct backend *backend, const struct instruction *first,
                     const struct instruction *second);
    /* Optional. Whether it can run a recurrent layer as one with the layer below, whose sequence
     * it then need not write. */
    bool (*can_stack)(const struct backend *backend, const struct instruction *lower,
                      const struct instruction *upper);
    /* In place of `execute`, for instructions that `runs_with_next` joins, and for one with `kept`
     * memory. */
    bool (*execute_together)(struct backend *backend, const struct located_instruction *located,
                             int count, struct error *error);
    /* Is given the same before a step, for those with `kept` memory, unless that and the variables
     * are as the program's last step left them. */
    bool (*fill_kept)(struct backend *backend, const struct located_instruction *located, int count,
                      struct error *error);
};

static inline bool has_feature(const struct backend *backend, enum feature feature)
{
    return backend->support(feature).is_supported &&
           (feature < FIRST_SPEEDUP || backend->speedups_wanted >> feature & 1);
}

static inline bool is_on(const struct backend *backend, enum feature feature)
{
    return backend->switched_off[feature].code == ERROR_NONE;
}

static inline bool uses_speedup(const struct backend *backend, enum feature feature)
{
    return backend->speedups >> feature & 1;
}

#endif
