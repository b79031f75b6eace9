#include "wire/training_stats.h"

#include <math.h>

struct reading reading_of_nothing(void)
{
    return (struct reading){0, NAN, NAN, NAN};
}

void training_counters_add(struct training_counters *to, double decay,
                           const struct training_counters *more)
{
    to->steps = to->steps * decay + more->steps;
    to->samples = to->samples * decay + more->samples;
    for (int i = 0; i < ACTIVITY_COUNT; i++)
        to->seconds[i] = to->seconds[i] * decay + more->seconds[i];
}

double training_counters_seconds(const struct training_counters *counters)
{
    double seconds = 0;
    for (int i = 0; i < ACTIVITY_COUNT; i++)
        seconds += counters->seconds[i];
    return seconds;
}

Recurd__V1__TimeSpent encode_time_spent(const struct training_counters *counters)
{
    Recurd__V1__TimeSpent message = RECURD__V1__TIME_SPENT__INIT;
    message.computing_seconds = counters->seconds[COMPUTING];
    message.waiting_for_data_seconds = counters->seconds[WAITING_FOR_DATA];
    message.waiting_for_device_seconds = counters->seconds[WAITING_FOR_DEVICE];
    return message;
}

Recurd__V1__Reading encode_reading(struct reading reading)
{
    Recurd__V1__Reading message = RECURD__V1__READING__INIT;
    message.step = reading.step;
    message.loss = reading.loss;
    message.learning_rate = reading.learning_rate;
    message.gradient_norm = reading.gradient_norm;
    return message;
}
