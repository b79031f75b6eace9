#include "engine/compiler/passes/loop_passes.h"

#include "engine/compiler/passes/dead_code.h"
#include "engine/compiler/passes/hoisting.h"
#include "engine/compiler/passes/ports.h"
#include "engine/compiler/passes/rematerialization.h"
#include "engine/graph/ops/loops/loops.h"

typedef void loop_pass(struct builder *builder, struct body body);

/* Visits the loops within `outer` from `at` on, inner ones first, and returns what follows it. What
 * a pass builds belongs to its loop's phase of the step. */
static struct instruction *visit_loops(struct builder *builder, struct instruction *at,
                                       const struct loop *outer, loop_pass *pass)
{
    while (at && is_within(at->loop, outer) && !builder->failed) {
        if (at->loop == outer) {
            at = at->next;
            continue;
        }
        struct body body = {loop_within(outer, at->loop), at->previous, NULL};
        bool after_gradient = false;
        FOR_EACH_OUTPUT(output, at)
            after_gradient = output->after_gradient;
        at = body.after = visit_loops(builder, at, body.loop, pass);
        builder->differentiating = after_gradient;
        if (body.loop->depth > 0 && !builder->failed)
            pass(builder, body);
    }
    builder->differentiating = false;
    builder->loop = NULL;
    builder->position = NULL;
    return at;
}

static void hoist_unless_checkpointed(struct builder *builder, struct body body)
{
    if (!body.loop->is_checkpointed)
        hoist(builder, move_invariants(builder, body));
}

/* Each iteration would otherwise pack the same weights again. */
static void pack_weights(struct builder *builder, struct body body)
{
    builder->loop = body.loop;
    FOR_EACH_IN_BODY(at, builder, body) {
        struct matmul_params *p = &at->params.matmul;
        if (at->kind != INSTRUCTION_MATMUL || at->loop != body.loop || p->batches > 1 ||
            p->transpose_left || value_storage(at->operands[2])->loop == body.loop)
            continue;
        struct value *packed = build_value(builder, at->operands[2]->shape);
        builder->position = at;
        struct instruction *pack =
            build(builder, INSTRUCTION_PACK, 1, OPERANDS(packed, at->operands[2]));
        pack->params.matmul = *p;
        pack->precision = at->precision;
        at->operands[2] = packed;
        p->is_packed = true;
    }
    move_invariants(builder, body);
}

void compile_loops(struct builder *builder, const struct program *program)
{
    visit_loops(builder, builder->first, NULL, rematerialize);
    drop_dead_code(builder, program);
    visit_loops(builder, builder->first, NULL, hoist_unless_checkpointed);
    if (builder->failed)
        return;
    drop_dead_code(builder, program);
    if (program->backend->is_cpu)
        visit_loops(builder, builder->first, NULL, pack_weights);
    visit_loops(builder, builder->first, NULL, bind_ports);
}
