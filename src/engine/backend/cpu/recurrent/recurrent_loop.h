/* The time loop. With a packed kernel each thread takes some of the slots, and waits for no other.
 */
#ifndef RECURD_ENGINE_BACKEND_CPU_RECURRENT_RECURRENT_LOOP_H
#define RECURD_ENGINE_BACKEND_CPU_RECURRENT_RECURRENT_LOOP_H

#include "engine/backend/cpu/recurrent/recurrent_pass.h"

#define panel_floats FOR_ISA(panel_floats)
#define input_panels FOR_ISA(input_panels)
#define pack_kernels FOR_ISA(pack_kernels)
#define run_time_loop FOR_ISA(run_time_loop)

size_t panel_floats(const struct pass *pass);
/* Takes the state, or its gradient, from one end of every sequence to the other. */
float *input_panels(const struct pass *pass);
void pack_kernels(const struct pass *pass);
void run_time_loop(const struct pass *pass);

#endif
