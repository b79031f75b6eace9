/* The library probe's entry point, for programs that have none of NVIDIA's headers. */
#ifndef RECURD_ENGINE_BACKEND_CUDA_PROBE_COMMAND_H
#define RECURD_ENGINE_BACKEND_CUDA_PROBE_COMMAND_H

/* Opening runs this same program as `PROGRAM probe-libraries ...`, and the program must then call
 * this with the arguments that follow. */
#define CUDA_PROBE_COMMAND "probe-libraries"
int cuda_probe_main(int count, char **arguments);

#endif
