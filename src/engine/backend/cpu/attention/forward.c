/* Attention's forward pass. */
#include "engine/backend/cpu/attention/panel.h"

/* Turns a block's scores into exponentials, and brings the sums so far to the new largest score. */
static void exponentiate(const struct panel *panel, float *largest, float *totals)
{
    float *const end = panel->scores + panel->keys * PANEL_WIDTH;
    vector most[2] = {load(largest, LANES), load(largest + LANES, LANES)}, total[2] = {0};
    for (const float *line = panel->scores; line < end; line += PANEL_WIDTH)
        for (int half = 0; half < 2; half++)
            most[half] = larger_lanes(load(line + half * LANES, LANES), most[half]);
    for (float *line = panel->scores; line < end; line += PANEL_WIDTH) {
        for (int half = 0; half < 2; half++) {
            vector weight = exp_to_one(load(line + half * LANES, LANES) - most[half]);
            total[half] += weight;
            store(line + half * LANES, weight, LANES);
        }
    }
    for (int half = 0; half < 2; half++, largest += LANES, totals += LANES) {
        vector decay = exp_to_one(load(largest, LANES) - most[half]);
        store(largest, most[half], LANES);
        store(totals, load(totals, LANES) * decay + total[half], LANES);
        float *sums = panel->sums + half * LANES;
        for (ptrdiff_t d = panel->p->value_width; d > 0; d--, sums += PANEL_WIDTH)
            store(sums, load(sums, LANES) * decay, LANES);
    }
}

static void attend_panel(struct panel *panel)
{
    const struct attention_params *p = panel->p;
    float largest[PANEL_WIDTH], totals[PANEL_WIDTH] = {0};
    for (ptrdiff_t t = 0; t < PANEL_WIDTH; t++)
        largest[t] = NO_LARGEST_SCORE;
    load_queries(panel);
    memset(panel->sums, 0, (size_t)(p->value_width * PANEL_WIDTH) * sizeof(float));
    FOR_EACH_BLOCK(panel)
    {
        compute_scores(panel);
        exponentiate(panel, largest, totals);
        if (panel->operands[ATTENTION_STEP]) {
            draw_kept(panel);
            for (ptrdiff_t i = 0; i < panel->keys * PANEL_WIDTH; i++)
                panel->scores[i] *= panel->kept[i];
        }
        add_over_keys(panel, panel->value_rows, p->value_width, panel->scores);
    }
    float inverses[PANEL_WIDTH], *saved = panel->operands[ATTENTION_STATISTICS];
    for (ptrdiff_t t = 0; t < PANEL_WIDTH; t++)
        inverses[t] = totals[t] == 0 ? 0 : 1 / totals[t];
    store_query_rows(panel, panel->operands[ATTENTION_OUT], p->value_width, inverses);
    if (saved) {
        saved += largest_offset(p, panel->at);
        memcpy(saved, largest, (size_t)panel->queries * sizeof *saved);
        memcpy(saved + p->queries, inverses, (size_t)panel->queries * sizeof *saved);
    }
}

void attend(struct panel *panel, struct share share)
{
    const struct attention_params *p = panel->p;
    int64_t panels = DIVIDE_UP(p->queries, PANEL_WIDTH), sharing = p->heads / p->key_heads;
    for (int64_t item = share.first; item < share.end; item++) {
        int64_t head = item / panels;
        panel->at =
            (struct score_place){head / p->heads, head % p->heads, item % panels * PANEL_WIDTH, 0};
        if (item == share.first || item % (panels * sharing) == 0)
            load_keys(panel);
        attend_panel(panel);
    }
}
