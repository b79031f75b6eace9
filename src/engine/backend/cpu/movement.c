/* Instructions that move elements of either type, and those that sum their gradients back. */
#include "engine/backend/cpu/families.h"
#include "engine/backend/cpu/vector.h"
#include "engine/backend/kernels/lines.h"

ALWAYS_INLINE void add_floats(float *restrict to, const float *from, ptrdiff_t count)
{
    for (ptrdiff_t i = 0; i < count; i++)
        to[i] += from[i];
}

static void rearrange(const struct task *task, int64_t first, int64_t end)
{
    read_strided(task, 0, first, end, task->operands[0] + first);
}

/* The places in a window from `first` up to `end` lie inside the tensor, from `position` on. */
struct overlap {
    ptrdiff_t first, end, position;
};

static struct overlap find_overlap(const struct window_params *p, ptrdiff_t window)
{
    ptrdiff_t start = p->start + window * p->stride, step = p->dilation;
    ptrdiff_t last = start + (p->width - 1) * step;
    if (LESSER(start, last) >= 0 && GREATER(start, last) < p->length)
        return (struct overlap){0, p->width, start};
    /* A window that runs backward is one that runs forward in the mirror. */
    ptrdiff_t ahead = step > 0 ? start : p->length - 1 - start, size = step > 0 ? step : -step;
    ptrdiff_t first = ahead < 0 ? DIVIDE_UP(-ahead, size) : 0;
    ptrdiff_t end = ahead < p->length ? LESSER(DIVIDE_UP(p->length - ahead, size), p->width) : 0;
    return first < end ? (struct overlap){first, end, start + first * step} : (struct overlap){0};
}

/* The items are the windows of every outer position. */
static void windows(const struct task *task, int64_t first, int64_t end)
{
    const struct window_params p = task->params->window;
    ptrdiff_t inner = p.inner, outer = first / p.count, window = first % p.count;
    for (ptrdiff_t item = first; item < end; item++) {
        struct overlap inside = find_overlap(&p, window);
        raw_word *to = (raw_word *)task->operands[0] + item * p.width * inner;
        const raw_word *from =
            (raw_word *)task->operands[1] + (outer * p.length + inside.position) * inner;
        ptrdiff_t places = inside.end - inside.first;
        fill_words(to, p.fill_bits, inside.first * inner);
        fill_words(to + inside.end * inner, p.fill_bits, (p.width - inside.end) * inner);
        to += inside.first * inner;
        if (p.dilation == 1 || inner == 1)
            copy_words(to, from, p.dilation, places * inner);
        else
            for (ptrdiff_t k = 0; k < places; k++)
                copy_words(to + k * inner, from + k * p.dilation * inner, 1, inner);
        if (++window == p.count) {
            window = 0;
            outer++;
        }
    }
}

static void fold(const struct task *task, int64_t first, int64_t end)
{
    const struct window_params p = task->params->window;
    ptrdiff_t inner = p.inner;
    for (ptrdiff_t outer = first; outer < end; outer++) {
        float *dx = task->operands[0] + outer * p.length * inner;
        memset(dx, 0, (size_t)(p.length * inner) * sizeof *dx);
        for (ptrdiff_t window = 0; window < p.count; window++) {
            struct overlap inside = find_overlap(&p, window);
            ptrdiff_t places = inside.end - inside.first;
            float *to = dx + inside.position * inner;
            const float *from =
                task->operands[1] + ((outer * p.count + window) * p.width + inside.first) * inner;
            if (p.dilation == 1)
                add_floats(to, from, places * inner);
            else
                for (ptrdiff_t k = 0; k < places; k++)
                    add_floats(to + k * p.dilation * inner, from + k * inner, inner);
        }
    }
}

static void concatenate(const struct task *task, int64_t first, int64_t end)
{
    ptrdiff_t row_width = task->params->place.row_width;
    raw_word *to = (raw_word *)task->operands[0];
    for (int part = 1; part < task->instruction->operand_count; part++) {
        ptrdiff_t width = part_width(task->instruction, part);
        for (ptrdiff_t row = first; row < end; row++)
            copy_words(to + row * row_width, (raw_word *)task->operands[part] + row * width, 1,
                       width);
        to += width;
    }
}

/* The items are the output's rows of `inner` elements. */
static void gather(const struct task *task, int64_t first, int64_t end)
{
    const struct lookup_params p = task->params->lookup;
    const int32_t *ids = (const int32_t *)task->operands[2];
    ptrdiff_t inner = p.inner, which = first % p.count;
    const raw_word *x = (raw_word *)task->operands[1] + first / p.count * p.length * inner;
    for (ptrdiff_t row = first; row < end; row++) {
        raw_word *to = (raw_word *)task->operands[0] + row * inner;
        if (p.id_per_element) {
            for (ptrdiff_t i = 0; i < inner; i++) {
                ptrdiff_t position = id_position(p, ids[row * inner + i]);
                to[i] = position < 0 ? p.missing_bits : x[position * inner + i];
            }
        } else if (id_position(p, ids[which]) < 0) {
            fill_words(to, p.missing_bits, inner);
        } else {
            copy_words(to, x + id_position(p, ids[which]) * inner, 1, inner);
        }
        if (++which == p.count) {
            which = 0;
            x += p.length * inner;
        }
    }
}

/* The items are the result's rows. A thread reads every id that could name one of its own, so each
 * sum is in the order of the ids. */
static void scatter(const struct task *task, int64_t first, int64_t end)
{
    const struct lookup_params p = task->params->lookup;
    const int32_t *ids = (const int32_t *)task->operands[2];
    float *dx = task->operands[0];
    const float *d = task->operands[1];
    ptrdiff_t inner = p.inner, run = p.id_per_element ? 1 : inner;
    memset(dx + first * inner, 0, (size_t)((end - first) * inner) * sizeof *dx);
    for (ptrdiff_t outer = first / p.length; outer * p.length < end; outer++) {
        for (ptrdiff_t which = 0; which < p.count; which++) {
            ptrdiff_t at = (outer * p.count + which) * inner;
            for (ptrdiff_t i = 0; i < inner; i += run) {
                ptrdiff_t position = id_position(p, ids[p.id_per_element ? at + i : which]);
                ptrdiff_t row = outer * p.length + position;
                if (position >= 0 && row >= first && row < end)
                    add_floats(dx + row * inner + i, d + at + i, run);
            }
        }
    }
}

static void splice(const struct task *task, int64_t first, int64_t end)
{
    const struct lookup_params p = task->params->lookup;
    ptrdiff_t inner = p.inner, whole = p.length * inner, part = p.count * inner;
    ptrdiff_t start = *(const int32_t *)task->operands[3] * inner;
    raw_word *out = (raw_word *)task->operands[0];
    copy_words(out + first * whole, (raw_word *)task->operands[1] + first * whole, 1,
               (end - first) * whole);
    for (ptrdiff_t outer = first; outer < end; outer++)
        copy_words(out + outer * whole + start, (raw_word *)task->operands[2] + outer * part, 1,
                   part);
}

void run_movement(const struct task *task)
{
    const union kernel_params *p = task->params;
    int64_t count = task->instruction->count;
    double elements = (double)count;
    double both = elements + shape_elements(task->instruction->operands[1]->shape);
    switch (task->instruction->kind) {
    case INSTRUCTION_WINDOWS:
        for_each_share(task, (int64_t)p->window.outer * p->window.count, elements, windows);
        break;
    case INSTRUCTION_FOLD:
        for_each_share(task, p->window.outer, both, fold);
        break;
    case INSTRUCTION_CONCATENATE:
        for_each_share(task, count / p->place.row_width, elements, concatenate);
        break;
    case INSTRUCTION_GATHER:
        for_each_share(task, count / p->lookup.inner, elements, gather);
        break;
    case INSTRUCTION_SCATTER:
        for_each_share(task, count / p->lookup.inner, both, scatter);
        break;
    case INSTRUCTION_SPLICE:
        for_each_share(task, p->lookup.outer, elements, splice);
        break;
    default:
        for_each_run(task, rearrange);
    }
}
