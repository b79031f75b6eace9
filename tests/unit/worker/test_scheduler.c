/* The scheduler on a simulated clock, and a device on which each task has a stream. */
#include "check.h"
#include "worker/scheduling/scheduler.h"
#include "worker/server_channel.h"

#include <poll.h>
#include <time.h>

#define DEPTH 4
#define MAX_RUNNERS 16
#define QUEUING_MICROSECONDS 10
#define RUN_MICROSECONDS 2000000

struct runner {
    struct task task;
    uint64_t step_microseconds; /* alone on the device */
    double progress;            /* of its oldest unfinished step, in those microseconds */
    uint64_t queued, ended, retired;
};

static struct simulation {
    struct scheduler scheduler;
    struct runner runners[MAX_RUNNERS];
    int count;
    int width; /* how many steps the device runs at full speed; more share it equally */
    uint64_t now, polls;
} sim;

int __wrap_clock_gettime(clockid_t clock, struct timespec *time); // NOLINT
int __wrap_clock_gettime(clockid_t clock, struct timespec *time)  // NOLINT
{
    (void)clock;
    *time = (struct timespec){(time_t)(sim.now / 1000000), (long)(sim.now % 1000000 * 1000)};
    return 0;
}

void send_packet(struct packet packet, const void *payload)
{
    (void)packet, (void)payload;
}

static void pass_time(uint64_t microseconds)
{
    for (; microseconds > 0; microseconds--, sim.now++) {
        int running = 0;
        for (int i = 0; i < sim.count; i++)
            running += sim.runners[i].ended < sim.runners[i].queued;
        for (struct runner *at = sim.runners; at < sim.runners + sim.count; at++) {
            at->progress +=
                at->ended < at->queued ? (double)sim.width / GREATER(running, sim.width) : 0;
            if (at->progress >= (double)at->step_microseconds) {
                at->progress = 0;
                at->ended++;
            }
        }
    }
}

int __wrap_ppoll(struct pollfd *files, nfds_t count, const struct timespec *limit, // NOLINT
                 const sigset_t *signals);
int __wrap_ppoll(struct pollfd *files, nfds_t count, const struct timespec *limit, // NOLINT
                 const sigset_t *signals)
{
    (void)files, (void)count, (void)signals;
    pass_time((uint64_t)limit->tv_nsec / 1000 + 1);
    return 0;
}

static struct step_progress poll_steps(struct runner *runner)
{
    sim.polls++;
    return (struct step_progress){runner->retired < runner->ended, runner->ended < runner->queued};
}

static bool take_turn(struct task *task)
{
    struct runner *runner = task->runner;
    runner->retired = runner->ended;
    task->awaits_device = runner->queued - runner->retired == DEPTH;
    if (task->awaits_device)
        return false;
    pass_time(QUEUING_MICROSECONDS);
    runner->queued++;
    return true;
}

static void note_contenders(void *device, int contenders)
{
    (void)device, (void)contenders;
}

static uint64_t count_steps(const struct runner *runner)
{
    return runner->queued;
}

static void begin(int width)
{
    sim = (struct simulation){
        .scheduler.overlap = {&sim, poll_steps, note_contenders, .count_steps = count_steps},
        .width = width,
        .now = 1000000};
}

static void add_tasks(uint32_t owner, int count, uint64_t step_microseconds)
{
    for (int i = 0; i < count; i++) {
        struct runner *runner = &sim.runners[sim.count++];
        *runner =
            (struct runner){.task.take_turn = take_turn, .step_microseconds = step_microseconds};
        scheduler_add(&sim.scheduler, &runner->task, owner);
        runner->task.runner = runner;
    }
}

/* As the worker's loop does. */
static void run(void)
{
    for (uint64_t end = sim.now + RUN_MICROSECONDS; sim.now < end;) {
        scheduler_run(&sim.scheduler);
        int64_t pause = scheduler_is_idle(&sim.scheduler) ? scheduler_pause(&sim.scheduler) : 0;
        assert_true(pause >= 0);
        pass_time((uint64_t)pause + 1);
    }
}

/* Of the run, in hundredths: what the user's steps would have taken alone. */
static uint64_t work_of(uint32_t owner)
{
    uint64_t microseconds = 0;
    for (const struct runner *at = sim.runners; at < sim.runners + sim.count; at++)
        microseconds += at->task.share->owner == owner ? at->ended * at->step_microseconds : 0;
    return 100 * microseconds / RUN_MICROSECONDS;
}

static void assert_between(size_t value, size_t least, size_t most)
{
    if (value < least || value > most)
        FAIL_TEST("%zu is not from %zu to %zu", value, least, most);
}

TEST(every_stream_is_kept_fed)
{
    begin(MAX_RUNNERS);
    add_tasks(1, 8, 150);
    run();
    assert_between(work_of(1), 790, 800);
}

TEST(a_host_that_cannot_keep_up_feeds_all_alike)
{
    begin(MAX_RUNNERS);
    add_tasks(1, 16, 100);
    run();
    uint64_t fair = RUN_MICROSECONDS / QUEUING_MICROSECONDS / 16;
    for (int i = 0; i < sim.count; i++)
        assert_between(sim.runners[i].ended, fair * 9 / 10, fair * 21 / 20);
}

TEST(more_streams_buy_no_more_of_a_full_device)
{
    const uint64_t lengths[][2] = {{1000, 1000}, {5000, 500}, {500, 5000}};
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        begin(1);
        add_tasks(1, 8, lengths[i][0]);
        add_tasks(2, 1, lengths[i][1]);
        run();
        assert_between(work_of(1), 45, 55);
        assert_between(work_of(2), 45, 55);
    }
}

/* At each width the lone task keeps at least half of its pace, and the rest is not left unused. */
TEST(more_streams_may_fill_a_device_that_has_room)
{
    const int widths[] = {3, 6, MAX_RUNNERS};
    for (size_t i = 0; i < COUNT_OF(widths); i++) {
        begin(widths[i]);
        add_tasks(1, 8, 200);
        add_tasks(2, 1, 200);
        run();
        size_t room = 100 * (size_t)LESSER(widths[i], 9);
        assert_between(work_of(2), 48, 100);
        assert_between(work_of(1) + work_of(2), room * (widths[i] == 3 ? 75 : 93) / 100, room);
    }
}

TEST(a_long_step_is_charged_and_is_not_spun_on)
{
    begin(1);
    add_tasks(1, 1, 10 * (uint64_t)RUN_MICROSECONDS);
    run();
    assert_between(sim.runners[0].task.used_microseconds, RUN_MICROSECONDS * 99 / 100,
                   RUN_MICROSECONDS);
    assert_true(sim.polls < RUN_MICROSECONDS / 500);
}

/* The worker feeds no stream during a call, and answers one on every link before it goes on. */
TEST(long_calls_leave_half_of_the_time_to_another_users_steps)
{
    const uint64_t call_microseconds = 10000;
    for (int links = 1; links <= 8; links *= 8) {
        begin(1);
        add_tasks(1, 1, 100);
        for (uint64_t end = sim.now + RUN_MICROSECONDS; sim.now < end;) {
            for (int i = 0; i < links; i++) {
                pass_time(call_microseconds);
                scheduler_charge_call(&sim.scheduler, 2, call_microseconds);
            }
            scheduler_run(&sim.scheduler);
        }
        assert_between(work_of(1), 45, 55);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_stream_is_kept_fed),
        cmocka_unit_test(a_host_that_cannot_keep_up_feeds_all_alike),
        cmocka_unit_test(more_streams_buy_no_more_of_a_full_device),
        cmocka_unit_test(more_streams_may_fill_a_device_that_has_room),
        cmocka_unit_test(a_long_step_is_charged_and_is_not_spun_on),
        cmocka_unit_test(long_calls_leave_half_of_the_time_to_another_users_steps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
