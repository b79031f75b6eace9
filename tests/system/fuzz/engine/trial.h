/* A trial of fuzz_graphs is one byte, its way, and then a packed EstimateMemoryRequest. That gives
 * the variables and the graph. The graph's own declarations give the shapes of its inputs. */
#ifndef RECURD_TESTS_TRIAL_H
#define RECURD_TESTS_TRIAL_H

#include <stddef.h>
#include <stdint.h>

#define FREE_AXIS_LENGTH 3

enum way {
    WAY_FUSED,
    WAY_CHECKPOINTS,
    WAY_TWO_MICROBATCHES,
    WAY_MOST_MICROBATCHES,
    WAY_LAST_ROW_ALONE, /* if the engine says that the rows are independent */
    WAY_COUNT,
    WAY_HELD = 0x80, /* with any of those: the step stops after its forward pass, and is resumed */
};

/* libFuzzer keeps only trials that reach new code, but a wrong result may need a new combination of
 * old code. So the edits often go on from the latest trial that has compiled. */
void note_valid_trial(const uint8_t *data, size_t bytes);

#endif
