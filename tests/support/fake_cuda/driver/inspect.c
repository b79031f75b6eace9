/* The calls of fake_cuda.h, which no real driver has. */
#include <string.h>

#include "core/sim.h"
#include "driver/host_kernels.h"
#include "fake_cuda.h"

int fake_cuda_violations(void)
{
    SIM_LOCK();
    return sim.violations;
}

const char *fake_cuda_last_violation(void)
{
    return sim.last_violation;
}

int fake_cuda_live_objects(void)
{
    SIM_LOCK();
    return sim_count_objects() + sim.nvml_starts;
}

int fake_cuda_overlapped_copies(void)
{
    SIM_LOCK();
    return sim.overlapped_copies;
}

int fake_cuda_injected_faults(void)
{
    SIM_LOCK();
    return sim.injected_faults;
}

int fake_cuda_kernel_launches(void)
{
    SIM_LOCK();
    return sim.kernel_launches;
}

const char *fake_cuda_unused_kernel(void)
{
    SIM_LOCK();
    for (int kernel = 0; kernel < host_kernel_count(); kernel++)
        if (!sim.kernels_used[kernel])
            return host_kernel_name(kernel);
    return "";
}

int fake_cuda_graph_launches(void)
{
    SIM_LOCK();
    return sim.graph_launches;
}

int fake_cuda_spinning_waits(void)
{
    SIM_LOCK();
    return sim.spinning_waits;
}

void fake_cuda_reset(void)
{
    SIM_LOCK();
    sim.call = __func__;
    sim.violations = sim.overlapped_copies = sim.injected_faults = 0;
    sim.kernel_launches = sim.graph_launches = sim.spinning_waits = 0;
    memset(sim.kernels_used, 0, sizeof sim.kernels_used);
    sim.last_violation[0] = '\0';
    sim.sticky_error = CUDA_SUCCESS;
    sim_destroy_orphans();
    sim_read_settings(true);
}
