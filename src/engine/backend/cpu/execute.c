/* Runs one instruction: hands it to the file of its family. */
#include "engine/backend/cpu/attention/attention.h"
#include "engine/backend/cpu/convolution/convolution.h"
#include "engine/backend/cpu/ctc/ctc.h"
#include "engine/backend/cpu/families.h"
#include "engine/backend/cpu/matmul.h"
#include "engine/backend/cpu/recurrent/recurrent.h"
#include "engine/backend/cpu/vector.h"

/* Every kind that reaches a back end. */
static void (*const families[])(const struct task *task) = {
    [INSTRUCTION_FILL] = run_elementwise,
    [INSTRUCTION_CAST] = run_elementwise,
    [INSTRUCTION_UNARY] = run_elementwise,
    [INSTRUCTION_UNARY_GRADIENT] = run_elementwise,
    [INSTRUCTION_BINARY] = run_elementwise,
    [INSTRUCTION_WHERE] = run_elementwise,
    [INSTRUCTION_RANDOM] = run_elementwise,
    [INSTRUCTION_FUSED] = run_fused,
    [INSTRUCTION_SAMPLE] = run_sampling,
    [INSTRUCTION_REARRANGE] = run_movement,
    [INSTRUCTION_WINDOWS] = run_movement,
    [INSTRUCTION_FOLD] = run_movement,
    [INSTRUCTION_CONCATENATE] = run_movement,
    [INSTRUCTION_GATHER] = run_movement,
    [INSTRUCTION_SCATTER] = run_movement,
    [INSTRUCTION_SPLICE] = run_movement,
    [INSTRUCTION_REDUCE] = run_along_axis,
    [INSTRUCTION_CUMULATE] = run_along_axis,
    [INSTRUCTION_EXTREME_POSITION] = run_along_axis,
    [INSTRUCTION_TOP_K] = run_along_axis,
    [INSTRUCTION_SUM_ABOVE] = run_along_axis,
    [INSTRUCTION_SOFTMAX] = run_along_axis,
    [INSTRUCTION_CROSSENTROPY] = run_along_axis,
    [INSTRUCTION_SORT] = run_ordering,
    [INSTRUCTION_SEARCH] = run_ordering,
    [INSTRUCTION_SEGMENTS] = run_ordering,
    [INSTRUCTION_ROOTS] = run_fourier,
    [INSTRUCTION_FOURIER] = run_fourier,
    [INSTRUCTION_INTEGER_REDUCE] = run_on_integers,
    [INSTRUCTION_INTEGER_CUMULATE] = run_on_integers,
    [INSTRUCTION_INTEGER_MATMUL] = run_on_integers,
    [INSTRUCTION_MATMUL] = run_product,
    [INSTRUCTION_PACK] = run_pack,
    [INSTRUCTION_RECURRENT] = recurrent_forward,
    [INSTRUCTION_RECURRENT_GRADIENT] = recurrent_backward,
    [INSTRUCTION_CONVOLUTION] = run_convolution,
    [INSTRUCTION_ATTENTION] = run_attention,
    [INSTRUCTION_CTC] = run_ctc,
    [INSTRUCTION_CHECK_FINITE] = run_update,
    [INSTRUCTION_OPTIMIZE] = run_update,
    [INSTRUCTION_ASSIGN] = run_update,
    [INSTRUCTION_INCREMENT] = run_update,
    [INSTRUCTION_ACCUMULATE] = run_update,
};

static void execute(struct team *team, const struct instruction *instruction, float *const *o,
                    float *scratch, float *kept)
{
    families[instruction->kind](
        &(struct task){team, instruction, &instruction->params.kernel, o, scratch, kept});
}

static void fill_kept(struct team *team, const struct instruction *instruction, float *const *o,
                      float *scratch, float *kept)
{
    pack_recurrent(
        &(struct task){team, instruction, &instruction->params.kernel, o, scratch, kept});
}

static void prepare(const struct team *team, struct instruction *instruction)
{
    if (instruction->kind == INSTRUCTION_MATMUL)
        instruction->scratch.bytes =
            product_scratch_floats(team, instruction->params.matmul) * sizeof(float);
    else if (instruction->kind == INSTRUCTION_PACK)
        instruction->operands[0]->block.bytes =
            packed_floats(instruction->params.matmul.depth, instruction->params.matmul.columns) *
            sizeof(float);
    else if (instruction->kind == INSTRUCTION_SORT)
        instruction->scratch.bytes = shape_bytes(instruction->operands[0]->shape);
    else if (instruction->kind == INSTRUCTION_FOURIER)
        instruction->scratch.bytes =
            fourier_scratch_floats(team, instruction->params.kernel.fourier) * sizeof(float);
    else if (instruction->kind == INSTRUCTION_CONVOLUTION)
        prepare_convolution(team, instruction);
    else if (instruction->kind == INSTRUCTION_ATTENTION)
        prepare_attention(team, instruction);
    else if (instruction->kind == INSTRUCTION_CTC)
        prepare_ctc(team, instruction);
    else if (instruction->kind == INSTRUCTION_RECURRENT ||
             instruction->kind == INSTRUCTION_RECURRENT_GRADIENT)
        prepare_recurrent(team, instruction);
}

const struct isa FOR_ISA(isa) = {ISA_NAME, prepare, execute, fill_kept, can_pair_recurrent};
