/* A layer for OpenCL's loader that makes PoCL pass for other devices, working or not. It is named
 * in OPENCL_LAYERS, and reads these variables, each after RECURD_FAKE_OPENCL_:
 *
 *   DEVICES     a letter for each device: c a GPU, b a built-in GPU, o a GPU with OpenCL 1.1,
 *               and anything else PoCL as it is
 *   PLATFORM    the driver's name
 *   MAX_BUFFER  the largest buffer, in bytes
 *   FREE        a file with the bytes that are free on a GPU, which is then asked as AMD's is
 *   FAULT       a file; when it exists, it is removed and one wait reports a failed command
 *   FLUSHES     a file that gets a byte for each clFlush
 *   IDLE        a kernel whose launches do nothing
 *   OPTIONS     the compiler's options, in place of the given ones */
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_layer.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SETTING(name) getenv("RECURD_FAKE_OPENCL_" name)
#define GPU_BYTES (4ull << 30)

static const cl_icd_dispatch *real;
static cl_device_id real_device;
/* A device's id is the address of its letter. */
static char letters[32];

static cl_int answer(const void *value, size_t bytes, size_t capacity, void *to, size_t *length)
{
    if (length)
        *length = bytes;
    if (to && capacity < bytes)
        return CL_INVALID_VALUE;
    if (to)
        memcpy(to, value, bytes);
    return CL_SUCCESS;
}

static cl_int platform_info(cl_platform_id platform, cl_platform_info what, size_t capacity,
                            void *to, size_t *length)
{
    const char *name = SETTING("PLATFORM");
    if (name && what == CL_PLATFORM_NAME)
        return answer(name, strlen(name) + 1, capacity, to, length);
    return real->clGetPlatformInfo(platform, what, capacity, to, length);
}

static cl_int device_ids(cl_platform_id platform, cl_device_type type, cl_uint capacity,
                         cl_device_id *ids, cl_uint *count)
{
    const char *devices = SETTING("DEVICES");
    snprintf(letters, sizeof letters, "%s", devices ? devices : "c");
    *count = (cl_uint)strlen(letters);
    for (cl_uint i = 0; i < *count && i < capacity; i++)
        ids[i] = (cl_device_id)&letters[i];
    return *count ? real->clGetDeviceIDs(platform, type, 1, &real_device, NULL)
                  : CL_DEVICE_NOT_FOUND;
}

static size_t number_in_file(const char *path)
{
    char text[32] = "";
    FILE *file = fopen(path, "re");
    bool read = file && fgets(text, sizeof text, file);
    if (file)
        fclose(file);
    return read ? strtoull(text, NULL, 10) : 0;
}

static cl_ulong max_buffer_bytes(void)
{
    const char *bytes = SETTING("MAX_BUFFER");
    return bytes ? strtoull(bytes, NULL, 10) : GPU_BYTES / 4;
}

static cl_int device_info(cl_device_id id, cl_device_info what, size_t capacity, void *to,
                          size_t *length)
{
#define ANSWER(type, ...) answer(&(type){__VA_ARGS__}, sizeof(type), capacity, to, length)
    char letter = *(const char *)id;
    const char *free_file = SETTING("FREE");
    if (!strchr("cbo", letter))
        return real->clGetDeviceInfo(real_device, what, capacity, to, length);
    if (what == CL_DEVICE_TYPE)
        return ANSWER(cl_device_type, CL_DEVICE_TYPE_GPU);
    if (what == CL_DEVICE_HOST_UNIFIED_MEMORY)
        return ANSWER(cl_bool, letter == 'b');
    if (what == CL_DEVICE_GLOBAL_MEM_SIZE)
        return ANSWER(cl_ulong, GPU_BYTES);
    if (what == CL_DEVICE_MAX_MEM_ALLOC_SIZE)
        return ANSWER(cl_ulong, max_buffer_bytes());
    if (what == CL_DEVICE_OPENCL_C_VERSION && letter == 'o')
        return answer("OpenCL C 1.1", sizeof "OpenCL C 1.1", capacity, to, length);
    if (what == CL_DEVICE_GLOBAL_FREE_MEMORY_AMD && free_file) {
        size_t kibibytes[2] = {number_in_file(free_file) / 1024, 0};
        return answer(kibibytes, sizeof kibibytes, capacity, to, length);
    }
    return real->clGetDeviceInfo(real_device, what, capacity, to, length);
}

static cl_context create_context(const cl_context_properties *properties, cl_uint count,
                                 const cl_device_id *ids,
                                 void (*notify)(const char *, const void *, size_t, void *),
                                 void *data, cl_int *status)
{
    (void)ids;
    return real->clCreateContext(properties, count, &real_device, notify, data, status);
}

static cl_command_queue create_queue(cl_context context, cl_device_id id,
                                     cl_command_queue_properties properties, cl_int *status)
{
    (void)id;
    return real->clCreateCommandQueue(context, real_device, properties, status);
}

static cl_program load_program(cl_context context, cl_uint count, const cl_device_id *ids,
                               const size_t *lengths, const unsigned char **binaries,
                               cl_int *statuses, cl_int *status)
{
    (void)ids;
    return real->clCreateProgramWithBinary(context, count, &real_device, lengths, binaries,
                                           statuses, status);
}

static cl_int build(cl_program program, cl_uint count, const cl_device_id *ids, const char *options,
                    void (*notify)(cl_program, void *), void *data)
{
    (void)ids;
    const char *other = SETTING("OPTIONS");
    return real->clBuildProgram(program, count, &real_device, other ? other : options, notify,
                                data);
}

static cl_int build_info(cl_program program, cl_device_id id, cl_program_build_info what,
                         size_t capacity, void *to, size_t *length)
{
    (void)id;
    return real->clGetProgramBuildInfo(program, real_device, what, capacity, to, length);
}

static cl_mem create_buffer(cl_context context, cl_mem_flags flags, size_t bytes, void *host,
                            cl_int *status)
{
    *status = CL_INVALID_BUFFER_SIZE;
    return bytes > max_buffer_bytes() ? NULL
                                      : real->clCreateBuffer(context, flags, bytes, host, status);
}

static cl_int launch(cl_command_queue queue, cl_kernel kernel, cl_uint rank, const size_t *offset,
                     const size_t *all, const size_t *threads, cl_uint count, const cl_event *list,
                     cl_event *event)
{
    char name[64] = "";
    const char *idle = SETTING("IDLE");
    real->clGetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME, sizeof name, name, NULL);
    if (idle && strcmp(name, idle) == 0)
        return CL_SUCCESS;
    return real->clEnqueueNDRangeKernel(queue, kernel, rank, offset, all, threads, count, list,
                                        event);
}

static cl_int wait_for_events(cl_uint count, const cl_event *events)
{
    const char *fault = SETTING("FAULT");
    if (fault && unlink(fault) == 0)
        return CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST;
    return real->clWaitForEvents(count, events);
}

static cl_int flush(cl_command_queue queue)
{
    const char *path = SETTING("FLUSHES");
    FILE *file = path ? fopen(path, "ae") : NULL;
    if (file) {
        fputc('.', file);
        fclose(file);
    }
    return real->clFlush(queue);
}

cl_int clGetLayerInfo(cl_layer_info what, size_t capacity, void *to, size_t *length)
{
    return what == CL_LAYER_API_VERSION ? ANSWER(cl_layer_api_version, CL_LAYER_API_VERSION_100)
                                        : CL_INVALID_VALUE;
}

/* The loader fills in the entries that are left empty. */
cl_int clInitLayer(cl_uint count, const cl_icd_dispatch *target, cl_uint *own_count,
                   const cl_icd_dispatch **own)
{
    static const cl_icd_dispatch table = {
        .clGetPlatformInfo = platform_info,
        .clGetDeviceIDs = device_ids,
        .clGetDeviceInfo = device_info,
        .clCreateContext = create_context,
        .clCreateCommandQueue = create_queue,
        .clCreateProgramWithBinary = load_program,
        .clBuildProgram = build,
        .clGetProgramBuildInfo = build_info,
        .clCreateBuffer = create_buffer,
        .clEnqueueNDRangeKernel = launch,
        .clFlush = flush,
        .clWaitForEvents = wait_for_events,
    };
    cl_uint known = sizeof table / sizeof(void *);
    real = target;
    *own = &table;
    *own_count = count < known ? count : known;
    return CL_SUCCESS;
}
