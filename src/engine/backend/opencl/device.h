/* The state of an open OpenCL back end. */
#ifndef RECURD_ENGINE_BACKEND_OPENCL_DEVICE_H
#define RECURD_ENGINE_BACKEND_OPENCL_DEVICE_H

#include "engine/backend/gpu/gpu.h"
#include "engine/backend/gpu/queue.h"
#include "engine/backend/opencl/library.h"
#include "engine/backend/opencl/product_abi.h"

/* The program's kernels are the shared ones, and then these. */
enum product_kernel {
    BEFORE_PRODUCT_KERNELS = LAST_SHARED_KERNEL,
    PRODUCT_KERNEL_LIST(KERNEL_ENUMERATOR) OPENCL_KERNEL_COUNT
};

/* A driver keeps each queued command in host memory, and sets no limit. At most two such runs of
 * them are unfinished at a time. */
#define COMMANDS_IN_A_RUN 512

/* For the sums of a product's slices. */
#define SLICE_SUMS_BYTES (2 * MIB)

#define OPENCL_FULL_HINT                                                                           \
    "Wait for the other programs on the device or end them, or use a smaller batch."

/* What a driver says of a device. */
struct opencl_device {
    cl_platform_id platform;
    cl_device_id id;
    char name[80], platform_name[48], driver_version[48];
    bool is_gpu, shares_host_memory, divides_exactly;
    uint64_t bytes, max_buffer_bytes;
    const char *defect; /* "has no compiler"; NULL if recurd can use it */
};

struct opencl_stream {
    cl_command_queue queue;
    cl_mem slice_sums;
    cl_event end_of_last_run;
    uint64_t commands;
};

struct opencl {
    struct backend backend;
    struct pending_updates updates;
    struct opencl_api api;
    struct opencl_device device;
    cl_context context;
    /* While one is selected, its state is in the members of the same names below. */
    struct opencl_stream shared, spare, *selected;
    cl_event shared_mark; /* the shared queue's last marker */
    uint64_t commands_before_mark;
    /* One for all of a workspace's work: two queues may not write to one buffer at once, even to
     * separate parts. */
    cl_command_queue queue;
    cl_program program;
    cl_kernel kernels[OPENCL_KERNEL_COUNT];
    cl_mem slice_sums;
    cl_event end_of_last_run;
    uint64_t commands, launches[OPENCL_KERNEL_COUNT];
    /* OpenCL need not repeat an error, but nothing is known of a queue after one. */
    struct error fault;
};

#endif
