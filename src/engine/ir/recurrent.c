#include "engine/ir/recurrent.h"

#include "engine/backend/kernels/recurrent_record.h"

struct recurrent_form recurrent_form(const struct instruction *instruction)
{
    struct value *const *o = instruction->operands;
    if (instruction->kind == INSTRUCTION_RECURRENT)
        return (struct recurrent_form){.forward = true,
                                       .masked = o[FORWARD_MASK],
                                       .has_input_dropout = o[FORWARD_INPUT_FACTORS],
                                       .has_recurrent_dropout = o[FORWARD_HIDDEN_FACTORS],
                                       .has_sequence = o[FORWARD_SEQUENCE],
                                       .has_cell = o[FORWARD_CELL],
                                       .saved = o[FORWARD_SAVED]};
    return (struct recurrent_form){.masked = o[BACKWARD_MASK],
                                   .has_input_dropout = o[BACKWARD_INPUT_FACTORS],
                                   .has_recurrent_dropout = o[BACKWARD_HIDDEN_FACTORS],
                                   .has_sequence = o[BACKWARD_SEQUENCE],
                                   .has_cell = o[BACKWARD_CELL],
                                   .has_dx = o[BACKWARD_DX],
                                   .has_dsequence = o[BACKWARD_DSEQUENCE],
                                   .saved = o[BACKWARD_SAVED]};
}

struct instruction *find_gradient(const struct instruction *forward)
{
    const struct value *saved = forward->operands[FORWARD_SAVED];
    struct instruction *at = saved ? forward->next : NULL;
    while (at &&
           (at->kind != INSTRUCTION_RECURRENT_GRADIENT || at->operands[BACKWARD_SAVED] != saved))
        at = at->next;
    return at;
}

int find_gate_runs(struct recurrent_params p, bool has_recurrent_dropout,
                   struct gate_run runs[MAX_GATES])
{
    int count = 0;
    for (int gate = 0; gate < p.gates; gate++) {
        struct gate_run run = {gate, 1, gate, previous_hidden_block(p)};
        bool apart = gate == CANDIDATE && p.cell != CELL_LSTM;
        if (apart)
            *(p.cell == CELL_GRU ? &run.block : &run.source) = GRU_TERM;
        if (gate == 0 || apart || has_recurrent_dropout)
            runs[count++] = run;
        else
            runs[count - 1].count++;
    }
    return count;
}
