/* Runs one instruction: hands it to the file of its family. */
#include "engine/backend/cpu/attention/attention.h"
#include "engine/backend/cpu/convolution/convolution.h"
#include "engine/backend/cpu/ctc/ctc.h"
#include "engine/backend/cpu/families.h"
#include "engine/backend/cpu/matmul.h"
#include "engine/backend/cpu/recurrent/recurrent.h"
#include "engine/backend/cpu/vector.h"

static void execute(struct team *team, const struct instruction *instruction, float *const *o,
                    float *scratch)
{
    struct task task = {team, instruction, &instruction->params.kernel, o, scratch};
    switch (instruction->kind) {
    case INSTRUCTION_FILL:
    case INSTRUCTION_CAST:
    case INSTRUCTION_UNARY:
    case INSTRUCTION_UNARY_GRADIENT:
    case INSTRUCTION_BINARY:
    case INSTRUCTION_WHERE:
    case INSTRUCTION_RANDOM:
        run_elementwise(&task);
        break;
    case INSTRUCTION_FUSED:
        run_fused(&task);
        break;
    case INSTRUCTION_REARRANGE:
    case INSTRUCTION_WINDOWS:
    case INSTRUCTION_FOLD:
    case INSTRUCTION_CONCATENATE:
    case INSTRUCTION_GATHER:
    case INSTRUCTION_SCATTER:
        run_movement(&task);
        break;
    case INSTRUCTION_REDUCE:
    case INSTRUCTION_CUMULATE:
    case INSTRUCTION_EXTREME_POSITION:
    case INSTRUCTION_TOP_K:
    case INSTRUCTION_SUM_ABOVE:
    case INSTRUCTION_SOFTMAX:
    case INSTRUCTION_CROSSENTROPY:
        run_along_axis(&task);
        break;
    case INSTRUCTION_INTEGER_REDUCE:
    case INSTRUCTION_INTEGER_CUMULATE:
    case INSTRUCTION_INTEGER_MATMUL:
        run_on_integers(&task);
        break;
    case INSTRUCTION_MATMUL:
        run_product(&task);
        break;
    case INSTRUCTION_PACK:
        run_pack(&task);
        break;
    case INSTRUCTION_RECURRENT:
        recurrent_forward(team, instruction->params.recurrent, o, scratch);
        break;
    case INSTRUCTION_RECURRENT_GRADIENT:
        recurrent_backward(team, instruction->params.recurrent, o, scratch);
        break;
    case INSTRUCTION_CONVOLUTION:
        run_convolution(&task);
        break;
    case INSTRUCTION_ATTENTION:
        run_attention(&task);
        break;
    case INSTRUCTION_CTC:
        run_ctc(&task);
        break;
    case INSTRUCTION_CHECK_FINITE:
    case INSTRUCTION_OPTIMIZE:
    case INSTRUCTION_ASSIGN:
    case INSTRUCTION_INCREMENT:
    case INSTRUCTION_ACCUMULATE:
        run_update(&task);
        break;
    case INSTRUCTION_VIEW:
    case INSTRUCTION_ELEMENT:
    case INSTRUCTION_STATE:
    case INSTRUCTION_STACK:
    case INSTRUCTION_TOTAL:
        break;
    }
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

const struct isa FOR_ISA(isa) = {ISA_NAME, prepare, execute};
