#include "isolation.h"

#include "check.h"
#include "engine/backend/opencl/execute.h"

struct visitor {
    struct span home, away;
    size_t bytes;
    uint8_t *before;
};

static void read_now(struct backend *backend, void *to, struct span from, size_t bytes)
{
    struct error error;
    assert_succeeds(backend->download(backend, to, from, bytes, &error) &&
                    backend->wait(backend, NULL, &error));
}

static struct visitor move_out(struct opencl *cl, struct span home, size_t bytes)
{
    struct visitor visitor = {home, .bytes = home.buffer ? bytes : 0};
    if (visitor.bytes == 0)
        return visitor;
    visitor.before = malloc(bytes);
    read_now(&cl->backend, visitor.before, home, bytes);
    visitor.away.buffer =
        cl->api.clCreateBuffer(cl->context, CL_MEM_COPY_HOST_PTR, bytes, visitor.before, NULL);
    assert_non_null(visitor.away.buffer);
    return visitor;
}

/* Only if it has changed, since a variable may be both an output and an input. */
static void move_back(struct opencl *cl, struct visitor visitor)
{
    if (visitor.bytes == 0)
        return;
    struct error error;
    struct backend *backend = &cl->backend;
    uint8_t *after = malloc(visitor.bytes);
    read_now(backend, after, visitor.away, visitor.bytes);
    if (memcmp(after, visitor.before, visitor.bytes) != 0)
        assert_succeeds(backend->upload(backend, visitor.home, after, visitor.bytes, &error) &&
                        backend->wait(backend, NULL, &error));
    cl->api.clReleaseMemObject(visitor.away.buffer);
    free(after);
    free(visitor.before);
}

static bool is_grouped(const struct instruction *instruction)
{
    enum instruction_kind kind = instruction->kind;
    return kind == INSTRUCTION_OPTIMIZE || kind == INSTRUCTION_CHECK_FINITE ||
           kind == INSTRUCTION_INCREMENT ||
           (kind == INSTRUCTION_ASSIGN && instruction->operands[1]);
}

static bool execute_apart(struct backend *backend, const struct instruction *instruction,
                          const struct span *operands, struct span scratch, struct error *error)
{
    /* Totals have no values to give their sizes, and fused updates rely on sharing buffers. */
    bool has_sizes = true;
    for (int i = 0; i < instruction->operand_count; i++)
        has_sizes &= !operands[i].buffer || instruction->operands[i];
    if (!has_sizes || instruction->slide.step_bytes > 0 ||
        (is_grouped(instruction) && uses_speedup(backend, FEATURE_FUSED_OPTIMIZER)))
        return opencl_execute(backend, instruction, operands, scratch, error);
    struct opencl *cl = (struct opencl *)backend;
    int count = instruction->operand_count;
    struct visitor visitors[MAX_OPERANDS + 1];
    struct span apart[MAX_OPERANDS];
    for (int i = 0; i < count; i++) {
        const struct value *value = instruction->operands[i];
        size_t bytes = value ? GREATER(shape_bytes(value->shape), value->block.bytes) : 0;
        visitors[i] = move_out(cl, operands[i], bytes);
        apart[i] = visitors[i].away;
    }
    visitors[count] = move_out(cl, scratch, instruction->scratch.bytes);
    bool ok = opencl_execute(backend, instruction, apart, visitors[count].away, error);
    for (int i = 0; i <= count; i++)
        move_back(cl, visitors[i]);
    return ok;
}

void isolate_tensors(struct backend *backend, size_t largest)
{
    /* After each launch Oclgrind goes through every byte of every buffer. */
    struct opencl *cl = (struct opencl *)backend;
    cl->api.clReleaseMemObject(cl->slice_sums);
    size_t bytes = GREATER(32 * KIB, 4 * sizeof(float) * largest);
    cl->slice_sums = cl->api.clCreateBuffer(cl->context, 0, bytes, NULL, NULL);
    backend->execute = execute_apart;
}
