#include "engine/backend/cuda/samples.h"

#include "engine/backend/cuda/queue.h"

bool cuda_cut_batches(struct backend *backend, const struct cut *cut, uint32_t steps,
                      struct span inputs, struct error *error)
{
    struct gpu_queue queue = cuda_queue((struct cuda *)backend, error);
    backend->counts.uses[FEATURE_DEVICE_DATA] += steps;
    for (uint32_t done = 0; done < cut->column_count; done += COLUMNS_IN_A_LAUNCH) {
        int count = (int)LESSER(COLUMNS_IN_A_LAUNCH, cut->column_count - done);
        struct span tensors[1 + COLUMNS_IN_A_LAUNCH] = {inputs};
        struct kernel_args args = {
            .table.cut = {cut->order, cut->first, cut->step_bytes / ELEMENT_BYTES, cut->batch}};
        for (int i = 0; i < count; i++) {
            const struct cut_column *column = &cut->columns[done + i];
            tensors[1 + i] = column->data;
            args.count +=
                (int64_t)steps * cut->batch * DIVIDE_UP(column->layout.width, CUT_PER_THREAD);
            args.table.cut.columns[i] = column->layout;
            args.table.cut.addresses[i] = column->address / ELEMENT_BYTES;
            args.table.cut.ends[i] = args.count;
        }
        if (!gpu_launch(&queue, KERNEL_cut_batches, args, 0, tensors, 1 + count))
            return false;
    }
    return true;
}
