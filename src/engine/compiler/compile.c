#include "engine/compiler/compile.h"

#include "base/util.h"
#include "engine/compiler/gradient_stats.h"
#include "engine/compiler/microbatch.h"
#include "engine/compiler/schedule.h"
#include "engine/graph/ops/lowering.h"

static struct value *lower_input(struct builder *builder, struct program *program, uint32_t index,
                                 struct shape shape)
{
    const struct node *node = builder->node;
    if (!shape_matches(node->input_shape, shape))
        return BUILD_FAIL(builder, "Reshape the data, or build the model for its shape.",
                          "Input \"%s\" takes shape %s, but was given shape %s", node->name,
                          shape_text(node->input_shape).text, shape_text(shape).text);
    struct value *value = build_value(builder, shape);
    char *name = build_allocate(builder, MAX_NAME_BYTES + 1, 1);
    if (!name)
        return value;
    text_copy(name, MAX_NAME_BYTES + 1, node->name);
    value->placement = PLACEMENT_INPUT;
    value->block.address = program->input_block_bytes;
    program->input_block_bytes += ROUND_UP(value->block.bytes, MEMORY_ALIGNMENT);
    program->inputs[index] = (struct program_input){name, value};
    if (program->input_block_bytes > program->backend->memory.max_buffer_bytes)
        return BUILD_FAIL(builder, "Use a smaller batch.",
                          "One step's inputs exceed the device's largest buffer, %s",
                          text_bytes(program->backend->memory.max_buffer_bytes).text);
    return value;
}

static bool lower_graph(struct builder *builder, struct program *program, const struct graph *graph,
                        const struct shape *shapes)
{
    struct value **inputs = new_values(builder, graph->input_count);
    for (uint32_t i = 0; i < graph->input_count && !builder->failed; i++) {
        builder->node = &graph->nodes[i];
        inputs[i] = lower_input(builder, program, i, shapes[i]);
    }
    struct value ***results = lower_nodes(builder, graph, inputs);
    program->id_rules = builder->id_rules;
    if (program->microbatches > 1 && !builder->failed)
        results = lower_microbatched(builder, program, graph, results);
    builder->node = NULL;
    for (uint32_t i = 0; i < graph->output_count && !builder->failed; i++)
        program->outputs[i] = results[graph->outputs[i].node][graph->outputs[i].result];
    if (!builder->failed)
        gradient_stats_find(builder, program, graph, results);
    return !builder->failed;
}

static bool recomputes(const struct program *program)
{
    for (const struct instruction *at = program->first; at; at = at->next)
        for (const struct loop *loop = at->loop; loop; loop = loop->outer)
            if (loop->is_checkpointed && loop->forward)
                return true;
    return false;
}

struct program *program_compile(const struct graph *graph, const struct shape *shapes,
                                const struct variables *variables, struct error *error)
{
    return program_compile_with(graph, shapes, variables, (struct compile_options){0}, error);
}

struct program *program_compile_with(const struct graph *graph, const struct shape *shapes,
                                     const struct variables *variables,
                                     struct compile_options options, struct error *error)
{
    static uint64_t last_serial;
    struct pool pool = {.limit_bytes = PROGRAM_POOL_BYTES};
    struct builder builder = {
        .pool = &pool, .variables = variables, .error = error, .checkpoints = options.splits > 0};
    struct program *program = build_allocate(&builder, 1, sizeof *program);
    if (!program)
        return NULL;
    *program = (struct program){.pool = pool,
                                .backend = variables->backend,
                                .serial = ++last_serial,
                                .splits = options.splits,
                                .microbatches = GREATER(options.splits, 1),
                                .input_count = graph->input_count,
                                .output_count = graph->output_count};
    builder.pool = &program->pool;
    program->inputs = build_allocate(&builder, graph->input_count, sizeof *program->inputs);
    program->outputs = new_values(&builder, graph->output_count);
    builder.halt_flag = build_value(&builder, (struct shape){DTYPE_INT32, 1, {2}}); /* see halt.h */
    builder.halt_flag->placement = PLACEMENT_FIXED;
    builder.halt_flag->span = program->halt_flag = variables->halt_flag;
    if (lower_graph(&builder, program, graph, shapes) &&
        schedule_program(&builder, program, !options.without_fusion)) {
        program->recomputes = recomputes(program);
        return program;
    }
    program_destroy(program);
    return NULL;
}
