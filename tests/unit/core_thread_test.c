/* The threading rules of a context. These also run under ThreadSanitizer. */
#include "support/ranks.h"

#include <pthread.h>
#include <stdatomic.h>

enum { THREADS = 4, ROUNDS = 300 };

static void run_threads(int count, void *(*body)(void *), void *user)
{
    pthread_t threads[THREADS];
    for (int i = 0; i < count; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, body, user), 0);
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}

static void *churn(void *user)
{
    const test_rank *self = user;
    for (int round = 0; round < ROUNDS; round++) {
        xrun_tensor x = (round % 2 == 0 ? test_window : test_tensor)(self, XRUN_I32, 64, round);
        assert_ok(xrun_all_reduce(self->context, self->world, &x, NULL, NULL));
        assert_filled(self, &x, round);
        assert_ok(xrun_buffer_close(self->context, x.buffer));
        assert_fails(xrun_tensor_fill(self->context, &x, 0, 0), XRUN_ERROR_CLOSED, "closed");
    }
    return NULL;
}

static void shared_context(test_rank *self)
{
    run_threads(THREADS, churn, self);
    xrun_pool_stats stats = {.struct_size = sizeof(stats)};
    assert_ok(xrun_pool_get_stats(self->context, self->world, &stats));
    assert_int_equal(stats.hits + stats.misses, THREADS * ROUNDS / 2);
    assert_true(stats.in_use == 0 && stats.buffers <= THREADS);
}

static void threads_take_turns_on_one_context(void **state)
{
    run_ranks(1, NULL, shared_context);
}

static _Atomic int cleanups_run;

static void *make_a_call(void *user)
{
    xrun_last_path(((const test_rank *)user)->context);
    return NULL;
}

/* It would deadlock if the closing thread held the context's lock. */
static const char *wait_for_another_thread(void *user)
{
    run_threads(1, make_a_call, user);
    cleanups_run++;
    return NULL;
}

static void *close_world(void *user)
{
    const test_rank *self = user;
    assert_ok(xrun_comm_close(self->context, self->world));
    return NULL;
}

static void racing_closes(test_rank *self)
{
    for (int i = 0; i < ROUNDS; i++)
        assert_ok(xrun_comm_on_close(self->context, self->world, "counted", wait_for_another_thread, self));
    run_threads(THREADS, close_world, self);
    assert_int_equal(cleanups_run, ROUNDS);
}

static void cleanups_run_once_and_unlocked_when_closes_race(void **state)
{
    run_ranks(1, NULL, racing_closes);
}

static void *interrupt_and_shut_down(void *user)
{
    xrun_context *context = user;
    xrun_interrupt(context);
    xrun_shutdown(context);
    return NULL;
}

static void stuck_rank(test_rank *self)
{
    pthread_t watchdog;
    xrun_tensor x = test_tensor(self, XRUN_F32, 4, 0);
    assert_int_equal(pthread_create(&watchdog, NULL, interrupt_and_shut_down, self->context), 0);
    xrun_status status = XRUN_OK;
    while (status == XRUN_OK)
        status = xrun_tensor_fill(self->context, &x, 1, 0);
    assert_fails(status, XRUN_ERROR_CLOSED, "shut down");
    pthread_join(watchdog, NULL);
}

static void another_thread_can_shut_a_busy_rank_down(void **state)
{
    run_ranks(1, NULL, stuck_rank);
}

static void *interrupt_soon(void *user)
{
    nanosleep(&(struct timespec){.tv_nsec = 50000000}, NULL);
    xrun_interrupt(user);
    return NULL;
}

static void waiting_rank(test_rank *self)
{
    if (self->rank == 1) {
        assert_fails(xrun_sleep(self->context, 60), XRUN_ERROR_INTERRUPTED, "interrupted");
    } else {
        pthread_t watchdog;
        assert_int_equal(pthread_create(&watchdog, NULL, interrupt_soon, self->context), 0);
        assert_fails(xrun_barrier(self->context, self->world), XRUN_ERROR_INTERRUPTED, "interrupted");
        pthread_join(watchdog, NULL);
    }
    assert_ok(xrun_reset(self->context, &self->world));
    assert_ok(xrun_barrier(self->context, self->world));
}

static void an_interrupt_ends_waits_until_a_reset(void **state)
{
    run_ranks(2, NULL, waiting_rank);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_take_turns_on_one_context),
        cmocka_unit_test(cleanups_run_once_and_unlocked_when_closes_race),
        cmocka_unit_test(another_thread_can_shut_a_busy_rank_down),
        cmocka_unit_test(an_interrupt_ends_waits_until_a_reset),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
