#include "engine/backend/opencl/enumeration.h"

#include <string.h>

#define MAX_PLATFORMS 16
/* The drivers load when they are asked for their devices, and most bring a copy of LLVM. */
#define DRIVERS_ALLOWANCE_BYTES (192 * MIB)
/* What product_tiled declares, rounded up. OpenCL promises twice as much. */
#define LOCAL_BYTES_NEEDED (16 * KIB)

struct device_list {
    const struct opencl_api *api;
    int count;
    struct opencl_device devices[MAX_GPUS];
    bool has_idle_rusticl;
};

/* Each gives nothing, or 0, if the driver does not answer. */
static void device_text(const struct opencl_api *api, cl_device_id id, cl_device_info what,
                        char *text, size_t capacity)
{
    char whole[1024] = "";
    api->clGetDeviceInfo(id, what, sizeof whole - 1, whole, NULL);
    text_copy(text, capacity, whole);
    text_make_printable(text);
}

/* Numbers have 4 or 8 bytes, and we run only on little-endian hosts. */
static uint64_t device_number(const struct opencl_api *api, cl_device_id id, cl_device_info what)
{
    uint64_t number = 0;
    api->clGetDeviceInfo(id, what, sizeof number, &number, NULL);
    return number;
}

static const char *find_defect(const struct opencl_api *api, cl_device_id id)
{
    char version[64];
    device_text(api, id, CL_DEVICE_OPENCL_C_VERSION, version, sizeof version);
    if (strcmp(version, "OpenCL C 1.2") < 0)
        return "has an OpenCL older than 1.2";
    if (!device_number(api, id, CL_DEVICE_AVAILABLE))
        return "is not available";
    if (!device_number(api, id, CL_DEVICE_COMPILER_AVAILABLE))
        return "has no compiler";
    if (!device_number(api, id, CL_DEVICE_ENDIAN_LITTLE))
        return "is big-endian";
    if (device_number(api, id, CL_DEVICE_MAX_WORK_GROUP_SIZE) < GROUP_THREADS)
        return "has work groups of fewer than 256 work items";
    if (device_number(api, id, CL_DEVICE_LOCAL_MEM_SIZE) < LOCAL_BYTES_NEEDED)
        return "has less than 16 KiB of local memory";
    if (device_number(api, id, CL_DEVICE_MAX_MEM_ALLOC_SIZE) < SLICE_SUMS_BYTES)
        return "has no buffer of 2 MiB";
    return NULL;
}

static void read_device(const struct opencl_api *api, struct opencl_device *device)
{
    cl_device_id id = device->id;
    uint64_t type = device_number(api, id, CL_DEVICE_TYPE);
    device_text(api, id, CL_DEVICE_NAME, device->name, sizeof device->name);
    device_text(api, id, CL_DRIVER_VERSION, device->driver_version, sizeof device->driver_version);
    /* A simulator claims to be both. */
    device->is_gpu = type & CL_DEVICE_TYPE_GPU && !(type & CL_DEVICE_TYPE_CPU);
    device->shares_host_memory =
        type & CL_DEVICE_TYPE_CPU || device_number(api, id, CL_DEVICE_HOST_UNIFIED_MEMORY);
    device->divides_exactly =
        device_number(api, id, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
    device->bytes = device_number(api, id, CL_DEVICE_GLOBAL_MEM_SIZE);
    device->max_buffer_bytes = device_number(api, id, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
    device->defect = find_defect(api, id);
}

static int rank(const struct opencl_device *device)
{
    if (!device->is_gpu)
        return device->defect ? 4 : 3;
    return device->defect ? 2 : device->shares_host_memory;
}

/* Keeps the list in order of rank, and drops the last if it is full. */
static void insert(struct device_list *list, const struct opencl_device *device)
{
    int at = list->count;
    for (; at > 0 && rank(&list->devices[at - 1]) > rank(device); at--)
        if (at < MAX_GPUS)
            list->devices[at] = list->devices[at - 1];
    if (at < MAX_GPUS)
        list->devices[at] = *device;
    list->count = LESSER(list->count + 1, MAX_GPUS);
}

/* A driver that fails here has no devices. It must not hide those of another. */
static void add_platform(struct device_list *list, cl_platform_id platform)
{
    const struct opencl_api *api = list->api;
    struct opencl_device device = {.platform = platform};
    char name[256] = "";
    api->clGetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof name - 1, name, NULL);
    text_copy(device.platform_name, sizeof device.platform_name, name);
    text_make_printable(device.platform_name);
    cl_device_id ids[MAX_GPUS];
    cl_uint count = 0;
    if (api->clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, MAX_GPUS, ids, &count) != CL_SUCCESS)
        count = 0;
    bool has_gpu = false;
    for (cl_uint i = 0; i < LESSER(count, MAX_GPUS); i++) {
        device.id = ids[i];
        read_device(api, &device);
        insert(list, &device);
        has_gpu |= device.is_gpu;
    }
    list->has_idle_rusticl |= !has_gpu && strcmp(name, "rusticl") == 0;
}

static void note_device(struct diagnosis *diagnosis, int ordinal,
                        const struct opencl_device *device)
{
    const char *kind = device->shares_host_memory ? "a GPU that uses host memory" : "a GPU";
    diagnosis_note(diagnosis, "card", "opencl:%d is %s, %s, with %s, through %s %s%s%s", ordinal,
                   device->name, device->is_gpu ? kind : "not a GPU",
                   text_bytes(device->bytes).text, device->platform_name, device->driver_version,
                   device->defect ? "; it " : "", device->defect ? device->defect : "");
}

/* Two drivers may show the same GPU, and a built-in GPU would only hold up its share of the work.
 * So the other GPUs are those of the same driver and kind. */
static void list_other_gpus(const struct device_list *list, int first, struct other_gpus *later)
{
    const struct opencl_device *chosen = &list->devices[first];
    later->count = 0;
    for (int ordinal = first + 1; chosen->is_gpu && ordinal < list->count; ordinal++) {
        const struct opencl_device *device = &list->devices[ordinal];
        if (device->platform != chosen->platform || rank(device) != rank(chosen))
            continue;
        later->gpus[later->count].ordinal = ordinal;
        later->gpus[later->count++].bytes = device->bytes;
    }
}

static bool explain_absence(const struct device_list *list, struct gpu_options options,
                            struct error *error)
{
    if (options.ordinal > 0)
        return FAIL(error, ERROR_NOT_FOUND, "\"recurd doctor --device opencl\" lists them.",
                    "There is no opencl:%d: the drivers show %d devices", options.ordinal,
                    list->count);
    if (list->has_idle_rusticl)
        return FAIL(error, ERROR_NOT_FOUND,
                    "Start recurd with RUSTICL_ENABLE=radeonsi for an AMD card, which needs Mesa "
                    "23.1 or later, or with RUSTICL_ENABLE=iris for Intel's.",
                    "Mesa's OpenCL driver, Rusticl, is installed but shows no GPU");
    return FAIL(error, ERROR_NOT_FOUND, NULL, "No OpenCL driver shows a %s",
                options.only_gpus ? "GPU" : "device");
}

bool opencl_enumerate(struct opencl *cl, struct gpu_options options, struct error *error)
{
    if (!gpu_set_allowance(&cl->backend, DRIVERS_ALLOWANCE_BYTES, error)) {
        error_prefix(error, "OpenCL's drivers cannot be loaded");
        error->code = options.only_gpus ? ERROR_NOT_FOUND : error->code;
        return false;
    }
    struct device_list list = {.api = &cl->api};
    cl_platform_id platforms[MAX_PLATFORMS];
    cl_uint count = 0;
    if (cl->api.clGetPlatformIDs(MAX_PLATFORMS, platforms, &count) != CL_SUCCESS)
        count = 0;
    for (cl_uint i = 0; i < LESSER(count, MAX_PLATFORMS); i++)
        add_platform(&list, platforms[i]);
    for (int ordinal = 0; ordinal < list.count; ordinal++)
        note_device(options.diagnosis, ordinal, &list.devices[ordinal]);
    if (options.ordinal < 0 || options.ordinal >= list.count ||
        (options.only_gpus && !list.devices[options.ordinal].is_gpu))
        return explain_absence(&list, options, error);
    cl->device = list.devices[options.ordinal];
    if (cl->device.defect)
        return FAIL(error, ERROR_PRECONDITION,
                    "Use another driver for it. With Mesa that is Rusticl, not Clover: set "
                    "RUSTICL_ENABLE to radeonsi for AMD, or to iris for Intel.",
                    "%s, through %s, %s", cl->device.name, cl->device.platform_name,
                    cl->device.defect);
    if (options.later)
        list_other_gpus(&list, options.ordinal, options.later);
    return true;
}
