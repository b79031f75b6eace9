/* Decodes a graph and compiles it in one of the ways of trial.h. If the program is small, its
 * results must be those of the plain one, which has no fusion, checkpoints or micro-batches. */
#include "engine/backend/cpu/backend.h"
#include "engine/compiler/row_independence.h"
#include "engine/graph/ops/operation.h"
#include "guards.h"
#include "libfuzzer.h"
#include "results.h"
#include "trial.h"
#include "worker/decode.h"

#include <string.h>
#include <zlib.h>

static struct backend *cpu;
static unsigned long decoded, compiled, compared;

static void print_counts(void)
{
    fprintf(stderr, "stat::decoded: %lu\nstat::compiled: %lu\nstat::compared: %lu\n", decoded,
            compiled, compared);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    struct error error;
    cpu = cpu_open((struct cpu_options){.threads = 1}, &error);
    REQUIRE(cpu, "%s", error.statement);
    cpu->precisions = 0; /* only the baseline's arithmetic is linked */
    guard_backend(cpu);
    return atexit(print_counts);
}

static void require_clear_refusal(const struct error *error)
{
    REQUIRE(error->code != ERROR_NONE && error->code != ERROR_INTERNAL && error->statement[0],
            "an unclear refusal, of code %d: %s", error->code, error->statement);
}

static uint32_t splits_for(enum way way, int32_t rows)
{
    uint32_t most = way == WAY_MOST_MICROBATCHES  ? MAX_MICROBATCHES
                    : way == WAY_TWO_MICROBATCHES ? 2
                                                  : 1,
             splits = 1;
    while (splits < most && splits < (uint32_t)rows)
        splits *= 2;
    return way == WAY_FUSED || way == WAY_LAST_ROW_ALONE ? 0 : splits;
}

static struct plan *plan_for(struct workspace *workspace, const struct graph *graph,
                             const struct shape *shapes, struct compile_options options,
                             struct error *error)
{
    *error = (struct error){0};
    struct program *program =
        program_compile_with(graph, shapes, &workspace->variables, options, error);
    struct plan *plan = program ? workspace_adopt_plan(workspace, 1, program, error) : NULL;
    if (!plan)
        require_clear_refusal(error);
    return plan;
}

/* Operations are records that share their code, so coverage does not tell them apart. */
__attribute__((used, section("__libfuzzer_extra_counters"))) static uint8_t uses[16 * KIB];

static void note_uses(const struct graph *graph, enum way way, bool is_body)
{
    for (uint32_t i = graph->input_count; i < graph->node_count; i++) {
        const struct node *node = &graph->nodes[i];
        const char *name = node->operation->name;
        const uint8_t use[] = {way >= WAY_TWO_MICROBATCHES, is_body, node->gradient_order > 0,
                               node_number(node, "axis", 1) == 0};
        uses[crc32_z(crc32_z(0, use, sizeof use), (const Bytef *)name, strlen(name)) %
             sizeof uses] = 1;
        if (node->body)
            note_uses(node->body, way, true);
    }
}

static void try_graph(struct workspace *workspace, struct graph *graph, uint8_t way_byte)
{
    struct error error;
    enum way way = (way_byte & ~WAY_HELD) % WAY_COUNT;
    struct shape shapes[MAX_GRAPH_INPUTS] = {0}, tried_shapes[MAX_GRAPH_INPUTS];
    for (uint32_t i = 0; i < graph->input_count; i++) {
        shapes[i] = graph->nodes[i].input_shape;
        for (int axis = 0; axis < shapes[i].rank; axis++)
            if (shapes[i].dims[axis] == FREE_AXIS)
                shapes[i].dims[axis] = FREE_AXIS_LENGTH;
        if (!shape_check_size(shapes[i], &error))
            return;
    }
    int32_t rows = shapes[0].rank > 0 ? shapes[0].dims[0] : 1;
    struct run tried = {workspace, .is_held = way_byte & WAY_HELD, .filler = 0xff},
               plain = {workspace, .filler = 0x42};
    if (way == WAY_LAST_ROW_ALONE && rows_are_independent(graph, shapes, &workspace->variables))
        tried.rows_skipped = rows - 1;
    for (uint32_t i = 0; i < graph->input_count; i++) {
        tried_shapes[i] = shapes[i];
        tried_shapes[i].dims[0] -= tried.rows_skipped;
        graph->nodes[i].input_shape.dims[0] = FREE_AXIS;
    }
    tried.plan = plan_for(workspace, graph, tried_shapes,
                          (struct compile_options){.splits = splits_for(way, rows)}, &error);
    compiled += tried.plan != NULL;
    if (!tried.plan || workspace->variables.shapes_only || !is_quick_to_run(tried.plan->program))
        return;
    plain.plan = plan_for(workspace, graph, shapes,
                          (struct compile_options){.without_fusion = true}, &error);
    REQUIRE(plain.plan || way != WAY_FUSED, "it compiles only with fusion: %s", error.statement);
    if (!plain.plan || !is_quick_to_run(plain.plan->program))
        return;
    require_same_results(tried, plain);
    note_uses(graph, way, false);
    compared++;
}

/* One whose variables are large has only their shapes. */
static struct workspace *workspace_for(const Recurd__V1__EstimateMemoryRequest *request,
                                       struct pool *pool, struct budget *budget,
                                       struct error *error)
{
    struct input_spec *specs =
        decode_declarations(request->variables, request->n_variables, false, pool, error);
    if (!specs)
        return NULL;
    size_t bytes = 0;
    for (size_t i = 0; i < request->n_variables; i++)
        bytes += shape_bytes(specs[i].shape);
    struct workspace *workspace = bytes <= MAX_SMALL_BYTES
                                      ? workspace_create(cpu, budget, error)
                                      : workspace_create_shapes_only(cpu, budget, error);
    if (workspace && variables_declare(&workspace->variables, specs, request->n_variables, error))
        return workspace;
    workspace_destroy(workspace);
    return NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    static uint8_t source[MAX_MESSAGE_BYTES];
    if (bytes == 0)
        return 0;
    size_t source_bytes;
    struct error error = {0};
    struct pool pool = {.limit_bytes = UNPACKED_CALL_BYTES};
    struct ledger ledger = {.host_limit = UINT64_MAX, .device_limit = UINT64_MAX};
    struct local_budget budget = local_budget(&ledger);
    const Recurd__V1__EstimateMemoryRequest *request = message_unpack(
        &recurd__v1__estimate_memory_request__descriptor, data + 1, bytes - 1, &pool, &error);
    struct graph *graph = request && pack_graph(request->graph, source, &source_bytes, &error)
                              ? decode_graph(source, source_bytes, &error)
                              : NULL;
    struct workspace *workspace =
        graph ? workspace_for(request, &pool, &budget.budget, &error) : NULL;
    decoded += workspace != NULL;
    unsigned long compiled_before = compiled;
    if (workspace)
        try_graph(workspace, graph, data[0]);
    else
        require_clear_refusal(&error);
    if (compiled > compiled_before)
        note_valid_trial(data, bytes);
    workspace_destroy(workspace);
    graph_destroy(graph);
    pool_clear(&pool);
    REQUIRE(account_host_bytes(&ledger.total) == 0 && account_device_bytes(&ledger.total) == 0,
            "memory is left on the ledger");
    return 0;
}
