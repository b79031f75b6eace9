/* Random forms of the recurrent layers, the same ones in every run. */
#ifndef RECURD_TESTS_RECURRENT_FORMS_H
#define RECURD_TESTS_RECURRENT_FORMS_H

#include "recurrent_experiment.h"

#define CASES 500
#define BIT(index) (1u << (index))
#define WEIGHTS (BIT(IN_X) | BIT(IN_KERNEL) | BIT(IN_RECURRENT_KERNEL))

struct recurrent_case draw_case(uint32_t index);
bool suits_fast_kernels(const struct recurrent_case *c);
bool belongs_to_cudnn(const struct recurrent_case *c);

#endif
