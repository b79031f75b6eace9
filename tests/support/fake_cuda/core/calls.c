/* What every entry point goes through: the lock, injected faults, the context, and reports. */
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/sim.h"

struct sim_state sim = {.call = ""};
_Thread_local bool sim_context_is_current;
_Thread_local char sim_last_message[SIM_MESSAGE_BYTES];

/* Recursive, because the real cuDNN may call this driver while it checks a descriptor. */
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

int sim_lock(void)
{
    return pthread_mutex_lock(&lock);
}

void sim_unlock(const int *unused)
{
    (void)unused;
    pthread_mutex_unlock(&lock);
}

static void report(const char *preface, const char *format, va_list arguments)
{
    int used = snprintf(sim_last_message, SIM_MESSAGE_BYTES, "%s: %s", sim.call, preface);
    vsnprintf(sim_last_message + used, SIM_MESSAGE_BYTES - used, format, arguments);
    fprintf(stderr, "fake CUDA: %s\n", sim_last_message);
}

void sim_violation(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    report("", format, arguments);
    va_end(arguments);
    memcpy(sim.last_violation, sim_last_message, SIM_MESSAGE_BYTES);
    sim.violations++;
}

void sim_unmodelled(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    report("not modelled: ", format, arguments);
    va_end(arguments);
}

void sim_ruin_context(CUresult error)
{
    if (!sim.sticky_error)
        sim.sticky_error = error;
    sim_abandon_all();
}

/* By number, since older headers lack some of the names. */
static bool is_sticky(int code)
{
    static const int codes[] = {226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911};
    for (size_t i = 0; i < sizeof codes / sizeof *codes; i++)
        if (codes[i] == code)
            return true;
    return false;
}

static int worded(int library_code, CUresult driver_code)
{
    return library_code ? library_code : (int)driver_code;
}

/* Without the lock, so that other threads can still ask what happened. */
static _Noreturn void hang(void)
{
    pthread_mutex_unlock(&lock);
    for (;;)
        pause();
}

static int inject(const struct sim_library *library, int code)
{
    sim.injected_faults++;
    if (code == SIM_HANG)
        hang();
    snprintf(sim_last_message, SIM_MESSAGE_BYTES, "%s: injected fault %d", sim.call, code);
    if (!is_sticky(code))
        return code;
    sim_ruin_context((CUresult)code);
    return worded(library->ruined_context, (CUresult)code);
}

int sim_admit(const char *call, const struct sim_library *library, enum sim_needs needs)
{
    sim.call = call;
    int fault = sim_fault_due(call);
    if (fault)
        return inject(library, fault);
    if (needs == SIM_NEEDS_NOTHING)
        return 0;
    SIM_REQUIRE(sim.initialised, worded(library->no_context, CUDA_ERROR_NOT_INITIALIZED),
                "cuInit has not succeeded");
    if (needs == SIM_NEEDS_INIT)
        return 0;
    SIM_REQUIRE(sim_context_is_current, worded(library->no_context, CUDA_ERROR_INVALID_CONTEXT),
                "no context is current in this thread");
    SIM_REQUIRE(sim.context_retains > 0,
                worded(library->no_context, CUDA_ERROR_CONTEXT_IS_DESTROYED),
                "the current context has been released");
    return sim.sticky_error ? worded(library->ruined_context, sim.sticky_error) : 0;
}

void *sim_calloc(size_t bytes)
{
    void *memory = calloc(1, bytes);
    if (!memory) {
        fprintf(stderr, "fake CUDA: %s: the host has no %zu bytes left\n", sim.call, bytes);
        abort();
    }
    return memory;
}
