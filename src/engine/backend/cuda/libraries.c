#include "engine/backend/cuda/libraries.h"

#include "base/text.h"
#include "base/util.h"
#include "engine/backend/cuda/search/library_search.h"
#include "engine/backend/gpu/dynamic_loading.h"

#include <dlfcn.h>
#include <glob.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

#define FIRST_CUDA_MAJOR 12

#define QUOTE(name) #name
#define SYMBOL(name) {QUOTE(name), offsetof(struct nvidia, name)},
static const struct symbol driver_symbols[] = {DRIVER_FUNCTIONS(SYMBOL)};
static const struct symbol cublas_symbols[] = {CUBLAS_FUNCTIONS(SYMBOL)};
static const struct symbol cudnn_symbols[] = {CUDNN_FUNCTIONS(SYMBOL)};

static bool resolve(void *library, const char *path, const struct symbol *symbols, size_t count,
                    struct nvidia *api, struct error *error)
{
    const char *missing = symbols_resolve(library, symbols, count, api);
    return !missing || FAIL(error, ERROR_PRECONDITION, "Install a release for CUDA 12 or later.",
                            "%s has no function %s", path, missing);
}

static const char *path_of(void *library)
{
    struct link_map *map;
    return dlinfo(library, RTLD_DI_LINKMAP, (void *)&map) == 0 ? map->l_name : "an unknown path";
}

bool load_driver(struct nvidia *api, int *version, struct diagnosis *diagnosis, struct error *error)
{
    /* Kernels then take memory only when first used, and cuDNN's sums repeat bit for bit. */
    setenv("CUDA_MODULE_LOADING", "LAZY", false);
    setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:2", false);
    void *driver = open_driver_library("libcuda.so.1");
    if (!driver)
        return FAIL(error, ERROR_NOT_FOUND,
                    "Install NVIDIA's driver, 525 or later; in a container, pass the GPU in.",
                    "No NVIDIA driver was found: libcuda.so.1 cannot be loaded");
    /* The version is asked first, since an old driver also lacks some functions. */
    static const struct symbol first[] = {SYMBOL(cuDriverGetVersion)};
    if (!resolve(driver, path_of(driver), first, 1, api, error))
        return false;
    *version = 0;
    api->cuDriverGetVersion(version);
    diagnosis_note(diagnosis, "driver", "%s, for CUDA %d.%d", path_of(driver), *version / 1000,
                   *version % 1000 / 10);
    if (*version / 1000 < FIRST_CUDA_MAJOR)
        return FAIL(error, ERROR_PRECONDITION, "Install NVIDIA's driver 525 or later.",
                    "The driver is too old: it supports CUDA %d.%d, and recurd needs %d",
                    *version / 1000, *version % 1000 / 10, FIRST_CUDA_MAJOR);
    return resolve(driver, path_of(driver), driver_symbols, COUNT_OF(driver_symbols), api, error);
}

bool cudnn_supports_gpu(const struct nvidia *api, int capability, struct error *error)
{
    size_t version = api->cudnnGetVersion();
    bool old_gpu_dropped = version >= 91100 || api->cudnnGetCudartVersion() >= 13000;
    const char *remedy = NULL;
    if (capability < OLDEST_CAPABILITY)
        remedy = "No release of cuDNN 9 supports it. Use a newer card, or --device cpu.";
    else if (capability < 75 && old_gpu_dropped)
        remedy = "Run \"pip install 'nvidia-cudnn-cu12<9.11'\": later releases dropped this card.";
    else if (capability >= 100 && version < 90700)
        remedy = "Run \"pip install -U nvidia-cudnn-cu12\": this card needs 9.7 or later.";
    return !remedy || FAIL(error, ERROR_PRECONDITION, remedy,
                           "cuDNN %zu.%zu for CUDA %zu does not support compute capability %d.%d",
                           version / 10000, version % 10000 / 100,
                           api->cudnnGetCudartVersion() / 1000, capability / 10, capability % 10);
}

/* NVIDIA's libraries ask for their parts by name alone, and would take another release's from
 * LD_LIBRARY_PATH unless their own were loaded already. `names` is a pattern. */
static void load_beside(const char *library, const char *names)
{
    const char *slash = strrchr(library, '/');
    if (!slash)
        return;
    char pattern[2 * PATH_MAX] = "";
    for (const char *at = library; at < slash; at++)
        text_append(pattern, sizeof pattern, "%s%c", strchr("\\*?[{", *at) ? "\\" : "", *at);
    glob_t found;
    if (!text_append(pattern, sizeof pattern, "/%s", names) ||
        glob(pattern, GLOB_BRACE, NULL, &found) != 0)
        return;
    for (size_t i = 0; i < found.gl_pathc; i++)
        dlopen(found.gl_pathv[i], RTLD_NOW);
    globfree(&found);
}

/* A bare name that the loader cannot find leaves the error as it is. */
static void *open_library(const char *path, char found[PATH_MAX], struct error *error)
{
    void *library = dlopen(path, RTLD_NOW);
    if (library)
        text_copy(found, PATH_MAX, path_of(library));
    else if (strchr(path, '/'))
        error_set(error, ERROR_PRECONDITION, CUDA_INSTALL_HINT, "Cannot load %s", dlerror());
    return library;
}

struct loading {
    struct nvidia *api;
    struct library_paths *found;
    struct error *error;
};

static int cuda_major(const struct nvidia *api)
{
    return (int)(api->cudnnGetCudartVersion() / 1000);
}

/* libcudnn itself is a shim, which gets its versions from libcudnn_graph. */
static bool load_cudnn(struct loading loading, const char *wanted, struct cuda_platform platform)
{
    const char *path = loading.found->cudnn;
    struct error *error = loading.error;
    void *library = open_library(wanted, loading.found->cudnn, error);
    if (!library ||
        !resolve(library, path, cudnn_symbols, COUNT_OF(cudnn_symbols), loading.api, error))
        return false;
    load_beside(path, "libcudnn_graph.so.9");
    int needed = cuda_major(loading.api), newest = platform.driver_version / 1000;
    if (needed < FIRST_CUDA_MAJOR || needed > newest)
        return FAIL(
            error, ERROR_PRECONDITION, CUDA_INSTALL_HINT,
            "%s is built for CUDA %d, but with this driver recurd needs one for CUDA %d to %d",
            path, needed, FIRST_CUDA_MAJOR, newest);
    if (cudnn_supports_gpu(loading.api, platform.capability, error))
        return true;
    error_prefix(error, "%s", path);
    return false;
}

static bool has_cuda_12(const struct nvidia *api)
{
    return cuda_major(api) == 12;
}

static const char *cublas_lt_file(const struct nvidia *api)
{
    return has_cuda_12(api) ? "libcublasLt.so.12" : "libcublasLt.so.13";
}

static bool load_cublas(void *context, const char *wanted)
{
    const struct loading *loading = context;
    load_beside(wanted, cublas_lt_file(loading->api));
    void *library = open_library(wanted, loading->found->cublas, loading->error);
    return library && resolve(library, loading->found->cublas, cublas_symbols,
                              COUNT_OF(cublas_symbols), loading->api, loading->error);
}

/* The shim misses these only at their first use. */
static bool load_cudnn_parts(struct loading loading)
{
    load_beside(loading.found->cudnn, "libcudnn_{ops,adv,cnn,engines_*,heuristic}.so.9");
    cudnnRNNDescriptor_t descriptor;
    cudnnStatus_t status = loading.api->cudnnCreateRNNDescriptor(&descriptor);
    if (status == CUDNN_STATUS_SUCCESS)
        loading.api->cudnnDestroyRNNDescriptor(descriptor);
    return status == CUDNN_STATUS_SUCCESS ||
           FAIL(loading.error, ERROR_PRECONDITION,
                "Reinstall cuDNN whole: libcudnn_adv, _ops and _graph must lie beside it.",
                "%s cannot load its sub-libraries (%s)", loading.found->cudnn,
                loading.api->cudnnGetErrorString(status));
}

static bool accept_any(void *found, const char *path)
{
    struct error ignored;
    return open_library(path, found, &ignored) != NULL;
}

bool explain_other_release(const char *other_file, const char *needed, struct error *error)
{
    char path[PATH_MAX];
    struct error ignored;
    if (error->code == ERROR_NOT_FOUND &&
        search_library((struct library_search){other_file, accept_any, path}, &ignored))
        error_set(error, ERROR_PRECONDITION, CUDA_INSTALL_HINT, "Only %s was found, but %s", path,
                  needed);
    error->code = ERROR_PRECONDITION;
    return false;
}

bool try_libraries(const char *cudnn, struct cuda_platform platform, struct library_paths *paths,
                   struct error *error)
{
    struct nvidia api;
    struct loading loading = {&api, paths, error};
    error->code = ERROR_NOT_FOUND;
    if (!load_cudnn(loading, cudnn, platform))
        return false;
    bool for_12 = has_cuda_12(&api);
    struct library_search cublas = {for_12 ? "libcublas.so.12" : "libcublas.so.13", load_cublas,
                                    &loading};
    if (!search_library(cublas, error))
        return explain_other_release(for_12 ? "libcublas.so.13" : "libcublas.so.12",
                                     for_12
                                         ? "cuDNN is built for CUDA 12, and needs the same cuBLAS"
                                         : "cuDNN is built for CUDA 13, and needs the same cuBLAS",
                                     error);
    return load_cudnn_parts(loading);
}

struct version_text {
    char text[40];
};

static struct version_text version_from(__typeof__(cublasGetProperty) *get_property)
{
    int major = 0, minor = 0, patch = 0;
    get_property(MAJOR_VERSION, &major);
    get_property(MINOR_VERSION, &minor);
    get_property(PATCH_LEVEL, &patch);
    struct version_text version = {""};
    text_append(version.text, sizeof version.text, "%d.%d.%d", major, minor, patch);
    return version;
}

/* With another release's cuBLASLt, cuBLAS starts and then fails on some shapes of product. */
static bool check_cublas(struct loading loading, struct diagnosis *diagnosis)
{
    struct version_text version = version_from(loading.api->cublasGetProperty);
    diagnosis_note(diagnosis, "cublas", "%s, version %s", loading.found->cublas, version.text);
    void *lt = dlopen(cublas_lt_file(loading.api), RTLD_NOW | RTLD_NOLOAD);
    __typeof__(cublasGetProperty) *get_property =
        lt ? (__typeof__(get_property))dlsym(lt, "cublasLtGetProperty") : NULL;
    if (!get_property)
        return true;
    struct version_text lt_version = version_from(get_property);
    if (strcmp(version.text, lt_version.text) != 0)
        return FAIL(loading.error, ERROR_PRECONDITION,
                    "Reinstall cuBLAS whole, so that its own cuBLASLt lies beside it, and take any "
                    "other out of LD_PRELOAD.",
                    "cuBLAS %s is bound to cuBLASLt %s, from %s", version.text, lt_version.text,
                    path_of(lt));
    diagnosis_note(diagnosis, "cublas", "%s, version %s", path_of(lt), lt_version.text);
    return true;
}

bool load_libraries(struct nvidia *api, const struct library_paths *paths,
                    struct cuda_platform platform, struct diagnosis *diagnosis, struct error *error)
{
    struct library_paths found;
    struct loading loading = {api, &found, error};
    if (!load_cudnn(loading, paths->cudnn, platform))
        return false;
    size_t version = api->cudnnGetVersion();
    diagnosis_note(diagnosis, "cudnn", "%s, version %zu.%zu.%zu for CUDA %d", found.cudnn,
                   version / 10000, version % 10000 / 100, version % 100, cuda_major(api));
    return load_cublas(&loading, paths->cublas) && check_cublas(loading, diagnosis) &&
           load_cudnn_parts(loading);
}
