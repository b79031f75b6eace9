#include "engine/backend/cuda/search/library_search.h"

#include "base/text.h"
#include "base/util.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A directory of libraries, or a site-packages that holds NVIDIA's wheels. */
static bool try_directory(struct library_search search, const char *directory)
{
    static const char *const below[] = {"", "nvidia/cudnn/lib/", "nvidia/cublas/lib/",
                                        "nvidia/cu13/lib/"};
    for (size_t i = 0; i < COUNT_OF(below); i++) {
        char path[PATH_MAX] = "";
        if (text_append(path, sizeof path, "%s/%s%s", directory, below[i], search.file) &&
            access(path, F_OK) == 0 && search.accept(search.context, path))
            return true;
    }
    return false;
}

/* The environment whose programs are in `bin`: a conda prefix, a virtual environment, ~/.local. */
static bool try_environment(struct library_search search, const char *bin)
{
    char pattern[PATH_MAX] = "";
    glob_t found;
    if (!text_append(pattern, sizeof pattern, "%s/../lib{/python3*/{site,dist}-packages,}", bin) ||
        glob(pattern, GLOB_BRACE, NULL, &found) != 0)
        return false;
    bool accepted = false;
    for (size_t i = 0; i < found.gl_pathc && !accepted; i++)
        accepted = try_directory(search, found.gl_pathv[i]);
    globfree(&found);
    return accepted;
}

static bool try_each(struct library_search search, const char *list,
                     bool (*try_one)(struct library_search search, const char *entry))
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

bool search_library(struct library_search search, struct error *error)
{
    const char *configured = getenv("RECURD_CUDA_PATH"), *home = getenv("HOME");
    /* A colon at the end stands for the usual places. */
    bool is_configured = configured && *configured && configured[strlen(configured) - 1] != ':';
    error_set(error, ERROR_NOT_FOUND, CUDA_INSTALL_HINT, "%s was not found %s", search.file,
              is_configured ? "in RECURD_CUDA_PATH"
                            : "on the system, or in a Python or conda environment on PATH");
    if (is_configured)
        return try_each(search, configured, try_directory);
    char user_bin[PATH_MAX] = "";
    if (home)
        text_append(user_bin, sizeof user_bin, "%s/.local/bin", home);
    return try_each(search, configured, try_directory) ||
           try_each(search, getenv("LD_LIBRARY_PATH"), try_directory) ||
           search.accept(search.context, search.file) ||
           try_directory(search, "/usr/local/cuda/lib64") ||
           try_each(search, getenv("PATH"), try_environment) ||
           try_each(search, user_bin, try_environment);
}

/* WSL2's directory is not always known to the loader. Tests name one of their own. */
void *open_driver_library(const char *file)
{
    const char *wsl = getenv("RECURD_WSL_LIBRARIES");
    char path[PATH_MAX] = "";
    text_append(path, sizeof path, "%s/%s", wsl ? wsl : "/usr/lib/wsl/lib", file);
    void *library = dlopen(file, RTLD_NOW | RTLD_NODELETE);
    return library ? library : dlopen(path, RTLD_NOW | RTLD_NODELETE);
}
