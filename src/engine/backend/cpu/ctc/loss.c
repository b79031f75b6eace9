/* A lane is a state. A row has -infinity on both sides, so that its neighbours need no tests. */
#include "engine/backend/cpu/ctc/loss.h"

#include "engine/backend/cpu/log_space.h"
#include "engine/backend/kernels/ctc_paths.h"

enum work_row {
    ROW_EVEN,
    ROW_ODD,
    ROW_SKIPS,     /* 0 where a path may come from two states away, or else -infinity */
    ROW_EMISSIONS, /* the step's log-probability of each state's class, less the shift */
    WORK_ROWS,
};

struct sample {
    const struct ctc_params *p;
    ptrdiff_t steps, states, stride;
    const int32_t *labels;
    const float *scores;
    float *derivatives;
    float *rows[WORK_ROWS], *lattice; /* which has a row for each step */
};

static ptrdiff_t row_stride(ptrdiff_t states)
{
    return ROUND_UP(states, LANES) + LANES;
}

size_t ctc_loss_scratch_floats(const struct ctc_params *p, bool with_derivatives)
{
    ptrdiff_t rows = WORK_ROWS + (ptrdiff_t)(with_derivatives ? p->steps : 0);
    return (size_t)(LANES + rows * row_stride(ctc_most_states(p)));
}

/* For 0, or from 1 to 3: log(y) = 2 artanh((y - 1) / (y + 1)), where y is x or half of it. */
ALWAYS_INLINE vector log_to_three(vector x)
{
    vector_bits is_halved = x > 1.4f;
    vector y = choose(is_halved, x * 0.5f, x), z = (y - 1.0f) / (y + 1.0f), square = z * z;
    vector series = square * (2.0f / 9) + 2.0f / 7;
    series = series * square + 2.0f / 5;
    series = series * square + 2.0f / 3;
    series = series * square + 2.0f;
    vector logarithm = series * z + choose(is_halved, in_all_lanes(0.693147181f), (vector){0});
    return choose(x == 0.0f, in_all_lanes(-INFINITY), logarithm);
}

ALWAYS_INLINE vector log_of_sums(vector a, vector b, vector c)
{
    vector most = larger_lanes(a, larger_lanes(b, larger_lanes(c, in_all_lanes(LEAST_LOG_SHIFT))));
    return most + log_to_three(exp_to_one(a - most) + exp_to_one(b - most) + exp_to_one(c - most));
}

static float largest_lane(vector x)
{
    float most = x[0];
    for (int lane = 1; lane < LANES; lane++)
        most = GREATER(most, x[lane]);
    return most;
}

/* `row` is the step's row of the lattice, which is used up. */
static void write_derivatives(const struct sample *s, ptrdiff_t step, float *row)
{
    const ptrdiff_t classes = s->p->classes;
    float *out = s->derivatives + step * classes;
    vector most = in_all_lanes(LEAST_LOG_SHIFT), totals = {0};
    for (ptrdiff_t i = 0; i < s->states; i += LANES)
        most = larger_lanes(load(row + i, LANES), most);
    most = in_all_lanes(largest_lane(most));
    for (ptrdiff_t i = 0; i < s->states; i += LANES) {
        vector share = exp_to_one(load(row + i, LANES) - most);
        totals += share;
        store(row + i, share, LANES);
    }
    float total = sum_of_lanes(totals), blanks = row[0];
    if (total == 0 && s->p->zero_infinity) {
        memset(out, 0, (size_t)classes * sizeof *out);
        return;
    }
    for (ptrdiff_t c = 0; c < classes; c += LANES) {
        ptrdiff_t count = LESSER(LANES, classes - c);
        store(out + c, exp_to_one(load(s->scores + step * classes + c, count)), count);
    }
    for (ptrdiff_t i = 1; i < s->states; i += 2) {
        out[s->labels[i / 2]] -= row[i] / total;
        blanks += row[i + 1];
    }
    out[s->p->blank] -= blanks / total;
}

static void start_sweep(const struct sample *s, ptrdiff_t way)
{
    for (float *at = s->rows[0] - LANES; at < s->lattice; at++)
        *at = -INFINITY;
    s->rows[ROW_EVEN][way > 0 ? 0 : s->states - 1] = 0;
    for (ptrdiff_t i = 0; i < s->states; i++)
        if (ctc_may_skip(s->labels, s->states, i, i - 2 * way))
            s->rows[ROW_SKIPS][i] = 0;
}

/* `way` is 1 forward in time, and -1 backward. Returns the sum of the rows' shifts. */
static float sweep(const struct sample *s, ptrdiff_t way)
{
    float *emissions = s->rows[ROW_EMISSIONS], shift = 0;
    struct ctc_sum shifts = {0};
    start_sweep(s, way);
    for (ptrdiff_t done = 0; done < s->steps; done++) {
        const ptrdiff_t step = way > 0 ? done : s->steps - 1 - done;
        const float *from = s->rows[done % 2], *scores = s->scores + step * s->p->classes;
        float *to = s->rows[1 - done % 2];
        float *kept = s->derivatives ? s->lattice + step * s->stride : NULL;
        for (ptrdiff_t i = 0; i < s->states; i++)
            emissions[i] = scores[ctc_class(s->labels, s->p->blank, i)] - shift;
        vector most = in_all_lanes(-INFINITY);
        for (ptrdiff_t i = 0; i < s->states; i += LANES) {
            vector skipping = load(from + i - 2 * way, LANES) + load(s->rows[ROW_SKIPS] + i, LANES);
            vector arriving =
                log_of_sums(load(from + i, LANES), load(from + i - way, LANES), skipping);
            vector next = arriving + load(emissions + i, LANES);
            most = larger_lanes(next, most);
            store(to + i, next, LANES);
            if (kept)
                store(kept + i, way > 0 ? next : load(kept + i, LANES) + arriving, LANES);
        }
        if (kept && way < 0)
            write_derivatives(s, step, kept);
        ctc_add(&shifts, shift);
        shift = largest_lane(most);
        shift = shift == -INFINITY ? 0 : shift;
    }
    return shifts.total;
}

void compute_ctc_loss(const struct task *task, int64_t sample, float *scratch)
{
    const struct ctc_params *p = &task->params->ctc;
    float *const *o = task->operands;
    const struct ctc_sizes sizes = ((const struct ctc_sizes *)o[CTC_SIZES])[sample];
    const ptrdiff_t first = sample * p->steps * p->classes,
                    states = 2 * (ptrdiff_t)sizes.labels + 1;
    struct sample s = {p,
                       sizes.steps,
                       states,
                       row_stride(states),
                       (const int32_t *)o[CTC_LABELS] + sample * p->labels,
                       o[CTC_SCORES] + first,
                       .derivatives = o[CTC_DERIVATIVES] ? o[CTC_DERIVATIVES] + first : NULL};
    for (ptrdiff_t row = 0; row < WORK_ROWS; row++)
        s.rows[row] = scratch + LANES + row * s.stride;
    s.lattice = s.rows[WORK_ROWS - 1] + s.stride;
    float shifts = sweep(&s, 1);
    const float *end = s.rows[s.steps % 2] + states;
    if (o[CTC_LOSSES])
        o[CTC_LOSSES][sample] = ctc_loss_of(p, shifts + log_of_sum(end[-1], end[-2], -INFINITY));
    if (!s.derivatives)
        return;
    sweep(&s, -1);
    memset(s.derivatives + s.steps * p->classes, 0,
           (size_t)((p->steps - s.steps) * p->classes) * sizeof(float));
}
