#include "engine/ir/id_checks.h"

/* Tracing an id back costs about as much as testing this many elements in a row. */
#define TRACE_COST 16
/* Origins may share their parts, so the ways back from one can be very many. */
#define MAX_VISITED_ORIGINS 64

struct origin {
    const struct value *input; /* if it is one */
    bool is_partial;           /* some of its elements may be computed, or be padding */
    source_finder *find_source;
    union kernel_params params;
    int part_count;
    struct origin_part parts[];
};

struct id_rule {
    const struct origin *origin;
    int32_t count, least, limit;
    enum id_use use;
    const struct id_rule *next;
};

const struct origin *origin_of(struct builder *builder, struct value *value)
{
    if (value->placement == PLACEMENT_INPUT && !value->origin) {
        struct origin *origin = build_allocate(builder, 1, sizeof *origin);
        if (origin)
            origin->input = value;
        value->origin = origin;
    }
    return value->origin;
}

void follow_origins(struct builder *builder, struct instruction *movement,
                    source_finder *find_source, bool pads)
{
    int parts = movement->operand_count - 1;
    bool any = false;
    for (int i = 1; i <= parts; i++)
        any |= origin_of(builder, movement->operands[i]) != NULL;
    struct origin *origin =
        any ? build_allocate(builder, 1, sizeof *origin + parts * sizeof *origin->parts) : NULL;
    if (!origin)
        return;
    origin->find_source = find_source;
    origin->params = movement->params.kernel;
    origin->part_count = parts;
    origin->is_partial = pads;
    for (int i = 1; i <= parts; i++) {
        const struct origin *part = movement->operands[i]->origin;
        origin->parts[i - 1] = (struct origin_part){part, parts > 1 ? part_width(movement, i) : 0};
        origin->is_partial |= !part || part->is_partial;
    }
    movement->operands[0]->origin = origin;
}

bool ids_add_rule(struct builder *builder, struct value *ids, int32_t least, int32_t limit,
                  enum id_use use)
{
    const struct origin *origin = origin_of(builder, ids);
    struct id_rule *rule = origin ? build_allocate(builder, 1, sizeof *rule) : NULL;
    if (rule) {
        *rule = (struct id_rule){origin, shape_elements(ids->shape), least, limit,
                                 use,    builder->id_rules};
        builder->id_rules = rule;
    }
    return origin && !origin->is_partial;
}

const char *ids_hint(enum id_use use)
{
    static const char *const hints[] = {
        [IDS_OF_CLASSES] = "Number the classes from 0, with one output for each.",
        [IDS_OF_WORDS] = ("Pad with the id 0 and set mask_zero=True, and make input_dim larger "
                          "than the largest id."),
        [IDS_OF_POSITIONS] = "Positions count from 0, or back from -1.",
        [IDS_AS_FLOATS] = "Give larger ids as int32, since float32 would round them.",
    };
    return hints[use];
}

/* The input that an element comes from, and its position there; NULL if it is computed. */
static const struct value *trace(const struct origin *origin, int32_t *element)
{
    while (origin && !origin->input) {
        const struct origin_part *part =
            origin->find_source(&origin->params, origin->parts, element);
        origin = *element < 0 ? NULL : part->origin;
    }
    return origin ? origin->input : NULL;
}

static double id_at(const struct value *input, const char *inputs, int32_t element)
{
    const void *data = inputs + input->block.address;
    return input->shape.dtype == DTYPE_INT32 ? (double)((const int32_t *)data)[element]
                                             : (double)((const float *)data)[element];
}

/* A float is rounded towards 0. */
static bool obeys(const struct id_rule *rule, double id)
{
    return id > (double)rule->least - 1 && id < rule->limit;
}

/* The usual case needs no tracing: the ids come from one input, all of which is in range. */
static bool whole_input_obeys(const struct id_rule *rule, const char *inputs)
{
    const struct origin *origin = rule->origin;
    while (origin->part_count == 1)
        origin = origin->parts[0].origin;
    int32_t count = origin->input ? shape_elements(origin->input->shape) : 0;
    bool all = origin->input && count / TRACE_COST <= rule->count;
    for (int32_t i = 0; i < count && all; i++)
        all = obeys(rule, id_at(origin->input, inputs, i));
    return all;
}

bool ids_find_bad(const struct id_rule *rules, const void *inputs, struct bad_id *bad)
{
    for (const struct id_rule *rule = rules; rule; rule = rule->next) {
        if (whole_input_obeys(rule, inputs))
            continue;
        for (int32_t i = 0; i < rule->count; i++) {
            int32_t element = i;
            const struct value *input = trace(rule->origin, &element);
            if (input && !obeys(rule, id_at(input, inputs, element))) {
                *bad = (struct bad_id){
                    input,    element, rule->least, rule->limit, id_at(input, inputs, element),
                    rule->use};
                return true;
            }
        }
    }
    return false;
}

static bool ranges_obey(const struct id_rule *rule, const struct origin *origin,
                        const struct id_range *ranges, size_t count, int *visits_left)
{
    if (!origin)
        return true;
    bool all = --*visits_left >= 0;
    for (size_t i = 0; origin->input && i < count; i++)
        if (ranges[i].address == origin->input->block.address)
            all &= obeys(rule, ranges[i].least) && obeys(rule, ranges[i].most);
    for (int i = 0; all && i < origin->part_count; i++)
        all = ranges_obey(rule, origin->parts[i].origin, ranges, count, visits_left);
    return all;
}

bool ids_are_sure_to_obey(const struct id_rule *rules, const struct id_range *ranges, size_t count)
{
    for (const struct id_rule *rule = rules; rule; rule = rule->next)
        if (!ranges_obey(rule, rule->origin, ranges, count, &(int){MAX_VISITED_ORIGINS}))
            return false;
    return true;
}
