#include "engine/ir/node.h"

#include <string.h>

const struct attribute *node_attribute(const struct node *node, const char *name)
{
    for (uint32_t i = 0; i < node->attribute_count; i++)
        if (strcmp(node->attributes[i].name, name) == 0)
            return &node->attributes[i];
    return NULL;
}

double node_number(const struct node *node, const char *name, double fallback)
{
    const struct attribute *attribute = node_attribute(node, name);
    return attribute ? attribute->number : fallback;
}
