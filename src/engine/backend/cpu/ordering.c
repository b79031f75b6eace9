/* Sorting, searching, and reducing the runs that they find. */
#include "engine/backend/cpu/families.h"
#include "engine/backend/kernels/lines.h"

#define LONGEST_INSERTION 40
#define DIGITS 256

static void insertion_sort(struct order_params p, int32_t *order, const raw_word *x)
{
    uint32_t keys[LONGEST_INSERTION];
    for (int32_t i = 0; i < p.width; i++) {
        uint32_t key = sort_key(p, x[i]);
        int32_t place = i;
        for (; place > 0 && keys[place - 1] > key; place--) {
            keys[place] = keys[place - 1];
            order[place] = order[place - 1];
        }
        keys[place] = key;
        order[place] = i;
    }
}

/* Four stable passes, one for each byte of the keys from the lowest. They go back and forth between
 * `order` and `spare`, and end in the first. */
static void radix_sort(struct order_params p, int32_t *order, int32_t *spare, const raw_word *x)
{
    int32_t places[4][DIGITS] = {0};
    for (int32_t i = 0; i < p.width; i++) {
        order[i] = i;
        for (int pass = 0; pass < 4; pass++)
            places[pass][sort_key(p, x[i]) >> 8 * pass & (DIGITS - 1)]++;
    }
    for (int pass = 0; pass < 4; pass++) {
        for (int32_t digit = 0, before = 0; digit < DIGITS; digit++) {
            int32_t count = places[pass][digit];
            places[pass][digit] = before;
            before += count;
        }
        int32_t *from = pass % 2 ? spare : order, *to = pass % 2 ? order : spare;
        for (int32_t i = 0; i < p.width; i++)
            to[places[pass][sort_key(p, x[from[i]]) >> 8 * pass & (DIGITS - 1)]++] = from[i];
    }
}

static void sort_rows(const struct task *task, int64_t first, int64_t end)
{
    const struct order_params p = task->params->order;
    for (int64_t at = first * p.width; at < end * p.width; at += p.width) {
        int32_t *order = (int32_t *)task->operands[0] + at;
        const raw_word *x = (const raw_word *)task->operands[1] + at;
        if (p.width <= LONGEST_INSERTION)
            insertion_sort(p, order, x);
        else
            radix_sort(p, order, (int32_t *)task->scratch + at, x);
    }
}

static void search(const struct task *task, int64_t first, int64_t end)
{
    const uint32_t *sorted = (uint32_t *)task->operands[1], *values = (uint32_t *)task->operands[2];
    for (int64_t i = first; i < end; i++)
        ((int32_t *)task->operands[0])[i] = search_line(task->params->order, sorted, values[i]);
}

static void segments(const struct task *task, int64_t first, int64_t end)
{
    float *const *o = task->operands;
    for (int64_t i = first; i < end; i++)
        reduce_segment(task->params->axis, (int32_t)i, o[0], o[1], (const int32_t *)o[2],
                       (const int32_t *)o[3], (int32_t *)o[4], task->instruction->halt_code);
}

void run_ordering(const struct task *task)
{
    const struct instruction *instruction = task->instruction;
    int64_t count = instruction->count;
    if (instruction->kind == INSTRUCTION_SORT)
        for_each_share(task, count / task->params->order.width, 16.0 * (double)count, sort_rows);
    else if (instruction->kind == INSTRUCTION_SEARCH)
        for_each_share(task, count, 16.0 * (double)count, search);
    else
        for_each_share(task, count, (double)count + shape_elements(instruction->operands[1]->shape),
                       segments);
}
