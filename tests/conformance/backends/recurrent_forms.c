#include "recurrent_forms.h"

#include "engine/backend/gpu/recurrent.h"

#include <string.h>

#define LARGE_CASE 7
#define SHARED_FORWARD_CASE 11
#define ONE_OF(names) (names)[draw(seed, COUNT_OF(names))]
#define ACTIVATION_NAME(name, function, a) #name,

/* Mostly small; some that threads share, and some beyond each limit of the GPU's single launch. */
static void draw_sizes(uint32_t *seed, struct plain_layer *l)
{
    static const struct {
        uint32_t batch, batch_range, steps, units, units_range;
    } sizes[] = {{1, 9, 7, 1, 20},
                 {1, 1, 12, 1, 70},
                 {20, 14, 9, 25, 24},
                 {1, 3, 4, MAX_LOOPED_UNITS - 1, 6},
                 {MAX_LOOPED_BATCH + 1, 5, 5, 1, 4}};
    uint32_t kind = draw(seed, 20);
    kind = kind < 13 ? 0 : (kind - 11) / 2;
    l->batch = sizes[kind].batch + draw(seed, sizes[kind].batch_range);
    l->steps = 1 + draw(seed, sizes[kind].steps);
    l->inputs = 1 + draw(seed, 19);
    l->units = sizes[kind].units + draw(seed, sizes[kind].units_range);
}

struct recurrent_case draw_case(uint32_t index)
{
    static const char *const operations[] = {"lstm", "lstm", "gru", "gru", "gru", "simple_rnn"};
    static const char *const directions[] = {"forward", "backward", "backward_aligned"};
    static const char *const activations[] = {CELL_ACTIVATIONS(ACTIVATION_NAME)};
    uint32_t *seed = &index;
    struct recurrent_case c = {.seed = index};
    struct plain_layer *l = &c.layer;
    l->operation = ONE_OF(operations);
    l->direction = ONE_OF(directions);
    l->activation = draw(seed, 4) ? "tanh" : ONE_OF(activations);
    l->gate_activation = draw(seed, 4) ? "sigmoid" : ONE_OF(activations);
    l->reset_after = draw(seed, 3);
    l->zero_output_for_mask = draw(seed, 2);
    draw_sizes(seed, l);
    /* So large that the CPU's threads share out each step's product, both ways or only forward. */
    if (c.seed == LARGE_CASE || c.seed == SHARED_FORWARD_CASE)
        *l = (struct plain_layer){.operation = "lstm",
                                  .direction = "forward",
                                  .activation = "tanh",
                                  .gate_activation = "sigmoid",
                                  .batch = 2,
                                  .steps = 4,
                                  .inputs = 3,
                                  .units = c.seed == LARGE_CASE ? 515 : 259};
    /* Gates without a bound, and exponentials, soon overflow. */
    if (strcmp(l->activation, "exp") == 0)
        l->gate_activation = "sigmoid";
    if (strcmp(l->activation, "exp") == 0 || strcmp(l->gate_activation, "exp") == 0)
        l->steps = 1;
    else if (!strstr(l->gate_activation, "sigmoid"))
        l->steps = LESSER(l->steps, 3);
    bool has_cell = plain_gates(l) == 4;
    c.given = (WEIGHTS | draw(seed, BIT(PLAIN_INPUTS))) & ~(has_cell ? 0 : BIT(IN_CELL));
    c.given |= draw(seed, 2) ? BIT(IN_BIAS) : 0;
    while (c.sources == 0)
        c.sources =
            (draw(seed, 2) ? UINT32_MAX : draw(seed, BIT(IN_MASK))) & c.given & ~BIT(IN_MASK);
    while (c.read == 0)
        c.read = draw(seed, BIT(PLAIN_RESULTS)) & ~(has_cell ? 0 : BIT(OUT_CELL));
    c.gradients = (int)(draw(seed, 6) + 3) / 4;
    c.dropout = draw(seed, 3) ? 0 : 0.25;
    c.recurrent_dropout = draw(seed, 3) ? 0 : 0.375;
    if (c.seed == LARGE_CASE) {
        c.gradients = 1;
        c.recurrent_dropout = 0;
    }
    return c;
}

/* These two are the table in docs/recurrent.md. */
bool suits_fast_kernels(const struct recurrent_case *c)
{
    const struct plain_layer *l = &c->layer;
    return (plain_gates(l) != 3 || l->reset_after) &&
           (strcmp(l->activation, "tanh") == 0 || strcmp(l->activation, "relu") == 0) &&
           (plain_gates(l) == 1 || strcmp(l->gate_activation, "sigmoid") == 0);
}

bool belongs_to_cudnn(const struct recurrent_case *c)
{
    const struct plain_layer *l = &c->layer;
    return (plain_gates(l) == 4 || (plain_gates(l) == 3 && l->reset_after)) &&
           strcmp(l->activation, "tanh") == 0 && strcmp(l->gate_activation, "sigmoid") == 0 &&
           c->recurrent_dropout == 0 && !(c->given & BIT(IN_MASK) && c->read & BIT(OUT_CELL));
}
