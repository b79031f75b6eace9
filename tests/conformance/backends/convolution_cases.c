#include "arguments.h"
#include "cases.h"

struct op_case *add_convolution_cases(struct op_case *end)
{
    return end;
}
