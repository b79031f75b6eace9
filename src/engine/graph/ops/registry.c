#include "engine/graph/ops/registry.h"

#include "base/util.h"
#include "engine/graph/ops/family.h"

#include <assert.h>
#include <string.h>

static const struct operation *const families[] = {
    source_operations, view_operations,        rearrange_operations, window_operations,
    lookup_operations, unary_operations,       binary_operations,    random_operations,
    reduce_operations, matmul_operations,      loss_operations,      recurrent_operations,
    update_operations, convolution_operations, attention_operations, ctc_operations,
    scan_operations,   block_operations,       fourier_operations,   segment_operations,
    sort_operations,
};

const struct operation *operation_at(size_t index)
{
    for (size_t family = 0; family < COUNT_OF(families); family++)
        for (const struct operation *operation = families[family]; operation->name; operation++)
            if (index-- == 0)
                return operation;
    return NULL;
}

const struct operation *operation_find(const char *name)
{
    for (size_t family = 0; family < COUNT_OF(families); family++) {
        for (const struct operation *operation = families[family]; operation->name; operation++) {
            assert(operation->batch.kind != BATCH_RULE_MISSING);
            if (strcmp(operation->name, name) == 0)
                return operation;
        }
    }
    return NULL;
}
