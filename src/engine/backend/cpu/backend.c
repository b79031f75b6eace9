#include "engine/backend/cpu/backend.h"

#include "base/util.h"
#include "engine/backend/cpu/isa.h"
#include "memory/host.h"
#include "memory/limits.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_MAX_THREADS 16

struct cpu {
    struct backend backend;
    const struct isa *isa;
    struct team *team;
};

static void *allocate(struct device_memory *memory, size_t bytes, struct error *error)
{
    (void)memory;
    return host_allocate(bytes, error);
}

static void release(struct device_memory *memory, void *buffer, size_t bytes)
{
    (void)memory;
    host_release(buffer, bytes);
}

static void *allocate_pinned(struct backend *backend, size_t bytes, struct error *error)
{
    return allocate(&backend->memory, bytes, error);
}

static void release_pinned(struct backend *backend, void *memory, size_t bytes)
{
    release(&backend->memory, memory, bytes);
}

static void *address_of(struct span span)
{
    return (char *)span.buffer + span.offset;
}

static bool upload(struct backend *backend, struct span to, const void *from, size_t bytes,
                   struct error *error)
{
    (void)backend, (void)error;
    memcpy(address_of(to), from, bytes);
    return true;
}

static bool download(struct backend *backend, void *to, struct span from, size_t bytes,
                     struct error *error)
{
    (void)backend, (void)error;
    memcpy(to, address_of(from), bytes);
    return true;
}

static bool clear(struct backend *backend, struct span span, size_t bytes, struct error *error)
{
    (void)backend, (void)error;
    memset(address_of(span), 0, bytes);
    return true;
}

/* Work is done by the time it has been queued, so every fence has passed. */
static bool create_fence(struct backend *backend, void **fence, struct error *error)
{
    (void)backend, (void)error;
    *fence = NULL;
    return true;
}

static bool pass_fence(struct backend *backend, void *fence, struct error *error)
{
    (void)backend, (void)fence, (void)error;
    return true;
}

static enum fence_state poll_fence(struct backend *backend, void *fence)
{
    (void)backend, (void)fence;
    return FENCE_PASSED;
}

/* A stream is nothing but its call queue. */
static void *open_stream(struct backend *backend, struct span scratch, bool follows_shared,
                         struct error *error)
{
    (void)scratch, (void)follows_shared, (void)error;
    return backend;
}

static void ignore_stream(struct backend *backend, void *stream)
{
    (void)backend, (void)stream;
}

static bool shared_is_idle(struct backend *backend)
{
    (void)backend;
    return true;
}

static struct backend *copy_cpu(struct backend *backend, void *stream, struct error *error)
{
    (void)stream;
    struct cpu *copy = malloc(sizeof *copy);
    if (!copy) {
        (void)FAIL_OUT_OF_MEMORY(error);
        return NULL;
    }
    *copy = *(struct cpu *)backend;
    copy->team = team_for_another_leader(copy->team, error);
    if (copy->team)
        return &copy->backend;
    free(copy);
    return NULL;
}

static bool enter(struct backend *copy, struct error *error)
{
    (void)copy, (void)error;
    flush_denormals();
    return true;
}

static void divide_cores(struct backend *backend, int steps, int wide_steps)
{
    team_divide(((struct cpu *)backend)->team, steps, wide_steps);
}

static uint64_t take_helpers_time(struct backend *backend)
{
    return team_take_helped_microseconds(((struct cpu *)backend)->team);
}

static bool prepare(struct backend *backend, struct instruction *instruction, struct error *error)
{
    (void)error;
    struct cpu *cpu = (struct cpu *)backend;
    const struct instruction *before = instruction->previous;
    bool is_paired = instruction->runs_with_next || (before && before->runs_with_next);
    cpu->isa->prepare(is_paired ? NULL : cpu->team, instruction);
    return true;
}

static float *floats_at(struct span span)
{
    return span.buffer ? address_of(span) : NULL;
}

static void run_on(isa_function *function, struct team *team, const struct instruction *instruction,
                   const struct span *operands, struct span scratch, struct span kept)
{
    float *addresses[MAX_OPERANDS];
    for (int i = 0; i < instruction->operand_count; i++)
        addresses[i] = floats_at(operands[i]);
    function(team, instruction, addresses, floats_at(scratch), floats_at(kept));
}

static bool execute(struct backend *backend, const struct instruction *instruction,
                    const struct span *operands, struct span scratch, struct error *error)
{
    (void)error;
    struct cpu *cpu = (struct cpu *)backend;
    run_on(cpu->isa->execute, cpu->team, instruction, operands, scratch, (struct span){0});
    return true;
}

static bool can_pair(const struct backend *backend, const struct instruction *first,
                     const struct instruction *second)
{
    const struct cpu *cpu = (const struct cpu *)backend;
    return cpu->isa->can_pair(cpu->team, first, second);
}

/* One instruction has the whole team, and the two of a pair have a thread each. */
struct together {
    isa_function *function;
    bool is_for_kept;
    struct team *team;
    const struct located_instruction *located;
};

static void run_share(const void *context, struct share share)
{
    const struct together *work = context;
    for (const struct located_instruction *at = work->located + share.first;
         at < work->located + share.end; at++)
        if (at->instruction->kept || !work->is_for_kept)
            run_on(work->function, work->team, at->instruction, at->operands, at->scratch,
                   at->kept);
}

static bool run_together(struct cpu *cpu, struct together work, int count)
{
    work.team = count == 1 ? cpu->team : NULL;
    if (count == 1)
        run_share(&work, (struct share){.end = 1});
    else
        team_run(cpu->team, count, count, run_share, &work);
    return true;
}

static bool execute_together(struct backend *backend, const struct located_instruction *located,
                             int count, struct error *error)
{
    (void)error;
    struct cpu *cpu = (struct cpu *)backend;
    return run_together(cpu, (struct together){cpu->isa->execute, .located = located}, count);
}

static bool fill_kept(struct backend *backend, const struct located_instruction *located, int count,
                      struct error *error)
{
    (void)error;
    struct cpu *cpu = (struct cpu *)backend;
    return run_together(cpu, (struct together){cpu->isa->fill_kept, true, .located = located},
                        count);
}

static struct feature_support support(enum feature feature)
{
    return (struct feature_support){feature <= FEATURE_RECURRENT ||
                                        feature == FEATURE_DEVICE_METRICS,
                                    .test_units = {feature == FEATURE_RECURRENT ? 12 : 0}};
}

static void close_cpu(struct backend *backend)
{
    team_destroy(((struct cpu *)backend)->team);
    free(backend);
}

#ifdef __x86_64__
/* Each needs all that those before it do. */
static const struct isa *const isas[] = {&isa_baseline, &isa_avx2, &isa_avx512};

int cpu_isa_count(void)
{
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return 1;
    bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
    return has_avx512 ? 3 : 2;
}

static uint32_t precisions_of(const struct isa *isa)
{
    return isa == &isa_avx512 && __builtin_cpu_supports("avx512bf16") ? 1u << PRECISION_BFLOAT16
                                                                      : 0;
}
#else
static const struct isa *const isas[] = {&isa_baseline};

int cpu_isa_count(void)
{
    return 1;
}

static uint32_t precisions_of(const struct isa *isa)
{
    (void)isa;
    return 0;
}
#endif

static int default_threads(void)
{
    int cores = limits_cores();
    return LESSER(cores, DEFAULT_MAX_THREADS);
}

struct backend *cpu_open(struct cpu_options options, struct error *error)
{
    int threads = options.threads > 0 ? LESSER(options.threads, MAX_THREADS) : default_threads();
    struct cpu *cpu = malloc(sizeof *cpu);
    if (!cpu) {
        (void)FAIL_OUT_OF_MEMORY(error);
        return NULL;
    }
    cpu->isa = isas[GREATER(0, cpu_isa_count() - 1 - options.isas_skipped)];
    cpu->backend = (struct backend){
        .memory = {true, (size_t)1 << 46, allocate, .release = release},
        .name = "cpu",
        .steps_in_flight = 1,
        .is_cpu = true,
        .precisions = precisions_of(cpu->isa),
        .close = close_cpu,
        .support = support,
        .allocate_pinned = allocate_pinned,
        .release_pinned = release_pinned,
        .upload = upload,
        .download = download,
        .clear = clear,
        .create_fence = create_fence,
        .place_fence = pass_fence,
        .wait = pass_fence,
        .streams = {.handle_charge.use = USE_PROCESSES,
                    .open = open_stream,
                    .close = ignore_stream,
                    .select = ignore_stream,
                    .shared_is_idle = shared_is_idle,
                    .poll = poll_fence},
        .threads = {threads,
                    {USE_PROCESSES, sizeof *cpu, 0},
                    copy_cpu,
                    close_cpu,
                    enter,
                    divide_cores,
                    take_helpers_time},
        .prepare = prepare,
        .execute = execute,
        .can_pair = can_pair,
        .execute_together = execute_together,
        .fill_kept = fill_kept,
    };
    snprintf(cpu->backend.description, sizeof cpu->backend.description, "%s, %d thread%s",
             cpu->isa->name, threads, threads == 1 ? "" : "s");
    cpu->team = team_create(threads, error);
    if (cpu->team)
        return &cpu->backend;
    free(cpu);
    return NULL;
}
