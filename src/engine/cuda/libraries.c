#include "engine/cuda/libraries.h"

#include "base/text.h"
#include "base/util.h"
#include "engine/cuda/rehearsal.h"
#include "engine/gpu/symbols.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CUDNN_FILE "libcudnn.so.9"
#define FIRST_CUDA_MAJOR 12

#define QUOTE(name) #name
#define SYMBOL(name) {QUOTE(name), offsetof(struct nvidia, name)},
static const struct symbol driver_symbols[] = {DRIVER_FUNCTIONS(SYMBOL)};
static const struct symbol cublas_symbols[] = {CUBLAS_FUNCTIONS(SYMBOL)};
static const struct symbol cudnn_symbols[] = {CUDNN_FUNCTIONS(SYMBOL)};

static const char install_hint[] = "Run \"pip install nvidia-cudnn-cu12\" (for Pascal and Volta "
                                   "cards, \"nvidia-cudnn-cu12<9.11\"), "
                                   "or name the libraries' directory in RECURD_CUDA_PATH.";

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
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (!driver)
        driver = dlopen("/usr/lib/wsl/lib/libcuda.so.1", RTLD_NOW);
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

struct search {
    struct nvidia *api;
    int driver_version, capability;
    char file[32];
    const char *candidate;
    char path[PATH_MAX]; /* of the library that was accepted */
    /* Leaves the reason for turning a library down in `error`. */
    bool (*accept)(struct search *search, void *library, const char *path);
    struct error *error;
};

static bool load_candidate(void *context)
{
    struct search *search = context;
    const char *path = search->candidate;
    void *library = dlopen(path, RTLD_NOW);
    if (library && search->accept(search, library, path_of(library))) {
        text_copy(search->path, sizeof search->path, path_of(library));
        return true;
    }
    if (library)
        dlclose(library);
    else if (path[0] == '/')
        error_set(search->error, ERROR_PRECONDITION, install_hint, "Cannot load %s", dlerror());
    return false;
}

static bool try_library(struct search *search, const char *path)
{
    search->candidate = path;
    bool is_cudnn = strcmp(search->file, CUDNN_FILE) == 0;
    return (!is_cudnn || rehearse(load_candidate, search, path, search->error)) &&
           load_candidate(search);
}

/* A directory of libraries, or a site-packages that holds NVIDIA's wheels. */
static bool try_directory(struct search *search, const char *directory)
{
    static const char *const below[] = {".", "nvidia/cudnn/lib", "nvidia/cublas/lib",
                                        "nvidia/cu13/lib"};
    for (size_t i = 0; i < COUNT_OF(below); i++) {
        char path[PATH_MAX] = "";
        if (text_append(path, sizeof path, "%s/%s/%s", directory, below[i], search->file) &&
            access(path, F_OK) == 0 && try_library(search, path))
            return true;
    }
    return false;
}

/* The environment whose programs are in `bin`: a conda prefix, a virtual environment, ~/.local. */
static bool try_environment(struct search *search, const char *bin)
{
    char pattern[PATH_MAX] = "";
    glob_t found;
    if (!text_append(pattern, sizeof pattern, "%s/../lib{/python3*/{site,dist}-packages,}", bin) ||
        glob(pattern, GLOB_BRACE, NULL, &found) != 0)
        return false;
    bool loaded = false;
    for (size_t i = 0; i < found.gl_pathc && !loaded; i++)
        loaded = try_directory(search, found.gl_pathv[i]);
    globfree(&found);
    return loaded;
}

static bool try_each(struct search *search, const char *list,
                     bool (*try_one)(struct search *search, const char *entry))
{
    for (const char *end; list && *list; list = end + (*end == ':')) {
        char entry[PATH_MAX] = "";
        end = strchrnul(list, ':');
        if (end > list && text_append(entry, sizeof entry, "%.*s", (int)(end - list), list) &&
            try_one(search, entry))
            return true;
    }
    return false;
}

static bool find(struct search *search, const char *file,
                 bool (*accept)(struct search *search, void *library, const char *path))
{
    const char *configured = getenv("RECURD_CUDA_PATH"), *home = getenv("HOME");
    /* A colon at the end stands for the usual places. */
    bool is_configured = configured && *configured && configured[strlen(configured) - 1] != ':';
    text_copy(search->file, sizeof search->file, file);
    search->accept = accept;
    error_set(search->error, ERROR_NOT_FOUND, install_hint, "%s was not found %s", file,
              is_configured ? "in RECURD_CUDA_PATH"
                            : "on the system, or in a Python or conda environment on PATH");
    if (is_configured)
        return try_each(search, configured, try_directory);
    char user_bin[PATH_MAX] = "";
    if (home)
        text_append(user_bin, sizeof user_bin, "%s/.local/bin", home);
    return try_each(search, configured, try_directory) || try_library(search, file) ||
           try_directory(search, "/usr/local/cuda/lib64") ||
           try_each(search, getenv("PATH"), try_environment) ||
           try_each(search, user_bin, try_environment);
}

bool cudnn_suits_card(const struct nvidia *api, int capability, struct error *error)
{
    size_t version = api->cudnnGetVersion();
    bool old_card_dropped = version >= 91100 || api->cudnnGetCudartVersion() >= 13000;
    const char *remedy = NULL;
    if (capability < OLDEST_CAPABILITY)
        remedy = "No release of cuDNN 9 supports it. Use a newer card, or --device cpu.";
    else if (capability < 75 && old_card_dropped)
        remedy = "Run \"pip install 'nvidia-cudnn-cu12<9.11'\": later releases dropped this card.";
    else if (capability >= 100 && version < 90700)
        remedy = "Run \"pip install -U nvidia-cudnn-cu12\": this card needs 9.7 or later.";
    return !remedy || FAIL(error, ERROR_PRECONDITION, remedy,
                           "cuDNN %zu.%zu for CUDA %zu does not support compute capability %d.%d",
                           version / 10000, version % 10000 / 100,
                           api->cudnnGetCudartVersion() / 1000, capability / 10, capability % 10);
}

/* libcudnn itself is a shim. It asks for the libraries that do the work by name alone, and would
 * take another release's from LD_LIBRARY_PATH unless its own were loaded already. */
static void load_beside(const char *shim, const char *part)
{
    char path[PATH_MAX] = "";
    const char *slash = strrchr(shim, '/');
    if (slash &&
        text_append(path, sizeof path, "%.*s/libcudnn_%s.so.9", (int)(slash - shim), shim, part))
        dlopen(path, RTLD_NOW);
}

/* The shim misses these only at their first use. */
static bool has_recurrent_library(void *context)
{
    struct search *search = context;
    const char *path = search->path;
    load_beside(path, "ops");
    load_beside(path, "adv");
    cudnnRNNDescriptor_t descriptor;
    cudnnStatus_t status = search->api->cudnnCreateRNNDescriptor(&descriptor);
    if (status == CUDNN_STATUS_SUCCESS)
        search->api->cudnnDestroyRNNDescriptor(descriptor);
    return status == CUDNN_STATUS_SUCCESS ||
           FAIL(search->error, ERROR_PRECONDITION,
                "Reinstall cuDNN whole: libcudnn_adv, _ops and _graph must lie beside it.",
                "%s cannot load its sub-libraries (%s)", path,
                search->api->cudnnGetErrorString(status));
}

static bool accept_cudnn(struct search *search, void *library, const char *path)
{
    if (!resolve(library, path, cudnn_symbols, COUNT_OF(cudnn_symbols), search->api, search->error))
        return false;
    load_beside(path, "graph");
    int needed = (int)(search->api->cudnnGetCudartVersion() / 1000);
    if (needed < FIRST_CUDA_MAJOR || needed > search->driver_version / 1000)
        return FAIL(
            search->error, ERROR_PRECONDITION, install_hint,
            "%s is built for CUDA %d, but with this driver recurd needs one for CUDA %d to %d",
            path, needed, FIRST_CUDA_MAJOR, search->driver_version / 1000);
    if (cudnn_suits_card(search->api, search->capability, search->error))
        return true;
    error_prefix(search->error, "%s", path);
    return false;
}

static bool accept_cublas(struct search *search, void *library, const char *path)
{
    return resolve(library, path, cublas_symbols, COUNT_OF(cublas_symbols), search->api,
                   search->error);
}

static bool accept_any(struct search *search, void *library, const char *path)
{
    (void)search, (void)library, (void)path;
    return true;
}

/* After a search has failed: names a release that is there instead of the one that is needed. */
static bool explain_failure(struct search search, const char *other_release, const char *needed)
{
    struct error *error = search.error, ignored;
    search.error = &ignored;
    if (error->code == ERROR_NOT_FOUND && find(&search, other_release, accept_any))
        error_set(error, ERROR_PRECONDITION, install_hint, "Only %s was found, but %s", search.path,
                  needed);
    error->code = ERROR_PRECONDITION;
    return false;
}

bool load_libraries(struct nvidia *api, int driver_version, int capability,
                    struct diagnosis *diagnosis, struct error *error)
{
    struct search search = {api, driver_version, capability, .error = error};
    if (!find(&search, CUDNN_FILE, accept_cudnn))
        return explain_failure(search, "libcudnn.so.8", "recurd needs cuDNN 9");
    size_t version = api->cudnnGetVersion();
    bool for_12 = api->cudnnGetCudartVersion() / 1000 == 12;
    diagnosis_note(diagnosis, "cudnn", "%s, version %zu.%zu.%zu for CUDA %d", search.path,
                   version / 10000, version % 10000 / 100, version % 100, for_12 ? 12 : 13);
    struct search cublas = search;
    if (!find(&cublas, for_12 ? "libcublas.so.12" : "libcublas.so.13", accept_cublas))
        return explain_failure(cublas, for_12 ? "libcublas.so.13" : "libcublas.so.12",
                               for_12 ? "cuDNN is built for CUDA 12, and needs the same cuBLAS"
                                      : "cuDNN is built for CUDA 13, and needs the same cuBLAS");
    int major = 0, minor = 0;
    api->cublasGetProperty(MAJOR_VERSION, &major);
    api->cublasGetProperty(MINOR_VERSION, &minor);
    diagnosis_note(diagnosis, "cublas", "%s, version %d.%d", cublas.path, major, minor);
    return rehearse(has_recurrent_library, &search, search.path, error) &&
           has_recurrent_library(&search);
}
