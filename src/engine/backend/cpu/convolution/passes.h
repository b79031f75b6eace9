/* The three ways in which the CPU runs a pass. */
#ifndef RECURD_ENGINE_BACKEND_CPU_CONVOLUTION_PASSES_H
#define RECURD_ENGINE_BACKEND_CPU_CONVOLUTION_PASSES_H

#include "engine/backend/cpu/convolution/blocks.h"

#define runs_in_place FOR_ISA(runs_in_place)
#define in_place_scratch_floats FOR_ISA(in_place_scratch_floats)
#define run_in_place FOR_ISA(run_in_place)
#define rounds_convolution FOR_ISA(rounds_convolution)
#define panel_scratch_floats FOR_ISA(panel_scratch_floats)
#define run_in_panels FOR_ISA(run_in_panels)
#define run_per_channel FOR_ISA(run_per_channel)

/* Convolutions that mix many channels. */
bool runs_in_place(const struct convolution_params *p);
size_t in_place_scratch_floats(const struct convolution_params *p, int shares);
void run_in_place(const struct task *task);

/* The others that mix channels, and all that are rounded to bfloat16. */
bool rounds_convolution(const struct instruction *instruction);
size_t panel_scratch_floats(const struct convolution_params *p, int shares);
void run_in_panels(const struct task *task);

/* Depthwise convolutions, and pools. */
void run_per_channel(const struct task *task);

#endif
