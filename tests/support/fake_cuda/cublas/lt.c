/* Stands for cuBLASLt, which cuBLAS needs by name, and of which only the release matters here. */
#include <library_types.h>

int cublasLtGetProperty(libraryPropertyType type, int *value);

int cublasLtGetProperty(libraryPropertyType type, int *value)
{
    *value = type == MAJOR_VERSION ? 12 : type == MINOR_VERSION ? MINOR_RELEASE : 0;
    return 0;
}
