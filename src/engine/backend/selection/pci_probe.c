#include "engine/backend/selection/pci_probe.h"

#include "base/text.h"
#include "engine/backend/opencl/environment.h"

#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define VENDOR_NVIDIA "0x10de"
#define VENDOR_AMD "0x1002"
#define VENDOR_INTEL "0x8086"
#define CLASS_DISPLAY "0x03"
/* Where the graphics of Intel's processors always sit. */
#define BUILT_IN_ADDRESS "0000:00:02.0"

static bool file_starts_with(const char *directory, const char *name, const char *expected)
{
    char path[PATH_MAX] = "", text[16] = "";
    text_append(path, sizeof path, "%s/%s", directory, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    bool read = fgets(text, sizeof text, file) != NULL;
    fclose(file);
    return read && strncmp(text, expected, strlen(expected)) == 0;
}

/* Gives the directory of the vendor's last GPU, which is not the built-in one if it has another.
 * Tests name a directory of their own. */
static bool find_gpu(const char *vendor, char gpu[PATH_MAX])
{
    const char *devices = getenv("RECURD_PCI_DEVICES");
    char pattern[PATH_MAX] = "";
    text_append(pattern, sizeof pattern, "%s/*", devices ? devices : "/sys/bus/pci/devices");
    glob_t found;
    gpu[0] = '\0';
    if (glob(pattern, 0, NULL, &found) != 0)
        return false;
    for (size_t i = 0; i < found.gl_pathc; i++)
        if (file_starts_with(found.gl_pathv[i], "vendor", vendor) &&
            file_starts_with(found.gl_pathv[i], "class", CLASS_DISPLAY))
            text_copy(gpu, PATH_MAX, found.gl_pathv[i]);
    globfree(&found);
    return gpu[0];
}

void pci_explain_missing_cuda(struct error *error, bool opencl_is_next)
{
    char gpu[PATH_MAX];
    if (getenv("CUDA_VISIBLE_DEVICES"))
        return;
    if (find_gpu(VENDOR_NVIDIA, gpu)) {
        error_prefix(error, "The machine has an NVIDIA card");
        error->code = ERROR_PRECONDITION;
    } else if (!opencl_is_next && find_gpu(VENDOR_AMD, gpu)) {
        error_set(error, ERROR_PRECONDITION, "Use --device opencl.",
                  "The machine's only GPU is an AMD card, which CUDA and cuDNN cannot drive");
    }
}

/* No driver can show a GPU whose device file is out of reach. */
static void check_device_file(const char *gpu, struct error *error)
{
    char pattern[PATH_MAX + 16] = "", file[64] = "";
    text_append(pattern, sizeof pattern, "%s/drm/renderD*", gpu);
    glob_t found;
    if (glob(pattern, 0, NULL, &found) != 0)
        return;
    text_append(file, sizeof file, "/dev/dri%s", strrchr(found.gl_pathv[0], '/'));
    globfree(&found);
    if (access(file, R_OK | W_OK) != 0)
        error_set(error, error->code,
                  errno == ENOENT ? "In a container or a service's sandbox, pass /dev/dri in."
                                  : "Add the daemon's user to the group render, and log in again.",
                  "%s cannot be opened: %s", file, strerror(errno));
}

static void explain(struct error *error, const char *gpu, const char *hardware, const char *remedy)
{
    if (!error->hint[0])
        text_copy(error->hint, sizeof error->hint, remedy);
    check_device_file(gpu, error);
    error_prefix(error, "The machine has %s", hardware);
}

void pci_explain_missing_opencl(struct error *error)
{
    const char *library = getenv(OPENCL_LIBRARY_VARIABLE);
    char gpu[PATH_MAX];
    if (library && !*library)
        return;
    if (find_gpu(VENDOR_AMD, gpu)) {
        explain(error, gpu, "an AMD card",
                "Install Mesa's OpenCL driver, 23.1 or later (the package mesa-opencl-icd), and "
                "start recurd with RUSTICL_ENABLE=radeonsi. For a card that ROCm supports, its "
                "OpenCL runtime also serves.");
        error->code = ERROR_PRECONDITION;
    } else if (find_gpu(VENDOR_INTEL, gpu)) {
        /* Most of Intel's processors have some, and their owners need not hear of it daily. */
        bool is_built_in = strcmp(strrchr(gpu, '/') + 1, BUILT_IN_ADDRESS) == 0;
        explain(error, gpu, is_built_in ? "Intel's built-in graphics" : "an Intel card",
                "Install Intel's OpenCL driver (the package intel-opencl-icd).");
        error->code = is_built_in ? ERROR_NOT_FOUND : ERROR_PRECONDITION;
    }
}
