/* Fusion and micro-batches change the order of sums, and a random graph may magnify that without
 * bound, as in sign(x - mean(x)). So where the results differ, the plain program is run again with
 * each other direction of rounding, and what that changes is allowed for. */
#include "results.h"

#include "engine/backend/kernels/random.h"
#include "engine/ir/loop.h"
#include "engine/runtime/halt_codes.h"
#include "guards.h"
#include "libfuzzer.h"

#include <fenv.h>
#include <math.h>
#include <string.h>

#define MAX_ARENA_BYTES (256 * KIB)
#define MAX_WORK 50000 /* elements that instructions read and write */
#define WORK_PER_INSTRUCTION 100
/* As a share of the largest magnitude in the tensor, or of 1. */
#define TOLERANCE 1e-4
/* Of what another direction of rounding changes. */
#define ROUNDING_MARGIN 64

union word {
    float real;
    int32_t whole;
};

struct results {
    bool has_failed;
    size_t count; /* the outputs, and then the variables */
    struct shape shapes[MAX_GRAPH_OUTPUTS + MAX_VARIABLES];
    size_t ends[MAX_GRAPH_OUTPUTS + MAX_VARIABLES];
    union word words[2 * MAX_SMALL_BYTES / ELEMENT_BYTES];
};

bool is_quick_to_run(const struct program *program)
{
    double work = 0;
    for (const struct instruction *at = program->first; at; at = at->next) {
        double elements = WORK_PER_INSTRUCTION;
        FOR_OPERANDS(operand, at, 0, at->operand_count)
            elements += shape_elements(operand->shape);
        work += elements * (double)loop_repeats(at->loop);
    }
    return work <= MAX_WORK && program->arena_bytes <= MAX_ARENA_BYTES &&
           program->input_block_bytes <= MAX_SMALL_BYTES &&
           program_output_bytes(program, EXTENT_WHOLE) <= MAX_SMALL_BYTES;
}

/* A quarter of the floats are 0 or 1, for masks and ties. All are exact in any rounding. */
static void draw(union word *words, struct shape shape, uint32_t stream, int32_t first)
{
    for (int32_t i = 0, count = shape_elements(shape); i < count; i++) {
        int32_t drawn = (int32_t)(random_uniform(0, stream, 0, (uint32_t)(first + i)) * 0x1p24f);
        if (shape.dtype == DTYPE_INT32)
            words[i].whole = drawn % 3;
        else
            words[i].real = drawn % 4 ? (float)drawn * 0x1p-23f - 1 : (float)(drawn / 4 % 2);
    }
}

static void draw_data(struct run run, struct step_buffers *buffers)
{
    const struct program *program = run.plan->program;
    for (uint32_t i = 0; i < program->input_count; i++) {
        const struct value *input = program->inputs[i].value;
        draw((union word *)(buffers->inputs + input->block.address), input->shape, i,
             run.rows_skipped * shape_elements(input->shape));
    }
    const struct variable_group *group = run.workspace->variables.groups;
    for (uint32_t i = 0; group && i < group->count; i++) {
        const struct variable *variable = &group->variables[i];
        draw((union word *)((char *)variable->span.buffer + variable->span.offset), variable->shape,
             MAX_GRAPH_INPUTS + i, 0);
    }
}

static bool has_ended_well(struct run run, struct step_buffers *buffers, struct error *error)
{
    if (!step_buffers_wait(buffers, error))
        return false;
    if (*buffers->halted)
        halts_explain(run.workspace, run.plan->program, *buffers->halted, error);
    return !*buffers->halted;
}

static bool step(struct run run, struct step_buffers *buffers, struct error *error)
{
    struct workspace *workspace = run.workspace;
    buffers->wants_gradient_stats = !run.is_held && run.plan->program->trains;
    if (!run.is_held)
        return workspace_submit(workspace, run.plan, buffers, error) &&
               has_ended_well(run, buffers, error);
    if (!workspace_hold(workspace, 1, run.plan, buffers, error))
        return false;
    struct hold *hold = workspace_find_hold(workspace, 1, error);
    bool ok = has_ended_well(run, buffers, error) &&
              workspace_resume(workspace, hold, buffers, error) &&
              has_ended_well(run, buffers, error);
    workspace_drop_hold(workspace, hold);
    return ok;
}

static void keep(struct results *results, struct shape shape, const void *data)
{
    size_t start = results->count > 0 ? results->ends[results->count - 1] : 0;
    memcpy(results->words + start, data, shape_bytes(shape));
    results->shapes[results->count] = shape;
    results->ends[results->count++] = start + (size_t)shape_elements(shape);
}

static void find_results(struct run run, int rounding, struct results *results)
{
    struct error error;
    struct workspace *workspace = run.workspace;
    const struct program *program = run.plan->program;
    struct step_buffers buffers = step_buffers_empty(workspace->backend, workspace->budget);
    REQUIRE(step_buffers_fit(&buffers, program, &error) &&
                arena_ensure(&workspace->arena, program->arena_bytes, &error),
            "%s", error.statement);
    draw_data(run, &buffers);
    guard_arena(&workspace->arena, run.filler);
    workspace->kept = (struct kept_memory){0};
    fesetround(rounding);
    results->has_failed = !step(run, &buffers, &error);
    fesetround(FE_TONEAREST);
    guard_arena(NULL, 0);
    REQUIRE(!results->has_failed || error.code != ERROR_INTERNAL, "%s", error.statement);
    results->count = 0;
    const uint8_t *output = buffers.outputs;
    for (uint32_t i = 0; !results->has_failed && i < program->output_count; i++) {
        keep(results, program->outputs[i]->shape, output);
        output += shape_bytes(program->outputs[i]->shape);
    }
    const struct variable_group *group = workspace->variables.groups;
    for (size_t i = 0; group && i < group->count; i++) {
        const struct variable *variable = &group->variables[i];
        keep(results, variable->shape, (char *)variable->span.buffer + variable->span.offset);
    }
    step_buffers_release(&buffers);
}

/* The largest in one tensor, as a share of its scale. The ends of the two are lined up. */
static double difference(const struct results *tried, const struct results *plain, size_t tensor)
{
    int32_t count = shape_elements(tried->shapes[tensor]);
    const union word *got = tried->words + tried->ends[tensor] - count,
                     *wanted = plain->words + plain->ends[tensor] - count;
    double scale = 1, gap = 0;
    for (int32_t i = 0; i < count; i++) {
        if (plain->shapes[tensor].dtype == DTYPE_INT32) {
            gap = got[i].whole == wanted[i].whole ? gap : INFINITY;
        } else if (isfinite(got[i].real) && isfinite(wanted[i].real)) {
            scale = fmax(scale, fabsf(wanted[i].real));
            gap = fmax(gap, fabs((double)got[i].real - wanted[i].real));
        } else if (isfinite(got[i].real) || isfinite(wanted[i].real)) {
            gap = INFINITY;
        }
    }
    return gap / scale;
}

static double largest_difference(const struct results *tried, const struct results *plain)
{
    if (tried->has_failed != plain->has_failed)
        return INFINITY;
    double largest = 0;
    for (size_t tensor = 0; tensor < plain->count; tensor++)
        largest = fmax(largest, difference(tried, plain, tensor));
    return largest;
}

static void print_results(const char *name, const struct results *results)
{
    fprintf(stderr, "%s:%s\n", name, results->has_failed ? " the step has failed" : "");
    for (size_t tensor = 0; tensor < results->count; tensor++) {
        struct shape shape = results->shapes[tensor];
        const union word *words = results->words + results->ends[tensor] - shape_elements(shape);
        fprintf(stderr, "  %s", shape_text(shape).text);
        for (int32_t i = 0; i < LESSER(shape_elements(shape), 12); i++)
            fprintf(stderr, " %.7g",
                    shape.dtype == DTYPE_INT32 ? (double)words[i].whole : words[i].real);
        fputc('\n', stderr);
    }
}

static void require_same_shapes(struct run tried, struct run plain)
{
    for (uint32_t i = 0; i < plain.plan->program->output_count; i++) {
        struct shape got = tried.plan->program->outputs[i]->shape,
                     wanted = plain.plan->program->outputs[i]->shape;
        got.dims[0] += tried.rows_skipped;
        REQUIRE(shape_equal(got, wanted), "output %u has shape %s, not %s", i, shape_text(got).text,
                shape_text(wanted).text);
    }
}

void require_same_results(struct run tried, struct run plain)
{
    static const int roundings[] = {FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO};
    static struct results got, wanted, rounded;
    require_same_shapes(tried, plain);
    find_results(tried, FE_TONEAREST, &got);
    find_results(plain, FE_TONEAREST, &wanted);
    /* Another row may be at fault. */
    if (tried.rows_skipped > 0 && wanted.has_failed)
        return;
    double gap = largest_difference(&got, &wanted), allowed = TOLERANCE;
    for (size_t i = 0; gap > allowed && i < COUNT_OF(roundings); i++) {
        find_results(plain, roundings[i], &rounded);
        allowed = fmax(allowed, ROUNDING_MARGIN * largest_difference(&rounded, &wanted));
        /* What rounding can change altogether says nothing. */
        allowed = allowed < 1 ? allowed : INFINITY;
    }
    if (gap > allowed) {
        print_results("Tried", &got);
        print_results("Plain", &wanted);
    }
    REQUIRE(gap <= allowed, "the results differ by %g, and rounding explains %g", gap, allowed);
}
