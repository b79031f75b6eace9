#include "engine/compiler/passes/fused_program.h"

#include "base/util.h"
#include "engine/backend/kernels/lines.h"

#include <string.h>

/* Until registers are allocated, a step's input is the step that computes it, or from here on a
 * constant. */
#define FIRST_CONSTANT FUSED_STEPS
#define NO_INPUT UINT8_MAX

/* Which elements of a value an instruction visits, in its order: input 0 of `walk`, from `offset`.
 */
struct access {
    struct value *value;
    struct strided_params walk;
    int32_t offset;
};

struct translator {
    struct instruction *const *members;
    int member_count, constant_count;
    struct translation *out;
    struct fused_program *program;
    bool fails;
    int results[MAX_FUSED_INSTRUCTIONS], expanded[MAX_FUSED_INSTRUCTIONS]; /* by member */
    struct value *tensors[FUSED_TENSORS];
};

static bool is_slice(struct window_params p)
{
    int64_t last = p.start + (int64_t)(p.width - 1) * p.dilation;
    return p.count == 1 && LESSER(p.start, last) >= 0 && GREATER(p.start, last) < p.length;
}

static bool has_equal_parts(const struct instruction *concatenate)
{
    bool equal = true;
    for (int i = 2; i < concatenate->operand_count; i++)
        equal &= part_width(concatenate, i) == part_width(concatenate, 1);
    return equal;
}

bool is_fusable(const struct instruction *instruction)
{
    const union kernel_params *p = &instruction->params.kernel;
    switch (instruction->kind) {
    case INSTRUCTION_UNARY:
    case INSTRUCTION_UNARY_GRADIENT:
    case INSTRUCTION_WHERE:
    case INSTRUCTION_REARRANGE:
        return true;
    case INSTRUCTION_CAST:
        return p->cast.to_float;
    case INSTRUCTION_BINARY:
        return !p->strided.on_integers;
    case INSTRUCTION_WINDOWS:
        return is_slice(p->window);
    case INSTRUCTION_CONCATENATE:
        return has_equal_parts(instruction);
    case INSTRUCTION_REDUCE:
        return p->axis.inner == 1 && p->axis.length > 1 && p->axis.length <= FUSED_WIDTH &&
               p->axis.reduction != REDUCE_SQUARES;
    default:
        return false;
    }
}

/* How many elements it visits. */
static int32_t extent_of(const struct instruction *member)
{
    if (member->kind == INSTRUCTION_REDUCE || member->kind == INSTRUCTION_CONCATENATE)
        return shape_elements(member->operands[1]->shape);
    return (int32_t)member->count;
}

static struct access dense_access(struct value *value, int32_t count)
{
    return (struct access){value_storage(value), {.rank = 1, .dims = {count}, .strides = {{1}}}, 0};
}

static struct access input_access(const struct instruction *member, int input)
{
    struct access access = dense_access(member->operands[1 + input], extent_of(member));
    const union kernel_params *p = &member->params.kernel;
    if (member->kind == INSTRUCTION_BINARY || member->kind == INSTRUCTION_WHERE ||
        member->kind == INSTRUCTION_REARRANGE) {
        access.walk = p->strided;
        memcpy(access.walk.strides[0], p->strided.strides[input], sizeof *p->strided.strides);
    } else if (member->kind == INSTRUCTION_WINDOWS) {
        struct window_params w = p->window;
        access.walk = (struct strided_params){
            .rank = 3,
            .dims = {w.outer, w.width, w.inner},
            .strides = {{w.length * w.inner, w.width > 1 ? w.dilation * w.inner : 0, 1}}};
        access.offset = w.start * w.inner;
    }
    return access;
}

static struct access part_access(const struct instruction *concatenate, int part)
{
    int32_t width = part_width(concatenate, 1),
            row_width = concatenate->params.kernel.place.row_width;
    return (struct access){
        concatenate->operands[0],
        {.rank = 2, .dims = {extent_of(concatenate) / width, width}, .strides = {{row_width, 1}}},
        part * width};
}

static int input_count(const struct instruction *member)
{
    int count = 0;
    FOR_EACH_INPUT(input, member)
        count++;
    return count;
}

/* The program's axes must have a boundary wherever any tensor's stride changes. `cuts` holds the
 * elements in a step of each axis but the last, the smaller first. */
static void cut_at(struct translator *t, int32_t cuts[FUSED_RANK - 1], int64_t at)
{
    if (at == 1 || at == t->out->count || at == cuts[0] || at == cuts[1])
        return;
    t->fails |= cuts[1] != 0 || (cuts[0] != 0 && GREATER(at, cuts[0]) % LESSER(at, cuts[0]) != 0);
    cuts[1] = cuts[0] ? (int32_t)GREATER(at, cuts[0]) : 0;
    cuts[0] = cuts[0] ? (int32_t)LESSER(at, cuts[0]) : (int32_t)at;
}

static void cut_for(struct translator *t, int32_t cuts[FUSED_RANK - 1],
                    const struct strided_params *walk, int64_t unit)
{
    int64_t follows = 0;
    for (int axis = walk->rank - 1, seen = 0; axis >= 0; unit *= walk->dims[axis--]) {
        if (walk->dims[axis] == 1)
            continue;
        if (seen++ && walk->strides[0][axis] != follows)
            cut_at(t, cuts, unit);
        follows = (int64_t)walk->strides[0][axis] * walk->dims[axis];
    }
}

static void find_axes(struct translator *t)
{
    struct fused_program *p = t->program;
    p->width = 1;
    for (int i = 0; i < t->member_count; i++) {
        const struct instruction *member = t->members[i];
        t->out->count = GREATER(t->out->count, extent_of(member));
        if (member->kind == INSTRUCTION_REDUCE)
            p->width = member->params.kernel.axis.length;
    }
    int32_t count = t->out->count, cuts[FUSED_RANK - 1] = {0};
    cut_at(t, cuts, p->width);
    for (int i = 0; i < t->member_count && !t->fails; i++) {
        const struct instruction *member = t->members[i];
        int32_t unit = extent_of(member) == count ? 1 : p->width;
        t->fails |= (int64_t)extent_of(member) * unit != count ||
                    (member->kind == INSTRUCTION_REDUCE &&
                     (unit != 1 || member->params.kernel.axis.length != p->width));
        for (int input = 0; input < input_count(member); input++) {
            struct access access = member->kind == INSTRUCTION_CONCATENATE
                                       ? part_access(member, input)
                                       : input_access(member, input);
            cut_for(t, cuts, &access.walk, unit);
        }
    }
    p->dims[2] = cuts[0] ? cuts[0] : GREATER(count, 1);
    p->dims[1] = (cuts[1] ? cuts[1] : count) / p->dims[2];
    p->dims[0] = count / p->dims[2] / GREATER(p->dims[1], 1);
}

static void find_strides(const struct translator *t, const struct access *access, bool per_row,
                         int32_t strides[FUSED_RANK])
{
    const struct fused_program *p = t->program;
    for (int32_t axis = FUSED_RANK - 1, unit = 1; axis >= 0; unit *= p->dims[axis--])
        strides[axis] = p->dims[axis] > 1
                            ? strided_source(&access->walk, 0, per_row ? unit / p->width : unit)
                            : 0;
}

static int add_step(struct translator *t, struct fused_step step)
{
    t->fails |= t->program->step_count == FUSED_STEPS;
    if (t->fails)
        return 0;
    t->program->steps[t->program->step_count] = step;
    return t->program->step_count++;
}

static struct fused_step step_of(enum fused_kind kind, int function, bool per_row, int input)
{
    return (struct fused_step){(uint8_t)kind,
                               (uint8_t)function,
                               per_row,
                               0,
                               {(uint8_t)input, NO_INPUT, NO_INPUT, NO_INPUT}};
}

/* They are compared as bits, and lie side by side. */
static int add_constants(struct translator *t, const void *numbers, int count)
{
    int at = 0;
    while (at + count <= t->constant_count &&
           memcmp(t->program->constants + at, numbers, count * sizeof(float)) != 0)
        at++;
    if (at + count > t->constant_count) {
        t->fails |= t->constant_count + count > FUSED_CONSTANTS;
        at = t->fails ? 0 : t->constant_count;
        memcpy(t->program->constants + at, numbers, count * sizeof(float));
        t->constant_count = at + count;
    }
    return FIRST_CONSTANT + at;
}

/* A load that has been made already is not made again. */
static int add_transfer(struct translator *t, const struct access *access, struct fused_step step)
{
    struct fusion *fusion = &t->out->fusion;
    int32_t strides[FUSED_RANK];
    find_strides(t, access, step.per_row, strides);
    for (int i = 0; i < t->program->step_count && step.kind == FUSED_LOAD; i++) {
        struct fused_step other = t->program->steps[i];
        if (other.kind == FUSED_LOAD && other.per_row == step.per_row &&
            t->tensors[other.function] == access->value &&
            fusion->tensors[other.function].offset == access->offset &&
            memcmp(t->program->strides[other.function], strides, sizeof strides) == 0)
            return i;
    }
    t->fails |= fusion->tensor_count == FUSED_TENSORS;
    if (t->fails)
        return 0;
    step.function = (uint8_t)fusion->tensor_count++;
    t->tensors[step.function] = access->value;
    fusion->tensors[step.function].offset = access->offset;
    memcpy(t->program->strides[step.function], strides, sizeof strides);
    return add_step(t, step);
}

static bool is_per_row(const struct translator *t, const struct instruction *member)
{
    return member->kind == INSTRUCTION_REDUCE || extent_of(member) != t->out->count;
}

/* A member's result is in a register, so it can be read only in its own order, or row by row. */
static int read_member(struct translator *t, int member, const struct access *access, bool per_row)
{
    const struct instruction *producer = t->members[member];
    bool is_short = is_per_row(t, producer);
    struct access own = dense_access(access->value, (int32_t)producer->count);
    int32_t wanted[FUSED_RANK], held[FUSED_RANK];
    find_strides(t, access, per_row, wanted);
    find_strides(t, &own, is_short, held);
    t->fails |= producer->kind == INSTRUCTION_CONCATENATE || access->offset != 0 ||
                (per_row && !is_short) || memcmp(wanted, held, sizeof held) != 0;
    if (is_short == per_row || t->results[member] >= FIRST_CONSTANT)
        return t->results[member];
    if (!t->expanded[member])
        t->expanded[member] = add_step(t, step_of(FUSED_EXPAND, 0, false, t->results[member]));
    return t->expanded[member];
}

static int read_input(struct translator *t, int member, int input, bool per_row)
{
    struct access access = input_access(t->members[member], input);
    const struct instruction *producer = access.value->producer;
    for (int i = 0; i < member; i++)
        if (t->members[i] == producer)
            return read_member(t, i, &access, per_row);
    /* What a member writes cannot be loaded again, even as a part. */
    for (const struct value *whole = access.value->viewed; whole; whole = whole->viewed)
        for (int i = 0; i < member; i++)
            t->fails |= t->members[i] == whole->producer;
    if (producer && producer->kind == INSTRUCTION_FILL && producer->params.kernel.fill.step == 0) {
        t->out->has_constants = true;
        return add_constants(t, &producer->params.kernel.fill.first, 1);
    }
    return add_transfer(t, &access, step_of(FUSED_LOAD, 0, per_row, NO_INPUT));
}

static bool is_read_elsewhere(const struct translator *t, const struct value *value)
{
    int readers = 0;
    for (int i = 0; i < t->member_count; i++)
        FOR_EACH_INPUT(input, t->members[i])
            readers += value_storage(input) == value;
    return readers < value->readers;
}

/* Returns what holds its result. */
static int compute(struct translator *t, int index)
{
    const struct instruction *member = t->members[index];
    const union kernel_params *p = &member->params.kernel;
    struct fused_step step = step_of(FUSED_WHERE, 0, is_per_row(t, member), NO_INPUT);
    for (int input = 0; input < input_count(member); input++)
        step.in[input] = (uint8_t)read_input(t, index, input,
                                             step.per_row && member->kind != INSTRUCTION_REDUCE);
    switch (member->kind) {
    case INSTRUCTION_CAST:
        step.kind = FUSED_TO_FLOAT;
        break;
    case INSTRUCTION_UNARY:
    case INSTRUCTION_UNARY_GRADIENT:
        step.kind = member->kind == INSTRUCTION_UNARY ? FUSED_UNARY : FUSED_DERIVATIVE;
        step.function = (uint8_t)p->unary.function;
        step.in[3] = (uint8_t)add_constants(t, (float[]){p->unary.a, p->unary.b}, 2);
        break;
    case INSTRUCTION_BINARY:
        step.kind = FUSED_BINARY;
        step.function = (uint8_t)p->strided.function;
        break;
    case INSTRUCTION_REDUCE:
        step.kind = FUSED_REDUCE;
        step.function = (uint8_t)p->axis.reduction;
        step.in[1] = (uint8_t)add_constants(t, &p->axis.scale, 1);
        break;
    case INSTRUCTION_WHERE:
        break;
    default:
        return step.in[0];
    }
    return add_step(t, step);
}

static void translate_member(struct translator *t, int index)
{
    const struct instruction *member = t->members[index];
    bool per_row = is_per_row(t, member);
    if (member->kind == INSTRUCTION_CONCATENATE) {
        for (int part = 0; part < input_count(member); part++) {
            struct access access = part_access(member, part);
            add_transfer(t, &access,
                         step_of(FUSED_STORE, 0, per_row, read_input(t, index, part, per_row)));
        }
        return;
    }
    t->results[index] = compute(t, index);
    struct access access = dense_access(member->operands[0], (int32_t)member->count);
    if (access.value->part || access.value->is_kept || is_read_elsewhere(t, access.value))
        add_transfer(t, &access, step_of(FUSED_STORE, 0, per_row, t->results[index]));
}

/* A register is free again once its last reader has read it, but a step that changes the number of
 * elements must not write to its own input. */
static void allocate_registers(struct translator *t)
{
    struct fused_program *p = t->program;
    int last_read[FUSED_STEPS] = {0}, busy_until[FUSED_REGISTERS] = {0}, reductions = 0;
    for (int i = 0; i < p->step_count; i++)
        for (size_t k = 0; k < COUNT_OF(p->steps->in); k++)
            if (p->steps[i].in[k] < FIRST_CONSTANT)
                last_read[p->steps[i].in[k]] =
                    i + (p->steps[i].kind == FUSED_EXPAND || p->steps[i].kind == FUSED_REDUCE);
    for (int i = 0; i < p->step_count && !t->fails; i++) {
        struct fused_step *step = &p->steps[i];
        for (uint8_t *in = step->in; in < step->in + COUNT_OF(step->in); in++)
            *in = *in < FIRST_CONSTANT
                      ? p->steps[*in].out
                      : (uint8_t)(FUSED_REGISTERS + (*in == NO_INPUT ? 0 : *in - FIRST_CONSTANT));
        if (step->kind == FUSED_STORE)
            continue;
        while (step->out < FUSED_REGISTERS && busy_until[step->out] > i)
            step->out++;
        reductions += step->kind == FUSED_REDUCE;
        t->fails = step->out == FUSED_REGISTERS || reductions > FUSED_REDUCTIONS;
        if (!t->fails)
            busy_until[step->out] = last_read[i];
    }
}

static void list_operands(struct translator *t, enum fused_kind kind)
{
    struct translation *out = t->out;
    for (const struct fused_step *step = t->program->steps;
         step < t->program->steps + t->program->step_count; step++) {
        if (step->kind != kind)
            continue;
        int operand = 0;
        while (operand < out->operand_count && out->operands[operand] != t->tensors[step->function])
            operand++;
        out->operands[operand] = t->tensors[step->function];
        out->operand_count = GREATER(out->operand_count, operand + 1);
        out->fusion.tensors[step->function].operand = operand;
    }
}

bool translate_group(struct instruction *const *members, int count, struct translation *translation)
{
    *translation = (struct translation){0};
    struct translator t = {members, count, .out = translation,
                           .program = &translation->fusion.program};
    find_axes(&t);
    for (int i = 0; i < count && !t.fails; i++)
        translate_member(&t, i);
    allocate_registers(&t);
    if (t.fails)
        return false;
    list_operands(&t, FUSED_STORE);
    translation->output_count = translation->operand_count;
    list_operands(&t, FUSED_LOAD);
    return true;
}
