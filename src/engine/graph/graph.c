#include "engine/graph/graph.h"

#include "base/util.h"
#include "engine/graph/ops/registry.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define GRAPH_POOL_BYTES (4 * MIB)

bool name_check(const char *what, const char *name, struct error *error)
{
    size_t length = strlen(name);
    if (length > 0 && length <= MAX_NAME_BYTES && text_is_printable(name) && !strchr(name, ':'))
        return true;
    return FAIL(error, ERROR_INVALID,
                "A name is 1 to 128 bytes of UTF-8 without colons or control characters.",
                "\"%.140s\" cannot name a %s", name, what);
}

/* What a graph and its subgraphs share while they are made. */
struct definition {
    struct pool pool;
    size_t nodes;
    int depth;
};

static struct graph *define_graph(struct definition *definition, const struct graph_spec *spec,
                                  struct error *error);

static bool too_large(const struct pool *pool, struct error *error)
{
    return POOL_FAIL(pool, error, "Split it, or shorten its names.",
                     "The graph takes more than %s to hold", text_bytes(GRAPH_POOL_BYTES).text);
}

static bool define_body(struct definition *definition, struct node *node,
                        const struct graph_spec *spec, struct error *error)
{
    if (definition->depth == MAX_SUBGRAPH_DEPTH)
        return FAIL(error, ERROR_INVALID, "Merge two of the loops, or write the shortest out.",
                    "Loops lie more than %d deep in one another", MAX_SUBGRAPH_DEPTH);
    definition->depth++;
    node->body = define_graph(definition, spec, error);
    definition->depth--;
    node->result_count = (uint32_t)spec->output_count;
    return node->body != NULL;
}

static bool add_attribute(struct definition *definition, struct node *node,
                          struct attribute attribute, struct error *error)
{
    static const char *const kinds[] = {"a number", "a list of integers", "text", "a subgraph"};
    const struct attribute_rule *rule = node->operation->attributes;
    const struct attribute_rule *end = rule + MAX_ATTRIBUTES;
    while (rule < end && !(rule->name && strcmp(rule->name, attribute.name) == 0))
        rule++;
    if (rule == end)
        return FAIL(error, ERROR_INVALID, OPERATIONS_HINT, "%s has no attribute \"%.128s\"",
                    node->operation->name, attribute.name);
    if (node_attribute(node, rule->name))
        return FAIL(error, ERROR_INVALID, "Give it once.", "\"%s\" is given twice", rule->name);
    if (attribute.kind != rule->kind || isnan(attribute.number))
        return FAIL(error, ERROR_INVALID, OPERATIONS_HINT, "\"%s\" must be %s", rule->name,
                    kinds[rule->kind]);
    if (attribute.kind == ATTRIBUTE_SUBGRAPH &&
        !define_body(definition, node, attribute.subgraph, error))
        return false;
    attribute.name = rule->name;
    attribute.subgraph = NULL;
    attribute.text = pool_string(&definition->pool, attribute.text ? attribute.text : "");
    node->attributes[node->attribute_count++] = attribute;
    return attribute.text || too_large(&definition->pool, error);
}

static bool define_node(struct definition *definition, struct node *node,
                        const struct node_spec *spec, struct error *error)
{
    const struct operation *operation = node->operation = operation_find(spec->operation);
    if (!operation)
        return FAIL(error, ERROR_INVALID, OPERATIONS_HINT, "Unknown operation \"%.128s\"",
                    spec->operation);
    if (spec->input_count < operation->min_inputs || spec->input_count > operation->max_inputs)
        return FAIL(error, ERROR_INVALID, OPERATIONS_HINT, "%s takes %u to %u inputs, not %zu",
                    operation->name, operation->min_inputs, operation->max_inputs,
                    spec->input_count);
    if (definition->depth > 0 &&
        (operation->results == 0 || strcmp(operation->name, "variable") == 0))
        return FAIL(error, ERROR_INVALID,
                    "Pass a variable in as an input, and carry its changes out as a state.",
                    "A subgraph cannot hold %s", operation->name);
    node->input_count = (uint32_t)spec->input_count;
    node->result_count =
        operation->results == RESULT_PER_SOURCE ? node->input_count - 1 : operation->results;
    node->inputs = pool_array(&definition->pool, spec->input_count, sizeof *node->inputs);
    node->attributes = pool_array(&definition->pool, LESSER(spec->attribute_count, MAX_ATTRIBUTES),
                                  sizeof *node->attributes);
    if (definition->pool.refused)
        return too_large(&definition->pool, error);
    for (size_t i = 0; i < spec->attribute_count; i++)
        if (!add_attribute(definition, node, spec->attributes[i], error))
            return false;
    for (int i = 0; i < MAX_ATTRIBUTES; i++)
        if (operation->attributes[i].required &&
            !node_attribute(node, operation->attributes[i].name))
            return FAIL(error, ERROR_INVALID, OPERATIONS_HINT, "%s needs the attribute \"%s\"",
                        operation->name, operation->attributes[i].name);
    return true;
}

static bool define_nodes(struct definition *definition, struct graph *graph,
                         const struct graph_spec *spec, struct error *error)
{
    for (uint32_t i = 0; i < graph->node_count; i++) {
        struct node *node = &graph->nodes[i];
        bool is_input = i < graph->input_count;
        const char *name =
            is_input ? spec->inputs[i].name : spec->nodes[i - graph->input_count].name;
        if (!name_check("node", name, error))
            return false;
        node->name = pool_string(&definition->pool, name);
        if (!node->name)
            return too_large(&definition->pool, error);
        if (is_input) {
            node->input_shape = spec->inputs[i].shape;
            node->result_count = 1;
        } else if (!define_node(definition, node, &spec->nodes[i - graph->input_count], error)) {
            error_prefix(error, "Node \"%s\"", name);
            return false;
        }
    }
    return true;
}

struct named {
    const char *name;
    uint32_t node;
};

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct named *)a)->name, ((const struct named *)b)->name);
}

static bool resolve(const struct graph *graph, const struct named *index, const char *text,
                    struct reference *reference, struct error *error)
{
    char name[MAX_NAME_BYTES + 24];
    uint64_t result = 0;
    bool well_formed = text_copy(name, sizeof name, text);
    char *colon = strchr(name, ':');
    if (colon) {
        *colon = '\0';
        well_formed &= text_parse_count(colon + 1, &result);
    }
    const struct named *found =
        bsearch(&(struct named){name, 0}, index, graph->node_count, sizeof *index, compare_names);
    if (!well_formed || !found)
        return FAIL(error, ERROR_INVALID,
                    "Refer to \"name\", or to \"name:1\" for a second result.",
                    "\"%.150s\" is neither an input nor a node of the graph", text);
    if (result >= graph->nodes[found->node].result_count)
        return FAIL(error, ERROR_INVALID, OPERATIONS_HINT,
                    "\"%s\" does not exist: that node has %u results", text,
                    graph->nodes[found->node].result_count);
    *reference = (struct reference){found->node, (uint32_t)result};
    return true;
}

/* An operation that takes any number of inputs has no optional ones. */
static bool leave_out(struct node *node, uint32_t input, struct error *error)
{
    const struct operation *operation = node->operation;
    node->inputs[input].node = NO_NODE;
    return (input >= operation->min_inputs && operation->max_inputs < MAX_NODE_INPUTS) ||
           FAIL(error, ERROR_INVALID, OPERATIONS_HINT, "Input %u of %s cannot be left out", input,
                operation->name);
}

static bool connect_nodes(struct graph *graph, const struct graph_spec *spec, struct named *index,
                          struct error *error)
{
    for (uint32_t i = 0; i < graph->node_count; i++)
        index[i] = (struct named){graph->nodes[i].name, i};
    qsort(index, graph->node_count, sizeof *index, compare_names);
    for (uint32_t i = 1; i < graph->node_count; i++)
        if (compare_names(&index[i - 1], &index[i]) == 0)
            return FAIL(error, ERROR_INVALID, "Give each its own name.",
                        "Two nodes are named \"%s\"", index[i].name);
    for (uint32_t i = graph->input_count; i < graph->node_count; i++) {
        struct node *node = &graph->nodes[i];
        const char *const *inputs = spec->nodes[i - graph->input_count].inputs;
        for (uint32_t k = 0; k < node->input_count; k++) {
            if (!(inputs[k][0] ? resolve(graph, index, inputs[k], &node->inputs[k], error)
                               : leave_out(node, k, error))) {
                error_prefix(error, "Node \"%s\"", node->name);
                return false;
            }
        }
    }
    for (uint32_t i = 0; i < graph->output_count; i++) {
        if (!resolve(graph, index, spec->outputs[i], &graph->outputs[i], error)) {
            error_prefix(error, "Output %u", i);
            return false;
        }
    }
    return true;
}

struct visit {
    bool entered, finished;
    uint32_t next_input, parent;
};

/* Depth first, with the path kept in `visits`: a client chooses the depth. */
static bool order_nodes(struct graph *graph, struct visit *visits, struct error *error)
{
    uint32_t ordered = 0;
    for (uint32_t root = 0; root < graph->node_count; root++) {
        for (uint32_t at = root; !visits[root].finished;) {
            const struct node *node = &graph->nodes[at];
            struct visit *visit = &visits[at];
            visit->entered = true;
            if (visit->next_input == node->input_count) {
                visit->finished = true;
                graph->order[ordered++] = at;
                at = visit->parent;
                continue;
            }
            uint32_t input = node->inputs[visit->next_input++].node;
            if (input == NO_NODE)
                continue;
            if (visits[input].entered && !visits[input].finished)
                return FAIL(error, ERROR_INVALID,
                            "Carry values between steps in a variable, with assign.",
                            "The graph has a cycle: \"%s\" reads \"%s\", which depends on it",
                            node->name, graph->nodes[input].name);
            if (!visits[input].finished) {
                visits[input].parent = at;
                at = input;
            }
        }
    }
    return true;
}

static void find_gradient_orders(struct graph *graph)
{
    for (uint32_t i = graph->node_count; i-- > 0;) {
        const struct node *node = &graph->nodes[graph->order[i]];
        /* A recurrent layer is a loop if it is differentiated twice. */
        graph->has_loops |= node->body || node->gradient_order > 1;
        for (uint32_t k = 0; k < node->input_count && !node->operation->stops_gradient; k++) {
            if (node->inputs[k].node == NO_NODE)
                continue;
            int *order = &graph->nodes[node->inputs[k].node].gradient_order;
            *order =
                GREATER(*order, node->gradient_order + (node->operation->takes_gradient && k == 0));
        }
    }
}

static bool check_count(const char *what, size_t count, size_t limit, struct error *error)
{
    return count <= limit || FAIL(error, ERROR_INVALID, "Split it into several graphs.",
                                  "The graph has %zu %s, and the limit is %zu", count, what, limit);
}

static struct graph *define_graph(struct definition *definition, const struct graph_spec *spec,
                                  struct error *error)
{
    definition->nodes += spec->node_count;
    if (!check_count("nodes", definition->nodes, MAX_NODES, error) ||
        !check_count("inputs", spec->input_count,
                     definition->depth > 0 ? MAX_NODE_INPUTS - 1 : MAX_GRAPH_INPUTS, error) ||
        !check_count("outputs", spec->output_count, MAX_GRAPH_OUTPUTS, error))
        return NULL;
    struct pool *pool = &definition->pool, scratch = {.limit_bytes = GRAPH_POOL_BYTES};
    struct graph graph = {.node_count = (uint32_t)(spec->input_count + spec->node_count),
                          .input_count = (uint32_t)spec->input_count,
                          .output_count = (uint32_t)spec->output_count};
    struct graph *created = pool_array(pool, 1, sizeof graph);
    graph.nodes = pool_array(pool, graph.node_count, sizeof *graph.nodes);
    graph.order = pool_array(pool, graph.node_count, sizeof *graph.order);
    graph.outputs = pool_array(pool, graph.output_count, sizeof *graph.outputs);
    struct named *index = pool_array(&scratch, graph.node_count, sizeof *index);
    struct visit *visits = pool_array(&scratch, graph.node_count, sizeof *visits);
    bool valid = (!pool->refused || too_large(pool, error)) &&
                 (!scratch.refused || FAIL_OUT_OF_MEMORY(error)) &&
                 define_nodes(definition, &graph, spec, error) &&
                 connect_nodes(&graph, spec, index, error) && order_nodes(&graph, visits, error);
    pool_clear(&scratch);
    if (!valid)
        return NULL;
    find_gradient_orders(&graph);
    *created = graph;
    return created;
}

struct graph *graph_create(const struct graph_spec *spec, struct error *error)
{
    struct definition definition = {.pool = {.limit_bytes = GRAPH_POOL_BYTES}};
    struct graph *graph = define_graph(&definition, spec, error);
    if (graph)
        graph->pool = definition.pool;
    else
        pool_clear(&definition.pool);
    return graph;
}

void graph_destroy(struct graph *graph)
{
    if (!graph)
        return;
    struct pool pool = graph->pool;
    pool_clear(&pool);
}
