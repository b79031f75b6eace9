/* The calls of standin.h, which no real driver has. */
#include "core/sim.h"
#include "driver/host_kernels.h"
#include "standin.h"

int standin_violations(void)
{
    SIM_LOCK();
    return sim.violations;
}

const char *standin_last_violation(void)
{
    return sim.last_violation;
}

int standin_live_objects(void)
{
    SIM_LOCK();
    return sim_count_objects() + sim.nvml_starts;
}

int standin_overlapped_copies(void)
{
    SIM_LOCK();
    return sim.overlapped_copies;
}

int standin_injected_faults(void)
{
    SIM_LOCK();
    return sim.injected_faults;
}

int standin_kernel_launches(void)
{
    SIM_LOCK();
    return sim.kernel_launches;
}

const char *standin_unused_kernel(void)
{
    SIM_LOCK();
    for (int kernel = 0; kernel < host_kernel_count(); kernel++)
        if (!(sim.kernels_used >> kernel & 1))
            return host_kernel_name(kernel);
    return "";
}

int standin_graph_launches(void)
{
    SIM_LOCK();
    return sim.graph_launches;
}

int standin_persistent_passes(void)
{
    SIM_LOCK();
    return sim.persistent_passes;
}

int standin_spinning_waits(void)
{
    SIM_LOCK();
    return sim.spinning_waits;
}

void standin_reset(void)
{
    SIM_LOCK();
    sim.call = __func__;
    sim.violations = sim.overlapped_copies = sim.injected_faults = 0;
    sim.kernel_launches = sim.graph_launches = sim.persistent_passes = sim.spinning_waits = 0;
    sim.kernels_used = 0;
    sim.last_violation[0] = '\0';
    sim.sticky_error = CUDA_SUCCESS;
    sim_destroy_orphans();
    sim_read_settings(true);
}
