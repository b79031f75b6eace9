#include "worker/decode.h"

#include <string.h>

void *decode_array(struct pool *pool, size_t count, size_t item_bytes, struct error *error)
{
    void *array = pool_array(pool, count, item_bytes);
    if (!array)
        (void)POOL_FAIL(pool, error, "Put fewer parts in each message.",
                        "The request takes more than %s to read",
                        text_bytes(pool->limit_bytes).text);
    return array;
}

bool decode_shape(const Recurd__V1__TensorType *type, bool allow_free, struct shape *shape,
                  struct error *error)
{
    *shape = SCALAR_SHAPE;
    if (!type)
        return true;
    if ((unsigned)type->dtype > RECURD__V1__DATA_TYPE__DATA_TYPE_INT32)
        return FAIL(error, ERROR_INVALID, "Use float32 or int32.", "Unknown data type %d",
                    (int)type->dtype);
    bool integers = type->dtype == RECURD__V1__DATA_TYPE__DATA_TYPE_INT32;
    return shape_from_dims(shape, integers ? DTYPE_INT32 : DTYPE_FLOAT32, type->shape,
                           type->n_shape, allow_free, error);
}

Recurd__V1__TensorType *encode_shape(struct type_message *message, struct shape shape)
{
    recurd__v1__tensor_type__init(&message->type);
    message->type.dtype = shape.dtype == DTYPE_INT32 ? RECURD__V1__DATA_TYPE__DATA_TYPE_INT32
                                                     : RECURD__V1__DATA_TYPE__DATA_TYPE_FLOAT32;
    message->type.n_shape = (size_t)shape.rank;
    message->type.shape = message->dims;
    for (int axis = 0; axis < shape.rank; axis++)
        message->dims[axis] = shape.dims[axis];
    return &message->type;
}

struct input_spec *decode_declarations(Recurd__V1__Declaration *const *declarations, size_t count,
                                       bool allow_free, struct pool *pool, struct error *error)
{
    struct input_spec *specs = decode_array(pool, count, sizeof *specs, error);
    for (size_t i = 0; specs && i < count; i++) {
        specs[i].name = declarations[i]->name;
        if (!decode_shape(declarations[i]->type, allow_free, &specs[i].shape, error)) {
            error_prefix(error, "\"%.128s\"", specs[i].name);
            return NULL;
        }
    }
    return specs;
}

/* Those that have been decoded, and so may be named. */
struct subgraphs {
    struct graph_spec *specs;
    size_t count;
};

static bool decode_attribute(const Recurd__V1__Attribute *message, struct subgraphs subgraphs,
                             struct attribute *attribute, struct error *error)
{
    attribute->name = message->name;
    switch (message->value_case) {
    case RECURD__V1__ATTRIBUTE__VALUE_NUMBER:
        attribute->number = message->number;
        return true;
    case RECURD__V1__ATTRIBUTE__VALUE_TEXT:
        attribute->kind = ATTRIBUTE_TEXT;
        attribute->text = message->text;
        return true;
    case RECURD__V1__ATTRIBUTE__VALUE_INTEGERS:
        if (message->integers->n_values > MAX_RANK)
            return FAIL(error, ERROR_INVALID, "A tensor has at most 6 axes.",
                        "\"%.128s\" lists %zu integers", message->name,
                        message->integers->n_values);
        attribute->kind = ATTRIBUTE_INTEGERS;
        attribute->count = (int)message->integers->n_values;
        for (int i = 0; i < attribute->count; i++)
            attribute->integers[i] = message->integers->values[i];
        return true;
    case RECURD__V1__ATTRIBUTE__VALUE_SUBGRAPH:
        if (message->subgraph >= subgraphs.count)
            return FAIL(error, ERROR_INVALID, "List each subgraph, and before any that uses it.",
                        "\"%.128s\" names subgraph %u, but only %zu come before it", message->name,
                        message->subgraph, subgraphs.count);
        attribute->kind = ATTRIBUTE_SUBGRAPH;
        attribute->subgraph = &subgraphs.specs[message->subgraph];
        return true;
    default:
        return FAIL(error, ERROR_INVALID, "Give it a number, integers, text or a subgraph.",
                    "\"%.128s\" has no value", message->name);
    }
}

static struct node_spec *decode_nodes(Recurd__V1__Node *const *nodes, size_t count,
                                      struct subgraphs subgraphs, struct pool *pool,
                                      struct error *error)
{
    struct node_spec *specs = decode_array(pool, count, sizeof *specs, error);
    for (size_t i = 0; specs && i < count; i++) {
        const Recurd__V1__Node *node = nodes[i];
        struct attribute *attributes =
            decode_array(pool, node->n_attributes, sizeof *attributes, error);
        if (!attributes)
            return NULL;
        for (size_t k = 0; k < node->n_attributes; k++) {
            if (!decode_attribute(node->attributes[k], subgraphs, &attributes[k], error)) {
                error_prefix(error, "Node \"%.128s\"", node->name);
                return NULL;
            }
        }
        specs[i] = (struct node_spec){node->name,         node->operation,
                                      node->n_inputs,     (const char *const *)node->inputs,
                                      node->n_attributes, attributes};
    }
    return specs;
}

static bool decode_subgraphs(const Recurd__V1__Graph *graph, struct subgraphs *subgraphs,
                             struct pool *pool, struct error *error)
{
    subgraphs->specs = decode_array(pool, graph->n_subgraphs, sizeof *subgraphs->specs, error);
    for (; subgraphs->specs && subgraphs->count < graph->n_subgraphs; subgraphs->count++) {
        const Recurd__V1__Subgraph *message = graph->subgraphs[subgraphs->count];
        struct input_spec *inputs = decode_array(pool, message->n_inputs, sizeof *inputs, error);
        struct node_spec *nodes =
            inputs ? decode_nodes(message->nodes, message->n_nodes, *subgraphs, pool, error) : NULL;
        if (!nodes)
            return false;
        for (size_t i = 0; i < message->n_inputs; i++)
            inputs[i].name = message->inputs[i];
        subgraphs->specs[subgraphs->count] =
            (struct graph_spec){message->n_inputs,  inputs,
                                message->n_nodes,   nodes,
                                message->n_outputs, (const char *const *)message->outputs};
    }
    return subgraphs->specs != NULL;
}

bool pack_graph(const Recurd__V1__Graph *graph, uint8_t *to, size_t *bytes, struct error *error)
{
    if (!graph || recurd__v1__graph__get_packed_size(graph) > MAX_MESSAGE_BYTES)
        return FAIL(error, ERROR_INVALID, "Set its field \"graph\".",
                    "The request holds no graph of at most %s", text_bytes(MAX_MESSAGE_BYTES).text);
    *bytes = recurd__v1__graph__pack(graph, to);
    return true;
}

struct graph *decode_graph(const uint8_t *source, size_t bytes, struct error *error)
{
    struct pool pool = {.limit_bytes = UNPACKED_CALL_BYTES};
    struct graph_spec spec = {0};
    const Recurd__V1__Graph *message =
        message_unpack(&recurd__v1__graph__descriptor, source, bytes, &pool, error);
    struct subgraphs subgraphs = {0};
    if (message && decode_subgraphs(message, &subgraphs, &pool, error)) {
        spec.input_count = message->n_inputs;
        spec.node_count = message->n_nodes;
        spec.output_count = message->n_outputs;
        spec.outputs = (const char *const *)message->outputs;
        spec.inputs = decode_declarations(message->inputs, message->n_inputs, true, &pool, error);
        spec.nodes = spec.inputs
                         ? decode_nodes(message->nodes, message->n_nodes, subgraphs, &pool, error)
                         : NULL;
    }
    struct graph *graph = spec.nodes ? graph_create(&spec, error) : NULL;
    pool_clear(&pool);
    return graph;
}

Recurd__V1__Position encode_position(struct position position)
{
    Recurd__V1__Position message = RECURD__V1__POSITION__INIT;
    message.sequence = position.sequence;
    message.step = position.step;
    return message;
}
