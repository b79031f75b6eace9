/* Stands for libcudnn_graph, of which only the release matters here. */
#include <stdlib.h>

size_t standin_graph_cuda_version(void);

size_t standin_graph_cuda_version(void)
{
    if (CUDA_RELEASE == 0)
        abort();
    return (size_t)CUDA_RELEASE * 1000;
}
