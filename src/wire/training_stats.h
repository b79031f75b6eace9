/* What a worker tells the server about how training goes. docs/metrics.md defines each statistic.
 */
#ifndef RECURD_WIRE_TRAINING_STATS_H
#define RECURD_WIRE_TRAINING_STATS_H

#include "wire/messages.h"

#define MAX_PASS_SCORES 32
#define NOTICE_BYTES 448

enum activity {
    COMPUTING,
    WAITING_FOR_DATA,
    WAITING_FOR_DEVICE,
    ACTIVITY_COUNT,
};

/* Training steps, and the time that went by. Doubles, so that they can be moving averages. */
struct training_counters {
    double steps, samples, seconds[ACTIVITY_COUNT];
};

/* As in recurd.v1.Reading. */
struct reading {
    uint64_t step;
    double loss, learning_rate, gradient_norm;
};

/* The payload of PACKET_TRAINING_STATS. */
struct training_stats {
    struct training_counters counters; /* since the last */
    struct reading reading;
    char notice[NOTICE_BYTES];
};

/* As in recurd.v1.StepPoint. */
struct step_point {
    uint64_t steps;
    uint32_t epoch, score_count;
    struct reading reading; /* but its loss is the mean of all the steps */
    struct training_counters total;
    double time, scores[MAX_PASS_SCORES];
};

/* Of no step: NaN throughout. */
struct reading reading_of_nothing(void);
/* `*to = *to * decay + more` */
void training_counters_add(struct training_counters *to, double decay,
                           const struct training_counters *more);
double training_counters_seconds(const struct training_counters *counters);

Recurd__V1__TimeSpent encode_time_spent(const struct training_counters *counters);
Recurd__V1__Reading encode_reading(struct reading reading);

#endif
