#include "engine/cuda/libraries.h"

#include "base/text.h"
#include "base/util.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CUDNN_FILE "libcudnn.so.9"
#define FIRST_CUDA_MAJOR 12

struct symbol {
    const char *name;
    size_t offset;
};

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
    for (size_t i = 0; i < count; i++) {
        void *address = dlsym(library, symbols[i].name);
        if (!address)
            return FAIL(error, ERROR_PRECONDITION, "Install a release for CUDA 12 or later.",
                        "%s has no function %s", path, symbols[i].name);
        memcpy((char *)api + symbols[i].offset, (void *)&address, sizeof address);
    }
    return true;
}

bool load_driver(struct nvidia *api, struct error *error)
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
    return resolve(driver, "NVIDIA's driver", driver_symbols, COUNT_OF(driver_symbols), api, error);
}

struct search {
    struct nvidia *api;
    int driver_version;
    char file[32];
    /* Leaves the reason for turning a library down in `error`. */
    bool (*accept)(struct search *search, void *library, const char *path);
    struct error *error;
};

static bool try_library(struct search *search, const char *path)
{
    void *library = dlopen(path, RTLD_NOW);
    if (library && search->accept(search, library, path))
        return true;
    if (library)
        dlclose(library);
    else if (path[0] == '/')
        error_set(search->error, ERROR_PRECONDITION, install_hint, "Cannot load %s", dlerror());
    return false;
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

static bool find(struct search *search)
{
    error_set(search->error, ERROR_PRECONDITION, install_hint,
              "%s was not found in RECURD_CUDA_PATH, on the system or in a Python environment on "
              "PATH",
              search->file);
    char user_bin[PATH_MAX] = "";
    const char *home = getenv("HOME");
    if (home)
        text_append(user_bin, sizeof user_bin, "%s/.local/bin", home);
    return try_each(search, getenv("RECURD_CUDA_PATH"), try_directory) ||
           try_library(search, search->file) || try_directory(search, "/usr/local/cuda/lib64") ||
           try_each(search, getenv("PATH"), try_environment) ||
           try_each(search, user_bin, try_environment);
}

static bool accept_cudnn(struct search *search, void *library, const char *path)
{
    if (!resolve(library, path, cudnn_symbols, COUNT_OF(cudnn_symbols), search->api, search->error))
        return false;
    int needed = (int)(search->api->cudnnGetCudartVersion() / 1000);
    if (needed < FIRST_CUDA_MAJOR || needed > search->driver_version / 1000)
        return FAIL(
            search->error, ERROR_PRECONDITION, install_hint,
            "%s is built for CUDA %d, but this driver and recurd need one for CUDA %d to %d", path,
            needed, FIRST_CUDA_MAJOR, search->driver_version / 1000);
    return true;
}

static bool accept_cublas(struct search *search, void *library, const char *path)
{
    return resolve(library, path, cublas_symbols, COUNT_OF(cublas_symbols), search->api,
                   search->error);
}

bool load_libraries(struct nvidia *api, int driver_version, struct error *error)
{
    if (driver_version / 1000 < FIRST_CUDA_MAJOR)
        return FAIL(error, ERROR_PRECONDITION, "Install NVIDIA's driver 525 or later.",
                    "The driver supports CUDA %d.%d, and recurd needs %d", driver_version / 1000,
                    driver_version % 1000 / 10, FIRST_CUDA_MAJOR);
    struct search search = {api, driver_version, CUDNN_FILE, accept_cudnn, error};
    if (!find(&search))
        return false;
    snprintf(search.file, sizeof search.file, "libcublas.so.%d",
             (int)(api->cudnnGetCudartVersion() / 1000));
    search.accept = accept_cublas;
    return find(&search);
}
