/* Stands for libcudnn_graph or an engine library, of which only the release matters here. */
#include <stdlib.h>
#include <unistd.h>

size_t fake_cuda_graph_cuda_version(void);

size_t fake_cuda_graph_cuda_version(void)
{
    if (CUDA_RELEASE == 0)
        abort();
    if (CUDA_RELEASE == 1)
        pause();
    return (size_t)CUDA_RELEASE * 1000;
}
