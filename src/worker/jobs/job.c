#include "worker/jobs/job.h"

#include <stdlib.h>

/* For each output: two sums, and two inputs of the scores' graph. Then the rows. */
#define TOTALS_BYTES(outputs) ((outputs) * 2 * (sizeof(double) + sizeof(float)) + sizeof(float))

bool job_charge(struct job *job, uint64_t bytes, struct error *error)
{
    struct budget *budget = &job->budget.budget;
    if (!budget->reserve(budget, (struct charge){USE_STAGING, bytes, 0}, error))
        return false;
    job->charged_bytes += bytes;
    return true;
}

bool job_reserve_totals(struct job *job, size_t outputs, struct error *error)
{
    if (outputs <= job->output_capacity)
        return true;
    if (outputs > MAX_JOB_OUTPUTS)
        return FAIL(error, ERROR_INVALID, "Use fewer metrics, or fewer thresholds.",
                    "A step of the job returns %zu numbers, and the limit is %d", outputs,
                    MAX_JOB_OUTPUTS);
    if (!job_charge(job, TOTALS_BYTES(outputs - job->output_capacity), error))
        return false;
    double *totals = realloc(job->totals, TOTALS_BYTES(outputs));
    if (!totals)
        return FAIL_OUT_OF_MEMORY(error);
    job->position.totals = job->totals = totals;
    job->output_capacity = outputs;
    return true;
}

ProtobufCBinaryData job_scoring_inputs(struct job *job, struct shape shapes[SCORING_INPUTS])
{
    size_t count = job->position.n_totals / 2;
    double rows = (double)job->position.rows;
    float *inputs = (float *)(job->totals + 2 * count);
    for (size_t i = 0; i < count; i++) {
        inputs[i] = (float)job->totals[i];
        inputs[count + i] = (float)(job->totals[count + i] / rows);
    }
    inputs[2 * count] = (float)rows;
    shapes[0] = shapes[1] = SHAPE((int32_t)count);
    shapes[2] = SCALAR_SHAPE;
    return (ProtobufCBinaryData){(2 * count + 1) * sizeof *inputs, (uint8_t *)inputs};
}
