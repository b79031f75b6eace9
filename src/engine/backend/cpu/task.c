#include "engine/backend/cpu/task.h"

#include <assert.h>

struct divided {
    const struct task *task;
    task_part *part;
};

static void visit_runs(const void *context, struct share share)
{
    const struct divided *work = context;
    for (int64_t run = share.first; run < share.end; run++)
        work->part(work->task, run * RUN_LENGTH,
                   LESSER((run + 1) * RUN_LENGTH, work->task->instruction->count));
}

void for_each_run_at_cost(const struct task *task, double operations, task_part *part)
{
    int64_t count = task->instruction->count, runs = DIVIDE_UP(count, RUN_LENGTH);
    team_run(task->team, task_shares(task, runs, operations * (double)count), runs, visit_runs,
             &(struct divided){task, part});
}

void for_each_run(const struct task *task, task_part *part)
{
    for_each_run_at_cost(task, OPERATIONS_PER_ELEMENT, part);
}

static void visit_share(const void *context, struct share share)
{
    const struct divided *work = context;
    work->part(work->task, share.first, share.end);
}

void for_each_share(const struct task *task, int64_t items, double elements, task_part *part)
{
    team_run(task->team, task_shares(task, items, OPERATIONS_PER_ELEMENT * elements), items,
             visit_share, &(struct divided){task, part});
}

/* Finds its place by division once, and then counts on like an odometer. */
void read_strided(const struct task *task, int input, int64_t first, int64_t end, void *to)
{
    const struct strided_params *p = &task->params->strided;
    const int32_t *strides = p->strides[input];
    const raw_word *from = (const raw_word *)task->operands[1 + input];
    int last = p->rank - 1;
    assert(last >= 0 && last < MAX_RANK);
    ptrdiff_t place[MAX_RANK] = {0}, at = 0;
    for (int64_t axis = last, rest = first; axis >= 0; rest /= p->dims[axis--]) {
        place[axis] = rest % p->dims[axis];
        at += place[axis] * strides[axis];
    }
    for (ptrdiff_t done = 0, count; done < end - first; done += count) {
        count = LESSER(end - first - done, p->dims[last] - place[last]);
        copy_words((raw_word *)to + done, from + at, strides[last], count);
        place[last] += count;
        at += count * strides[last];
        for (int axis = last; axis > 0 && place[axis] == p->dims[axis]; axis--) {
            at += strides[axis - 1] - place[axis] * strides[axis];
            place[axis] = 0;
            place[axis - 1]++;
        }
    }
}
