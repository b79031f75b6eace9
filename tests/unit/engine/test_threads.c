#include "base/util.h"
#include "check.h"
#include "engine/backend/cpu/threads.h"

#include <unistd.h>

#define THREADS 5
#define ITEMS 37
#define ROUNDS 3000

static void count_visits(const void *context, struct share share)
{
    int *visits = (int *)context;
    for (int64_t item = share.first; item < share.end; item++)
        visits[item]++;
}

/* The pauses find the members spinning, falling asleep and asleep. One that slept on for good would
 * hang the team's end. */
TEST(every_item_is_visited_once_whoever_takes_its_share)
{
    struct error error;
    struct team *team = team_create(THREADS, &error);
    assert_succeeds(team);
    int visits[ITEMS] = {0};
    for (int round = 1; round <= ROUNDS; round++) {
        team_run(team, 1 + round % THREADS, ITEMS, count_visits, visits);
        for (int item = 0; item < ITEMS; item++)
            assert_int_equal(visits[item], round);
        if (round % 3 == 0)
            usleep(round % 400);
    }
    team_destroy(team);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_item_is_visited_once_whoever_takes_its_share),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
