#include "engine/runtime/step_cost.h"

#include "engine/ir/loop.h"

#include <math.h>
#include <stdatomic.h>

#define BRIEF_MICROSECONDS 50000
#define LONG_MICROSECONDS 10000
#define LEAST_SHARED_MICROSECONDS 15
/* A driver queues about a thousand launches for a stream. */
#define MAX_DIRECT_LAUNCHES 1024

/* A slow core's. */
#define TERMS_IN_A_MICROSECOND 10000.0
#define TERMS_PER_ELEMENT 16.0
#define TERMS_PER_INSTRUCTION 1000.0

size_t estimate_nodes(const struct program *program)
{
    const struct backend *backend = program->backend;
    size_t nodes = program->output_count;
    for (const struct instruction *at = program->first; at != program->first_for_stats;
         at = at->next)
        nodes +=
            (backend->graphs.estimate_nodes ? backend->graphs.estimate_nodes(backend, at) : 1) *
            (size_t)loop_repeats(at->loop);
    return nodes;
}

/* Where every element of one operand may meet every element of another, the two largest set the
 * bound. */
static double most_terms(const struct instruction *instruction)
{
    double sum = 0, largest = 0, second = 0;
    FOR_OPERANDS(operand, instruction, 0, instruction->operand_count) {
        double elements = shape_elements(operand->shape);
        sum += elements;
        second = fmax(second, fmin(largest, elements));
        largest = fmax(largest, elements);
    }
    const struct matmul_params *product = &instruction->params.matmul;
    switch (instruction->kind) {
    case INSTRUCTION_MATMUL:
        return sum + (double)product->rows * product->columns * product->depth *
                         GREATER(product->batches, 1);
    case INSTRUCTION_RECURRENT:
    case INSTRUCTION_RECURRENT_GRADIENT: {
        const struct recurrent_params *layer = &instruction->params.recurrent;
        return 3.0 * layer->batch * layer->steps * layer->gates * layer->units *
               (layer->inputs + layer->units + TERMS_PER_ELEMENT);
    }
    case INSTRUCTION_SUM_ABOVE:
    case INSTRUCTION_INTEGER_MATMUL:
    case INSTRUCTION_CONVOLUTION:
    case INSTRUCTION_ATTENTION:
    case INSTRUCTION_CTC:
        return largest * second;
    default:
        return TERMS_PER_ELEMENT * sum;
    }
}

/* Microseconds on the CPU, and launches on a GPU. */
static uint64_t cost_of(const struct program *program)
{
    if (program->timing.cost > 0)
        return program->timing.cost;
    if (!program->backend->is_cpu)
        return timing_of(program)->cost = 1 + estimate_nodes(program);
    double terms = 0;
    for (const struct instruction *at = program->first; at; at = at->next)
        terms += (TERMS_PER_INSTRUCTION + most_terms(at)) * (double)loop_repeats(at->loop);
    return timing_of(program)->cost = 1 + (uint64_t)fmin(terms / TERMS_IN_A_MICROSECOND, 1e12);
}

uint64_t expected_microseconds(const struct program *program, enum extent extent)
{
    if (!program->backend->is_cpu || !program->backend->streams.executor)
        return 0;
    uint64_t measured = program->timing.microseconds[extent];
    return measured > 0 ? measured : cost_of(program);
}

/* With masks, steps of one shape differ in length. So it falls slowly. It rises by at most half in
 * a step that was short, which may only have lost its core for a while. */
void note_microseconds(const struct program *program, enum extent extent, uint64_t microseconds)
{
    _Atomic uint64_t *kept = &timing_of(program)->microseconds[extent];
    uint64_t before = *kept, now = microseconds;
    if (microseconds < before)
        now = before - DIVIDE_UP(before - microseconds, 8);
    else if (before > 0 && microseconds / 2 < LONG_MICROSECONDS)
        now = LESSER(microseconds, before + before / 2 + 1);
    atomic_store_explicit(kept, GREATER(now, 1), memory_order_relaxed);
}

bool is_brief(const struct program *program)
{
    return program->backend->is_cpu
               ? expected_microseconds(program, EXTENT_WHOLE) <= BRIEF_MICROSECONDS
               : cost_of(program) <= MAX_GRAPH_NODES + 1;
}

bool is_worth_a_thread(const struct program *program, enum extent extent)
{
    const struct backend *backend = program->backend;
    if (backend->streams.contenders == 0)
        return false;
    if (!backend->is_cpu) {
        bool may_be_replayed = extent == EXTENT_WHOLE && can_replay(program);
        return cost_of(program) > (may_be_replayed ? MAX_GRAPH_NODES + 1 : MAX_DIRECT_LAUNCHES);
    }
    bool has_company = backend->streams.contenders > 1 && backend->threads.cores > 1;
    return expected_microseconds(program, extent) >=
           (has_company ? LEAST_SHARED_MICROSECONDS : LONG_MICROSECONDS);
}
