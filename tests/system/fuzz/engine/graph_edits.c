/* libFuzzer's mutator for the trials of trial.h. It edits the unpacked message, mostly in ways that
 * keep the graph valid, and takes new nodes from the registry and from the back ends' cases. */
#include "base/util.h"
#include "cases.h"
#include "engine/graph/ops/registry.h"
#include "libfuzzer.h"
#include "trial.h"
#include "worker/decode.h"

#include <math.h>
#include <string.h>

typedef Recurd__V1__Attribute Attribute;
typedef Recurd__V1__Declaration Declaration;
typedef Recurd__V1__EstimateMemoryRequest Request;
typedef Recurd__V1__Node Node;
typedef Recurd__V1__Subgraph Subgraph;

#define SMALL_CASE_ELEMENTS 1000

struct editor {
    struct pool pool;
    unsigned short random_state[3];
    Request *request;
    /* What is being edited: one of the subgraphs, or the graph in the form of one. */
    Subgraph *part, top;
    uint32_t subgraphs_before;
};

static size_t draw(struct editor *e, size_t limit)
{
    return limit > 0 ? (size_t)nrand48(e->random_state) % limit : 0;
}

#define PICK(e, type, ...)                                                                         \
    ((type[]){__VA_ARGS__})[draw(e, sizeof((type[]){__VA_ARGS__}) / sizeof(type))]

static void *new_message(struct editor *e, const ProtobufCMessageDescriptor *type)
{
    void *message = pool_take(&e->pool, type->sizeof_message);
    protobuf_c_message_init(type, message);
    return message;
}

static void *longer(struct editor *e, const void *items, size_t count, size_t item_bytes)
{
    void *copy = pool_array(&e->pool, count + 1, item_bytes);
    return count > 0 ? memcpy(copy, items, count * item_bytes) : copy;
}

// NOLINTBEGIN(bugprone-sizeof-expression, bugprone-multi-level-implicit-pointer-conversion)
#define APPEND(e, message, field, item)                                                            \
    do {                                                                                           \
        __typeof__(*(message)->field) appended = (item);                                           \
        (message)->field = longer(e, (message)->field, (message)->n_##field, sizeof appended);     \
        (message)->field[(message)->n_##field++] = appended;                                       \
    } while (0)
#define REMOVE(message, field, index)                                                              \
    memmove((message)->field + (index), (message)->field + (index) + 1,                            \
            (--(message)->n_##field - (index)) * sizeof *(message)->field)

static char *new_name(struct editor *e)
{
    char name[4] = "";
    for (size_t i = 0; i + 1 < sizeof name; i++)
        name[i] = (char)('A' + draw(e, 26));
    return pool_string(&e->pool, name);
}

static char *result_of(struct editor *e, char *name, size_t result)
{
    char text[MAX_NAME_BYTES];
    snprintf(text, sizeof text, "%s:%zu", name, result);
    return result > 0 ? pool_string(&e->pool, text) : name;
}

static bool refers_to(const char *reference, const char *name)
{
    size_t length = strcspn(reference, ":");
    return strncmp(reference, name, length) == 0 && name[length] == '\0';
}

/* An input, or a result of one of the first `count` nodes. The last few are likelier. */
static char *value_before(struct editor *e, size_t count)
{
    size_t choices = e->part->n_inputs + count;
    if (choices == 0)
        return "";
    size_t at = choices - 1 - draw(e, draw(e, 2) ? choices : LESSER(choices, 3));
    if (at < e->part->n_inputs)
        return e->part->inputs[at];
    Node *node = e->part->nodes[at - e->part->n_inputs];
    const struct operation *operation = operation_find(node->operation);
    size_t results = !operation                                ? 1
                     : operation->results == RESULT_PER_SOURCE ? node->n_inputs - 1
                     : strcmp(node->operation, "scan") == 0    ? 2
                                                               : operation->results;
    return result_of(e, node->name, draw(e, results));
}

static char *any_value(struct editor *e)
{
    return value_before(e, e->part->n_nodes);
}

static int64_t any_integer(struct editor *e, int64_t old)
{
    old %= INT64_C(1) << 40;
    switch (draw(e, 8)) {
    case 0:
        return PICK(e, int64_t, 8, 9, 16, 17, 31, 33, 64, 257, 1024, 2048, 2049);
    case 1:
        return PICK(e, int64_t, 1, 1, 1, -1) *
               (INT64_MAX / (INT64_C(1) << PICK(e, int, 1, 31, 32, 32, 33, 34, 39, 43, 47)) +
                PICK(e, int64_t, -1, 0, 0, 1));
    case 2:
    case 3:
        return PICK(e, int64_t, old + 1, old - 1, -old, 2 * old);
    default:
        return PICK(e, int64_t, -2, -1, -1, 0, 0, 1, 1, 1, 2, 2, 3, 4, 5);
    }
}

static const struct op_case *any_case(struct editor *e)
{
    static struct op_case cases[MAX_CASES];
    static size_t count;
    count = count > 0 ? count : list_cases(cases);
    const struct op_case *op = &cases[draw(e, count)];
    for (int i = 0; i < 2 && shape_elements(op->shapes[0]) > SMALL_CASE_ELEMENTS; i++)
        op = &cases[draw(e, count)];
    return op;
}

static const struct operation *any_operation(struct editor *e)
{
    static size_t count;
    while (operation_at(count))
        count++;
    return operation_at(draw(e, count));
}

static Node *add_node(struct editor *e, const char *operation, size_t count,
                      const char *const *inputs)
{
    Node *node = new_message(e, &recurd__v1__node__descriptor);
    node->name = new_name(e);
    node->operation = (char *)operation;
    for (size_t i = 0; i < count; i++)
        APPEND(e, node, inputs, (char *)inputs[i]);
    APPEND(e, e->part, nodes, node);
    return node;
}

static Attribute *attribute_of(struct editor *e, Node *node, const char *name)
{
    for (size_t i = 0; i < node->n_attributes; i++)
        if (strcmp(node->attributes[i]->name, name) == 0)
            return node->attributes[i];
    Attribute *attribute = new_message(e, &recurd__v1__attribute__descriptor);
    attribute->name = (char *)name;
    APPEND(e, node, attributes, attribute);
    return attribute;
}

static Node *set(struct editor *e, Node *node, struct attribute given)
{
    Attribute *attribute = attribute_of(e, node, given.name);
    if (given.kind == ATTRIBUTE_NUMBER) {
        attribute->value_case = RECURD__V1__ATTRIBUTE__VALUE_NUMBER;
        attribute->number = given.number;
    } else if (given.kind == ATTRIBUTE_TEXT) {
        attribute->value_case = RECURD__V1__ATTRIBUTE__VALUE_TEXT;
        attribute->text = (char *)given.text;
    } else if (given.kind == ATTRIBUTE_SUBGRAPH) {
        attribute->value_case = RECURD__V1__ATTRIBUTE__VALUE_SUBGRAPH;
        attribute->subgraph = (uint32_t)given.count;
    } else {
        attribute->value_case = RECURD__V1__ATTRIBUTE__VALUE_INTEGERS;
        attribute->integers = new_message(e, &recurd__v1__integers__descriptor);
        for (int i = 0; i < given.count; i++)
            APPEND(e, attribute->integers, values, given.integers[i]);
    }
    return node;
}

static Node *set_number(struct editor *e, Node *node, const char *name, double number)
{
    return set(e, node, (struct attribute)NUMBER_ATTRIBUTE(name, number));
}

static char *add_constant(struct editor *e, double value, const char *dtype)
{
    Node *node = set_number(e, add_node(e, "constant", NONE), "value", value);
    return set(e, node, (struct attribute)TEXT_ATTRIBUTE("dtype", dtype))->name;
}

static char *add_input(struct editor *e, struct shape shape)
{
    Declaration *input = new_message(e, &recurd__v1__declaration__descriptor);
    input->name = new_name(e);
    input->type = encode_shape(pool_take(&e->pool, sizeof(struct type_message)), shape);
    APPEND(e, e->request->graph, inputs, input);
    return input->name;
}

static char *add_variable(struct editor *e, Recurd__V1__TensorType *type)
{
    Declaration *variable = new_message(e, &recurd__v1__declaration__descriptor);
    variable->name = new_name(e);
    variable->type = type;
    APPEND(e, e->request, variables, variable);
    return set(e, add_node(e, "variable", NONE),
               (struct attribute)TEXT_ATTRIBUTE("name", variable->name))
        ->name;
}

static void redraw_attribute(struct editor *e, Node *node, const struct attribute_rule *rule)
{
    const Attribute *old = attribute_of(e, node, rule->name);
    struct attribute made = {rule->name, rule->kind, .count = (int)draw(e, 4)};
    bool is_small =
        old->value_case == RECURD__V1__ATTRIBUTE__VALUE_NUMBER && fabs(old->number) < 1e9;
    made.number = draw(e, 6) ? (double)any_integer(e, is_small ? (int64_t)old->number : 0)
                             : PICK(e, double, 0.5, 0.25, 0.9, 1e-7, 1e39, -0.0, INFINITY, NAN);
    made.text = PICK(e, const char *, "float32", "int32", "bfloat16", "valid", "same", "causal");
    /* The cases know the other words. */
    for (int i = 0; rule->kind == ATTRIBUTE_TEXT && i < 100; i++) {
        const struct attribute *known = &any_case(e)->attributes[draw(e, 2)];
        if (known->text && strcmp(known->name, rule->name) == 0)
            made.text = known->text;
    }
    for (int i = 0; i < MAX_RANK; i++)
        made.integers[i] = any_integer(e, i);
    if (old->value_case == RECURD__V1__ATTRIBUTE__VALUE_INTEGERS && draw(e, 4)) {
        int count = (int)LESSER(old->integers->n_values, MAX_RANK),
            changed = (int)draw(e, count + 1);
        for (int i = 0; i < count; i++)
            made.integers[i] = i == changed ? made.integers[i] : old->integers->values[i];
        made.count = changed < count ? count : LESSER(count + 1, MAX_RANK);
    }
    if (rule->kind == ATTRIBUTE_SUBGRAPH)
        made.count = (int)draw(e, e->subgraphs_before + 1);
    set(e, node, made);
}

static void become(struct editor *e, Node *node, const struct operation *operation, size_t before)
{
    node->operation = (char *)operation->name;
    node->n_attributes = 0;
    node->n_inputs = LESSER(node->n_inputs, operation->max_inputs);
    while (node->n_inputs < operation->min_inputs)
        APPEND(e, node, inputs, value_before(e, before));
    for (int i = 0; i < MAX_ATTRIBUTES && operation->attributes[i].name; i++)
        if (operation->attributes[i].required || draw(e, 4) == 0)
            redraw_attribute(e, node, &operation->attributes[i]);
}

/* Makes an output of the value, or has a later node than the one at `at` read it for `old`. */
static void use(struct editor *e, char *value, const char *old, size_t at)
{
    for (size_t i = at + 1; i < e->part->n_nodes; i++)
        for (size_t k = 0; k < e->part->nodes[i]->n_inputs; k++)
            if (strcmp(e->part->nodes[i]->inputs[k], old) == 0 && draw(e, 4))
                e->part->nodes[i]->inputs[k] = value;
    bool is_output = false;
    for (size_t i = 0; i < e->part->n_outputs; i++) {
        if (strcmp(e->part->outputs[i], old) == 0) {
            e->part->outputs[i] = value;
            is_output = true;
        }
    }
    if (!is_output && (at + 1 == e->part->n_nodes || draw(e, 4) == 0))
        APPEND(e, e->part, outputs, value);
}

/* Each of these adds nodes that read x and whatever else is there, and returns their result. */

static char *grow_by_any_operation(struct editor *e, char *x)
{
    Node *node = add_node(e, "", NAMES(x));
    become(e, node, any_operation(e), e->part->n_nodes - 1);
    return node->name;
}

static char *grow_by_arithmetic(struct editor *e, char *x)
{
    char *other = draw(e, 4) ? any_value(e) : add_constant(e, PICK(e, double, 0, 1, 2), "float32");
    if (draw(e, 3) == 0) {
        Node *sum = add_node(e, PICK(e, const char *, "sum", "mean", "max"), NAMES(other));
        set(e, sum, (struct attribute)INTEGERS_ATTRIBUTE("axes", PICK(e, int, -1, -1, 0, 1)));
        other = set_number(e, sum, "keepdims", 1)->name;
    }
    const char *operation = PICK(e, const char *, "add", "multiply", "subtract", "maximum");
    return (draw(e, 2) ? add_node(e, operation, NAMES(x, other))
                       : add_node(e, operation, NAMES(other, x)))
        ->name;
}

static char *grow_by_a_case(struct editor *e, char *x)
{
    const struct op_case *op = any_case(e);
    const char *inputs[MAX_CASE_INPUTS];
    for (int i = 0; i < op->input_count; i++)
        inputs[i] = i == 0 && x[0] && draw(e, 2) ? x
                    : e->part == &e->top         ? add_input(e, op->shapes[i])
                                                 : any_value(e);
    Node *node = add_node(e, op->operation, (size_t)op->input_count, inputs);
    for (int i = 0; i < MAX_ATTRIBUTES && op->attributes[i].name; i++)
        set(e, node, op->attributes[i]);
    return node->name;
}

static char *grow_by_a_length(struct editor *e, char *x)
{
    char *length =
        set_number(e, add_node(e, "length", NAMES(x)), "axis", PICK(e, int, 0, 0, -1))->name;
    Node *node = draw(e, 2) ? add_node(e, "", NAMES(x, length)) : add_node(e, "", NAMES(length));
    const char *operation = PICK(e, const char *, "fill", "arange", "reshape", "broadcast", "slice",
                                 "tile", "pad", "repeat", "multiply", "divide", "add");
    become(e, node, operation_find(operation), e->part->n_nodes - 1);
    return node->name;
}

static char *grow_by_a_gradient(struct editor *e, char *x)
{
    const char *inputs[4];
    size_t sources = PICK(e, size_t, 1, 1, 2, 3);
    for (size_t i = 1; i <= sources; i++)
        inputs[i] = draw(e, 3) && e->part->n_inputs > 0
                        ? e->part->inputs[draw(e, e->part->n_inputs)]
                        : any_value(e);
    char *terms = draw(e, 2) ? x : add_node(e, "square", NAMES(x))->name;
    inputs[0] = add_node(e, PICK(e, const char *, "sum", "mean"), NAMES(terms))->name;
    char *gradient = add_node(e, "gradient", 1 + sources, inputs)->name;
    for (size_t i = 1; i < sources; i++)
        APPEND(e, e->part, outputs, result_of(e, gradient, i));
    return gradient;
}

/* Layers that follow one another, as the passes look for them. */
static char *grow_by_layers(struct editor *e, char *x)
{
    if (e->part != &e->top)
        return grow_by_arithmetic(e, x);
    int32_t units = 2, gates = PICK(e, int32_t, 1, 3, 4);
    x = draw(e, 2) ? x : add_input(e, SHAPE(3, 2, units));
    for (size_t layers = 1 + draw(e, 3); layers > 0; layers--) {
        if (draw(e, 4) == 0) {
            Node *joined =
                add_node(e, "concatenate", NAMES(x, add_node(e, "tanh", NAMES(x))->name));
            x = set_number(e, joined, "axis", -1)->name;
            x = add_node(e, "dense", NAMES(x, add_input(e, SHAPE(2 * units, units))))->name;
            continue;
        }
        char *kernel = add_input(e, SHAPE(units, gates * units));
        const char *operation = gates == 1 ? "simple_rnn" : gates == 3 ? "gru" : "lstm";
        x = add_node(e, operation, NAMES(x, kernel, kernel))->name;
    }
    return draw(e, 2) ? x : grow_by_a_gradient(e, x);
}

static char *(*const growths[])(struct editor *, char *) = {
    grow_by_any_operation, grow_by_any_operation, grow_by_arithmetic,
    grow_by_a_case,        grow_by_a_case,        grow_by_a_length,
    grow_by_a_gradient,    grow_by_a_gradient,    grow_by_layers};

/* Each of the rest is an edit. `at` is a node's position, if there is any node. */

static void insert_nodes(struct editor *e, size_t at)
{
    Subgraph *part = e->part, before = *part;
    part->n_nodes = draw(e, 2) ? part->n_nodes : at;
    size_t first_moved = part->n_nodes;
    char *x = any_value(e), *result = growths[draw(e, COUNT_OF(growths))](e, x);
    size_t last_new = part->n_nodes - 1;
    for (size_t i = first_moved; i < before.n_nodes; i++)
        APPEND(e, part, nodes, before.nodes[i]);
    use(e, result, x, last_new);
}

static void change_operation(struct editor *e, size_t at)
{
    become(e, e->part->nodes[at], any_operation(e), at);
}

static void change_attribute(struct editor *e, size_t at)
{
    Node *node = e->part->nodes[at];
    const struct operation *operation = operation_find(node->operation);
    size_t count = 0;
    while (operation && count < MAX_ATTRIBUTES && operation->attributes[count].name)
        count++;
    size_t dropped = draw(e, 6 * node->n_attributes);
    if (dropped < node->n_attributes)
        REMOVE(node, attributes, dropped);
    else if (count > 0)
        redraw_attribute(e, node, &operation->attributes[draw(e, count)]);
    else
        insert_nodes(e, at);
}

static void change_input(struct editor *e, size_t at)
{
    Node *node = e->part->nodes[at];
    size_t input = draw(e, node->n_inputs + 1);
    char *value = draw(e, 8) ? value_before(e, at) : PICK(e, char *, "", "", any_value(e));
    if (input < node->n_inputs && draw(e, 8) == 0)
        REMOVE(node, inputs, input);
    else if (input < node->n_inputs)
        node->inputs[input] = value;
    else
        APPEND(e, node, inputs, value);
}

static void change_output(struct editor *e, size_t at)
{
    size_t output = draw(e, e->part->n_outputs + 1);
    if (output == e->part->n_outputs)
        APPEND(e, e->part, outputs, value_before(e, at + 1));
    else if (draw(e, 2))
        e->part->outputs[output] = any_value(e);
    else
        REMOVE(e->part, outputs, output);
}

static void bypass_node(struct editor *e, size_t at)
{
    Node *node = e->part->nodes[at];
    if (node->n_inputs > 0)
        use(e, node->inputs[draw(e, node->n_inputs)], node->name, at);
}

/* The node, and perhaps some before it, become the body of a scan with one input as a state or a
 * sequence. Nodes are listed in an order that they can run in. */
static void wrap_in_scan(struct editor *e, size_t at)
{
    Subgraph *part = e->part, before = *part,
             *body = new_message(e, &recurd__v1__subgraph__descriptor);
    for (size_t i = at - draw(e, LESSER(at + 1, 4)); i <= at; i++) {
        Node *node = part->nodes[i];
        for (size_t k = 0; k < node->n_inputs; k++) {
            bool is_known = !node->inputs[k][0] || strchr(node->inputs[k], ':');
            for (size_t n = 0; n < body->n_nodes; n++)
                is_known |= strcmp(node->inputs[k], body->nodes[n]->name) == 0;
            for (size_t n = 0; n < body->n_inputs; n++)
                is_known |= strcmp(node->inputs[k], body->inputs[n]) == 0;
            if (!is_known)
                APPEND(e, body, inputs, node->inputs[k]);
        }
        Node *copy = pool_take(&e->pool, sizeof *copy);
        *copy = *node;
        copy->inputs = longer(e, node->inputs, node->n_inputs, sizeof *node->inputs);
        APPEND(e, body, nodes, copy);
    }
    for (int i = 0; i < 2; i++)
        APPEND(e, body, outputs, part->nodes[at]->name);
    part->n_nodes = at + 1;
    size_t states = draw(e, 2), axis = draw(e, 2);
    bool has_sequence = body->n_inputs > states && draw(e, 3);
    char *steps = has_sequence ? set_number(e, add_node(e, "length", NAMES(body->inputs[states])),
                                            "axis", (double)axis)
                                     ->name
                               : add_constant(e, PICK(e, int, 1, 2, 3, 10), "int32");
    Node *scan = add_node(e, "scan", NAMES(steps));
    for (size_t i = 0; i < body->n_inputs; i++)
        APPEND(e, scan, inputs, body->inputs[i]);
    set_number(e, set_number(e, scan, "states", (double)states), "sequences", has_sequence);
    set_number(e, set_number(e, scan, "axis", (double)axis), "reverse", (double)draw(e, 2));
    for (size_t i = at + 1; i < before.n_nodes; i++)
        APPEND(e, part, nodes, before.nodes[i]);
    use(e, scan->name, part->nodes[at]->name, at + 2);
    /* It goes first, so that any part may use it. */
    Recurd__V1__Graph *graph = e->request->graph;
    APPEND(e, graph, subgraphs, body);
    memmove(graph->subgraphs + 1, graph->subgraphs, (graph->n_subgraphs - 1) * sizeof body);
    graph->subgraphs[0] = body;
    for (size_t i = 0; i <= graph->n_subgraphs; i++) {
        const Subgraph *each = i < graph->n_subgraphs ? graph->subgraphs[i] : &e->top;
        for (size_t n = 0; each != body && n < each->n_nodes; n++)
            for (size_t k = 0; k < each->nodes[n]->n_attributes; k++)
                if (each->nodes[n]->attributes[k]->value_case ==
                    RECURD__V1__ATTRIBUTE__VALUE_SUBGRAPH)
                    each->nodes[n]->attributes[k]->subgraph++;
    }
    set(e, scan, (struct attribute){.name = "body", .kind = ATTRIBUTE_SUBGRAPH});
}

/* One of the graph's inputs becomes a variable, which the step may update. */
static void learn_an_input(struct editor *e, size_t at)
{
    Recurd__V1__Graph *graph = e->request->graph;
    if (graph->n_inputs == 0 || e->part != &e->top)
        return;
    size_t input = draw(e, graph->n_inputs);
    Declaration *old = graph->inputs[input];
    REMOVE(graph, inputs, input);
    Subgraph before = e->top;
    e->top.n_nodes = 0;
    add_variable(e, old->type);
    e->top.nodes[0]->name = old->name;
    for (size_t i = 0; i < before.n_nodes; i++)
        APPEND(e, e->part, nodes, before.nodes[i]);
    if (draw(e, 2))
        return;
    char *loss = add_node(e, "mean", NAMES(value_before(e, at + 2)))->name;
    char *gradient = add_node(e, "gradient", NAMES(loss, old->name))->name;
    if (draw(e, 2))
        add_node(e, PICK(e, const char *, "assign", "update"), NAMES(old->name, gradient));
    else if (draw(e, 2))
        add_node(e, "sgd", NAMES(old->name, gradient, add_constant(e, 0.5, "float32")));
    else
        add_node(e, "rmsprop",
                 NAMES(old->name, add_variable(e, old->type), gradient,
                       add_constant(e, 0.5, "float32")));
}

static Recurd__V1__TensorType *type_at(const Request *request, size_t index)
{
    return index < request->n_variables
               ? request->variables[index]->type
               : request->graph->inputs[index - request->n_variables]->type;
}

/* Mostly it changes one length wherever that stands, so that the shapes still agree. */
static void change_shape(struct editor *e, size_t at)
{
    (void)at;
    size_t count = e->request->n_variables + e->request->graph->n_inputs;
    Recurd__V1__TensorType *type = count > 0 ? type_at(e->request, draw(e, count)) : NULL;
    if (!type)
        return;
    size_t axis = draw(e, type->n_shape), choice = draw(e, 12);
    int64_t old = type->n_shape > 0 ? type->shape[axis] : 1,
            length = draw(e, 3) ? 1 + (int64_t)draw(e, 10) : any_integer(e, old);
    if (choice == 0)
        type->dtype = (Recurd__V1__DataType)(1 + draw(e, 2));
    else if (choice == 1 || type->n_shape == 0)
        APPEND(e, type, shape, length);
    else if (choice == 2)
        REMOVE(type, shape, axis);
    else
        type->shape[axis] = length;
    for (size_t i = 0; choice > 4 && i < count; i++)
        for (size_t k = 0; type_at(e->request, i) && k < type_at(e->request, i)->n_shape; k++)
            if (type_at(e->request, i)->shape[k] == old)
                type_at(e->request, i)->shape[k] = length;
}

static bool is_read(const Subgraph *part, const char *name)
{
    for (size_t i = 0; i < part->n_outputs; i++)
        if (refers_to(part->outputs[i], name))
            return true;
    for (size_t i = 0; i < part->n_nodes; i++)
        for (size_t k = 0; k < part->nodes[i]->n_inputs; k++)
            if (refers_to(part->nodes[i]->inputs[k], name))
                return true;
    return false;
}

static void drop_what_is_unread(struct editor *e, size_t at)
{
    bool is_cut = e->part == &e->top && draw(e, 2);
    if (is_cut) {
        e->top.n_outputs = 0;
        APPEND(e, e->part, outputs, e->top.nodes[at]->name);
    }
    for (size_t i = e->part->n_nodes; i-- > 0;) {
        const struct operation *operation = operation_find(e->part->nodes[i]->operation);
        if ((is_cut || !operation || operation->results > 0) &&
            !is_read(e->part, e->part->nodes[i]->name))
            REMOVE(e->part, nodes, i);
    }
    Recurd__V1__Graph *graph = e->request->graph;
    for (size_t i = graph->n_inputs; i-- > 0;)
        if (!is_read(&e->top, graph->inputs[i]->name))
            REMOVE(graph, inputs, i);
}

static void (*const edits[])(struct editor *, size_t) = {
    insert_nodes,     insert_nodes,     insert_nodes,        insert_nodes,       change_operation,
    change_attribute, change_attribute, change_attribute,    change_input,       change_input,
    change_output,    bypass_node,      wrap_in_scan,        learn_an_input,     change_shape,
    change_shape,     change_shape,     drop_what_is_unread, drop_what_is_unread};

static void start_with_a_case(struct editor *e)
{
    char *result = grow_by_a_case(e, "");
    const Node *node = e->part->nodes[0];
    for (size_t i = 0; e->part == &e->top && i < node->n_inputs; i++)
        APPEND(e, e->part, inputs, node->inputs[i]);
    for (size_t order = PICK(e, size_t, 0, 0, 1, 1, 2); order > 0; order--)
        result = grow_by_a_gradient(e, result);
    APPEND(e, e->part, outputs, result);
    if (draw(e, 2))
        change_attribute(e, 0);
}

static void edit(struct editor *e)
{
    Recurd__V1__Graph *graph = e->request->graph;
    e->top = (Subgraph){.n_nodes = graph->n_nodes,
                        .nodes = graph->nodes,
                        .n_outputs = graph->n_outputs,
                        .outputs = graph->outputs};
    for (size_t i = 0; i < graph->n_inputs; i++)
        APPEND(e, &e->top, inputs, graph->inputs[i]->name);
    e->subgraphs_before = (uint32_t)(draw(e, 2) ? graph->n_subgraphs : draw(e, graph->n_subgraphs));
    e->part =
        e->subgraphs_before < graph->n_subgraphs ? graph->subgraphs[e->subgraphs_before] : &e->top;
    if (e->part->n_nodes == 0)
        start_with_a_case(e);
    else
        edits[draw(e, COUNT_OF(edits))](e, draw(e, e->part->n_nodes));
    graph->n_nodes = e->top.n_nodes, graph->nodes = e->top.nodes;
    graph->n_outputs = e->top.n_outputs, graph->outputs = e->top.outputs;
}
// NOLINTEND(bugprone-sizeof-expression, bugprone-multi-level-implicit-pointer-conversion)

static uint8_t valid_trial[800]; /* small trials are quick ones */
static size_t valid_bytes;

void note_valid_trial(const uint8_t *data, size_t bytes)
{
    if (bytes <= sizeof valid_trial)
        memcpy(valid_trial, data, valid_bytes = bytes);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t bytes, size_t capacity, unsigned seed)
{
    struct editor editor = {{.limit_bytes = SIZE_MAX / 2},
                            .random_state = {1, (unsigned short)seed,
                                             (unsigned short)(seed >> 16)}},
                  *e = &editor;
    if (bytes == 0 || draw(e, 50) == 0)
        return LLVMFuzzerMutate(data, bytes, capacity);
    struct error error;
    const ProtobufCMessageDescriptor *type = &recurd__v1__estimate_memory_request__descriptor;
    size_t source = draw(e, 6);
    if (source > 1 && valid_bytes > 0 && valid_bytes <= capacity)
        memcpy(data, valid_trial, bytes = valid_bytes);
    if (source > 0)
        e->request = message_unpack(type, data + 1, bytes - 1, &e->pool, &error);
    if (!e->request || !e->request->graph) {
        e->request = new_message(e, type);
        e->request->graph = new_message(e, &recurd__v1__graph__descriptor);
    }
    do
        edit(e);
    while (draw(e, 8) == 0);
    if (draw(e, 2))
        data[0] = (uint8_t)(draw(e, WAY_COUNT) | (draw(e, 4) ? 0 : WAY_HELD));
    if (recurd__v1__estimate_memory_request__get_packed_size(e->request) < capacity)
        bytes = 1 + recurd__v1__estimate_memory_request__pack(e->request, data + 1);
    pool_clear(&e->pool);
    return bytes;
}
