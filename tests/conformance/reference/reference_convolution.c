#include "reference_parts.h"

int reference_convolution(const struct node_spec *node, const struct tensor *in, struct tensor *out)
{
    (void)node, (void)in, (void)out;
    return 0;
}
