#include "engine/compiler/gradient_stats.h"

#include "engine/graph/ops/operation.h"
#include "engine/graph/ops/primitives.h"

/* A large gradient is summed in pieces, so that a GPU can share it out. */
#define MAX_PIECES 256
#define MIN_PIECE_ELEMENTS 4096

struct measured_gradient {
    struct value *value;
    struct measured_gradient *next;
};

void gradient_stats_find(struct builder *builder, struct program *program,
                         const struct graph *graph, struct value ***results)
{
    for (uint32_t i = 0; i < graph->node_count && !builder->failed; i++) {
        const struct node *node = &graph->nodes[graph->order[i]];
        if (!node->operation || !node->operation->takes_gradient)
            continue;
        if (!program->gradient_stats[STAT_LOSS])
            program->gradient_stats[STAT_LOSS] =
                results[node->inputs[0].node][node->inputs[0].result];
        for (uint32_t k = 0; k < node->result_count; k++) {
            const struct value *source =
                results[node->inputs[1 + k].node][node->inputs[1 + k].result];
            struct measured_gradient *found =
                source && source->variable ? build_allocate(builder, 1, sizeof *found) : NULL;
            if (!found)
                continue;
            *found = (struct measured_gradient){results[graph->order[i]][k], builder->gradients};
            builder->gradients = found;
        }
    }
}

/* 0 for a gradient that nothing reads, which is not computed for a statistic's sake. */
static int32_t count_pieces(struct value *gradient)
{
    int32_t elements = shape_elements(gradient->shape), pieces = 1;
    while (pieces < MAX_PIECES && elements % (2 * pieces) == 0 &&
           elements / (2 * pieces) >= MIN_PIECE_ELEMENTS)
        pieces *= 2;
    return value_owner(gradient)->is_kept ? pieces : 0;
}

void gradient_stats_keep(const struct builder *builder)
{
    for (const struct measured_gradient *at = builder->gradients; at; at = at->next)
        value_owner(at->value)->is_kept = value_owner(at->value)->needed;
}

static struct value *build_squared_norm(struct builder *builder)
{
    int32_t total = 0, done = 0;
    for (const struct measured_gradient *at = builder->gradients; at; at = at->next)
        total += count_pieces(at->value);
    if (total == 0)
        return NULL;
    struct value *sums = build_value(builder, SHAPE(total));
    for (const struct measured_gradient *at = builder->gradients; at; at = at->next) {
        int32_t pieces = count_pieces(at->value);
        if (pieces == 0)
            continue;
        struct instruction *sum = build(builder, INSTRUCTION_REDUCE, 1, OPERANDS(sums, at->value));
        sum->count = pieces;
        sum->params.kernel.axis = (struct axis_params){
            pieces, shape_elements(at->value->shape) / pieces, 1, REDUCE_SQUARES, .scale = 1};
        sum->slide.first_byte = (size_t)done * ELEMENT_BYTES;
        done += pieces;
    }
    return build_reduce(builder, sums, 1, false);
}

size_t gradient_stats_append(struct builder *builder, struct program *program)
{
    struct instruction **end = &program->first;
    for (; *end; end = &(*end)->next)
        if ((*end)->rate_operand && !program->gradient_stats[STAT_RATE])
            program->gradient_stats[STAT_RATE] = (*end)->operands[(*end)->rate_operand];
    if (!program->trains) {
        program->gradient_stats[STAT_LOSS] = NULL;
        return 0;
    }
    builder->first = builder->last = NULL;
    program->gradient_stats[STAT_SQUARED_NORM] = build_squared_norm(builder);
    *end = program->first_for_stats = builder->first;
    size_t count = 0;
    for (const struct instruction *at = program->first_for_stats; at; at = at->next)
        count++;
    return count;
}
