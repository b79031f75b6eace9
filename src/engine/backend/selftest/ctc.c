#include "engine/backend/selftest/operations.h"

#define N NUMBER_ATTRIBUTE

/* The beam holds every prefix there is, so rounding cannot change which are kept. */
bool check_ctc(struct backend *backend, struct backend *cpu, comparison *compare,
               struct error *error)
{
    struct test_graph_spec spec = {
        {INPUTS({"logits", SHAPE(3, 9, 5)}, {"labels", IDS(3, 2)}, {"counts", IDS(3)},
                {"brief", SHAPE(2, 3, 3)}),
         NODES({"losses", "ctc_loss", NAMES("logits", "labels", "counts"), WITH(N("blank", -1))},
               NODE("loss", "sum", "losses"), NODE("d", "gradient", "loss", "logits"),
               NODE("greedy", "ctc_greedy_decode", "logits"),
               {"path", "cast", NAMES("greedy"), WITH(TEXT_ATTRIBUTE("dtype", "float32"))},
               {"beam", "ctc_beam_decode", NAMES("brief"),
                WITH(N("beam_width", 16), N("top_paths", 4))}),
         NAMES("losses", "d", "path", "greedy:1", "beam:1")},
        NONE};
    return compare(backend, cpu, &spec, error);
}
