#include "engine/compiler/schedule.h"

#include "base/util.h"
#include "engine/backend/kernels/halt.h"
#include "engine/compiler/gradient_stats.h"
#include "engine/compiler/lifetimes.h"
#include "engine/compiler/passes/common_values.h"
#include "engine/compiler/passes/dead_code.h"
#include "engine/compiler/passes/fusion.h"
#include "engine/compiler/passes/loop_passes.h"
#include "engine/compiler/passes/pairing.h"
#include "engine/compiler/passes/simplify.h"
#include "engine/compiler/passes/splitting.h"
#include "engine/compiler/passes/stacking.h"
#include "engine/compiler/precisions.h"
#include "engine/graph/ops/primitives.h"

#include <assert.h>
#include <string.h>

/* It is taken before the program is admitted, so it must fit in the worker's allowance. */
#define MAX_PREPARED_BYTES (5 * MIB)

/* An update or an output must see a variable as the step found it, even if an earlier update has
 * written it by then: such a read takes a copy made beforehand. */
static void protect_reads(struct builder *builder, struct program *program)
{
    for (struct instruction *at = builder->first_update; at; at = at->next) {
        if (at->is_check)
            continue;
        for (int i = 0; i < at->operand_count; i++) {
            if (!at->operands[i])
                continue;
            struct value *storage = value_owner(at->operands[i]);
            if (i >= at->output_count && storage->is_updated)
                at->operands[i] = build_copy(builder, at->operands[i]);
            else if (i < at->output_count && storage->is_updated)
                (void)BUILD_FAIL(builder, "Update each variable in one node.",
                                 "Node \"%s\": The variable \"%s\" is updated twice in one step",
                                 at->node_name, storage->variable->name);
            else if (i < at->output_count)
                storage->is_updated = true;
        }
        program->updates = true;
        program->trains |= at->trains;
    }
    for (uint32_t i = 0; i < program->output_count; i++)
        if (value_owner(program->outputs[i])->is_updated)
            program->outputs[i] = build_copy(builder, program->outputs[i]);
}

enum phase {
    PHASE_FORWARD,
    PHASE_BACKWARD,
    PHASE_CHECKS,
    PHASE_UPDATES,
    PHASE_COUNT, /* for an instruction that does not run */
};

static enum phase phase_of(const struct instruction *instruction)
{
    if (instruction->is_check)
        return PHASE_CHECKS;
    for (int i = 0; i < instruction->output_count; i++) {
        const struct value *output = instruction->operands[i];
        if (output && output->placement == PLACEMENT_FIXED)
            return PHASE_UPDATES;
        if (output && output->placement != PLACEMENT_VIEW)
            return output->after_gradient ? PHASE_BACKWARD : PHASE_FORWARD;
    }
    return PHASE_COUNT;
}

/* Links the instructions that run, phase by phase, and returns how many there are. */
static size_t order_by_phase(struct builder *builder, struct program *program)
{
    struct instruction *heads[PHASE_COUNT + 1] = {0};
    struct instruction *ends[] = {builder->last_update, builder->last};
    for (int list = 0; list < 2; list++) {
        for (struct instruction *at = ends[list]; at; at = at->previous) {
            enum phase phase = phase_of(at);
            at->next = heads[phase];
            heads[phase] = at;
        }
    }
    size_t count = 0;
    struct instruction **link = &program->first;
    for (enum phase phase = 0; phase < PHASE_COUNT; phase++) {
        if (phase != PHASE_FORWARD && !program->after_forward)
            program->after_forward = heads[phase];
        for (*link = heads[phase]; *link; link = &(*link)->next)
            count++;
    }
    return count;
}

/* Updates only obey the flag, and they all write variables. */
static bool can_halt(const struct builder *builder, const struct instruction *instruction)
{
    return instruction->operands[instruction->operand_count - 1] == builder->halt_flag &&
           instruction->operands[0]->placement != PLACEMENT_FIXED;
}

/* Each instruction that can halt a step gets a code of its own: see runtime/halt_codes.h. */
static void assign_halt_codes(struct builder *builder, struct program *program)
{
    int32_t code = FIRST_INSTRUCTION_HALT;
    for (struct instruction *at = program->first; at; at = at->next) {
        if (!can_halt(builder, at))
            continue;
        assert(at->explain_halt);
        /* A plan that is in use outlives its graph. */
        size_t bytes = strlen(at->node_name) + 1;
        char *name = build_allocate(builder, bytes, 1);
        if (!name)
            return;
        at->node_name = memcpy(name, at->node_name, bytes);
        at->halt_code = code++;
    }
}

static bool prepare(struct backend *backend, struct instruction *instruction, struct error *error)
{
    if (backend->switched_off[FEATURE_BASIC].code != ERROR_NONE)
        *error = backend->switched_off[FEATURE_BASIC];
    else if (backend->prepare(backend, instruction, error))
        return true;
    error_prefix(error, "Node \"%s\"", instruction->node_name);
    return false;
}

static bool optimize(struct builder *builder, struct program *program, bool fuses)
{
    simplify(builder);
    drop_dead_code(builder, program);
    share_common_values(builder);
    compile_loops(builder, program);
    if (!builder->failed)
        protect_reads(builder, program);
    if (builder->failed)
        return false;
    drop_dead_code(builder, program);
    if (program->trains)
        gradient_stats_keep(builder);
    if (fuses) {
        split_products(builder, program);
        drop_dead_code(builder, program);
        fuse(builder, program);
        drop_dead_code(builder, program);
        stack_layers(builder, program);
        pair_instructions(builder, program->backend);
    }
    return !builder->failed;
}

bool schedule_program(struct builder *builder, struct program *program, bool fuses)
{
    settle_precisions(builder, program);
    if (!optimize(builder, program, fuses))
        return false;
    size_t most_blocks = order_by_phase(builder, program);
    assign_halt_codes(builder, program);
    most_blocks += gradient_stats_append(builder, program);
    if (builder->failed)
        return false;
    for (struct instruction *at = program->first; at; at = at->next) {
        if (!prepare(program->backend, at, builder->error))
            return false;
        if (program->backend->explain_fallback && !program->fallback_reason) {
            program->fallback_reason = program->backend->explain_fallback(program->backend, at);
            text_copy(program->fallback_node, sizeof program->fallback_node, at->node_name);
        }
        most_blocks += (size_t)at->output_count + (at->kept != NULL);
        program->keeps_memory |= at->kept != NULL;
        program->host_bytes += at->prepared_bytes;
        if (program->host_bytes > MAX_PREPARED_BYTES)
            return FAIL(builder->error, ERROR_EXHAUSTED, "Use a smaller batch.",
                        "The device's libraries would take more than %s to describe the step",
                        text_bytes(MAX_PREPARED_BYTES).text);
    }
    struct block **blocks = (struct block **)build_allocate(builder, most_blocks, sizeof *blocks);
    program->host_bytes += program->pool.held_bytes;
    return blocks && arena_plan(blocks, find_lifetimes(program, blocks), &program->backend->memory,
                                &program->arena_bytes, builder->error);
}
