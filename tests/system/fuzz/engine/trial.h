/* A trial of fuzz_graphs is one byte, its way, and then a packed EstimateMemoryRequest. That gives
 * the variables and the graph. The graph's own declarations give the shapes of its inputs. */
#ifndef RECURD_TESTS_TRIAL_H
#define RECURD_TESTS_TRIAL_H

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

#endif
