/* Clean-ups, stale handles, and what each rank hears when another goes wrong. */
#include "support/ranks.h"

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static char order[64];

static const char *note(void *user)
{
    const char *name = user;
    order[strlen(order)] = name[0];
    return name[0] == 'b' ? "it broke" : NULL;
}

static const char *use_and_close(void *user)
{
    test_rank *self = user;
    xrun_tensor x = test_window(self, XRUN_F32, 1, 1);
    assert_ok(xrun_all_reduce(self->context, self->world, &x, NULL, NULL));
    assert_filled(self, &x, self->size);
    assert_ok(xrun_comm_close(self->context, self->world));
    return NULL;
}

static void cleanups(test_rank *self)
{
    xrun_context *context = self->context;
    xrun_comm child = 0;
    assert_ok(xrun_comm_on_close(context, self->world, "first", note, "a"));
    assert_ok(xrun_comm_on_close(context, self->world, "closes again", use_and_close, self));
    assert_ok(xrun_comm_split(context, self->world, 0, 0, &child));
    assert_ok(xrun_comm_on_close(context, child, "child's", note, "k"));
    assert_ok(xrun_comm_on_close(context, self->world, "breaks", note, "b"));
    assert_ok(xrun_comm_on_close(context, self->world, "a binding's", NULL, NULL));

    xrun_resource listed[2] = {{.struct_size = sizeof(xrun_resource)}};
    size_t count = 0;
    assert_ok(xrun_comm_resources(context, self->world, listed, 2, &count));
    assert_int_equal(count, 5);
    assert_string_equal(listed[0].kind, "communicator");
    assert_string_equal(listed[1].name, "a binding's");

    assert_ok(xrun_comm_close(context, self->world));
    assert_ok(xrun_comm_close(context, self->world));
    assert_string_equal(order, "kba");
    assert_contains(self->log, "skipped the clean-up \"a binding's\"");
    assert_contains(self->log, "\"breaks\" failed: it broke");
    assert_fails(xrun_barrier(context, child), XRUN_ERROR_CLOSED, "communicator");
}

static void cleanups_run_once_newest_first_despite_failures(void **state)
{
    run_ranks(2, NULL, cleanups);
}

static void stale_handles(test_rank *self)
{
    xrun_context *context = self->context;
    xrun_tensor old = test_window(self, XRUN_F32, 4, 1);
    assert_ok(xrun_buffer_close(context, old.buffer));
    xrun_tensor reused = test_window(self, XRUN_F32, 4, 2);
    assert_fails(xrun_tensor_fill(context, &old, 9, 0), XRUN_ERROR_CLOSED, "closed");
    assert_ok(xrun_buffer_close(context, old.buffer));
    assert_filled(self, &reused, 2);
    assert_fails(xrun_barrier(context, reused.buffer), XRUN_ERROR_CLOSED, "communicator");
    assert_fails(xrun_barrier(context, UINT64_MAX), XRUN_ERROR_CLOSED, "communicator");
    reused.offset = 4;
    assert_fails(xrun_tensor_fill(context, &reused, 9, 0), XRUN_ERROR_ARGUMENT, "overruns");
    reused.count = UINT64_MAX / 4 + 2;
    assert_fails(xrun_tensor_fill(context, &reused, 9, 0), XRUN_ERROR_ARGUMENT, "overruns");
    xrun_shutdown(context);
    assert_fails(xrun_sync(context), XRUN_ERROR_CLOSED, "shut down");
    assert_fails(xrun_sync(NULL), XRUN_ERROR_ARGUMENT, "NULL");
}

static void stale_and_foreign_handles_are_errors(void **state)
{
    run_ranks(1, NULL, stale_handles);
}

static void runs_ahead(test_rank *self)
{
    xrun_context *context = self->context;
    xrun_window window = {.struct_size = sizeof(window)};
    assert_ok(xrun_pool_reserve(context, self->world, 4096));
    if (self->rank == 1)
        assert_ok(xrun_sleep(context, 0.05));
    xrun_status status = XRUN_OK;
    for (int call = 0; call < 5000 && status == XRUN_OK; call++) {
        status = xrun_window_acquire(context, self->world, call == 1000 && self->rank == 2 ? 16 : 8, false,
                                     &window);
        assert_ok(xrun_buffer_close(context, window.buffer));
    }
    assert_fails(status, XRUN_ERROR_MISMATCH, "call 1003 of world differs on rank 2 in size");
    assert_blames(2);
}

static void a_difference_is_found_after_the_ring_has_wrapped(void **state)
{
    run_ranks(3, NULL, runs_ahead);
}

static void closes_before_noticing(test_rank *self)
{
    xrun_context *context = self->context;
    xrun_window window = {.struct_size = sizeof(window)};
    xrun_comm child = 0;
    assert_ok(xrun_comm_split(context, self->world, 0, 0, &child));
    assert_ok(xrun_pool_reserve(context, child, 4096));
    if (self->rank == 1)
        assert_ok(xrun_barrier(context, self->world));
    xrun_status status = xrun_window_acquire(context, child, 8 + (uint64_t)self->rank, false, &window);
    assert_int_equal(status, self->rank == 0 ? XRUN_OK : XRUN_ERROR_MISMATCH);
    if (self->rank == 0)
        assert_ok(xrun_barrier(context, self->world));
    assert_ok(xrun_comm_close(context, child));
    assert_int_equal(xrun_sync(context), self->rank == 0 ? XRUN_ERROR_MISMATCH : XRUN_OK);
    assert_ok(xrun_sync(context));
}

static void an_error_met_while_closing_reaches_the_next_sync(void **state)
{
    run_ranks(2, NULL, closes_before_noticing);
}

static void labelled_calls(test_rank *self)
{
    xrun_tensor x = test_tensor(self, self->rank == 0 ? XRUN_F32 : XRUN_I32, 4, 1);
    xrun_set_site(self->context, self->rank == 0 ? "one.c:10" : "two.c:20");
    assert_fails(
        xrun_all_reduce(self->context, self->world, &x, NULL, NULL), XRUN_ERROR_MISMATCH,
        "rank 0: all_reduce(4 x f32, sum) at one.c:10\n  ranks 1-2: all_reduce(4 x i32, sum) at two.c:20");
    assert_blames(0);
    assert_ok(xrun_reset(self->context, &self->world));
    assert_ok(xrun_barrier(self->context, self->world));
}

static void a_mismatch_blames_the_minority_and_shows_each_site(void **state)
{
    run_ranks(3, NULL, labelled_calls);
}

static void root_only_window(test_rank *self)
{
    xrun_context *context = self->context;
    xrun_tensor mine = test_tensor(self, XRUN_F32, 1, 5);
    xrun_tensor all = test_window(self, XRUN_F32, (uint64_t)self->size, 0);
    xrun_graph graph = 0;
    assert_ok(xrun_graph_begin(context));
    assert_ok(xrun_gather(context, self->world, &mine, self->rank == 0 ? &all : NULL, NULL));
    assert_ok(xrun_buffer_close(context, all.buffer));
    assert_ok(xrun_graph_end(context, &graph));
    xrun_tensor next = test_window(self, XRUN_F32, 1, 7);
    assert_ok(xrun_graph_launch(context, graph, 0));
    assert_filled(self, &next, 7);
    assert_ok(xrun_graph_close(context, graph));
    xrun_pool_stats stats = {.struct_size = sizeof(stats)};
    assert_ok(xrun_pool_get_stats(context, self->world, &stats));
    assert_true(stats.buffers == 2 && stats.in_use == 1);
}

static void a_window_in_the_roots_graph_is_held_on_every_rank(void **state)
{
    run_ranks(3, NULL, root_only_window);
}

static void released(void *user)
{
    ++*(int *)user;
}

static void outside_memory(test_rank *self)
{
    float values[2] = {1, 2};
    int releases = 0;
    xrun_tensor x = {sizeof(x), .count = 2, .dtype = XRUN_F32};
    xrun_graph graph = 0;
    assert_ok(xrun_buffer_wrap_host(self->context, values, sizeof(values), released, &releases, &x.buffer));
    assert_ok(xrun_graph_begin(self->context));
    assert_ok(xrun_all_reduce(self->context, self->world, &x, NULL, NULL));
    assert_ok(xrun_graph_end(self->context, &graph));
    xrun_buffer_drop(self->context, x.buffer);
    assert_ok(xrun_graph_launch(self->context, graph, 0));
    assert_true(values[1] == 4 && releases == 0);
    assert_ok(xrun_graph_close(self->context, graph));
    assert_int_equal(releases, 1);
}

static void dropped_memory_outlives_the_graph_that_uses_it(void **state)
{
    run_ranks(2, NULL, outside_memory);
}

typedef struct {
    int rank;
    int socket;
} link_end;

static int swap(void *user, const void *mine, void *all, size_t bytes)
{
    const link_end *end = user;
    memcpy((char *)all + (size_t)end->rank * bytes, mine, bytes);
    return write(end->socket, mine, bytes) != (ssize_t)bytes ||
           recv(end->socket, (char *)all + (size_t)(1 - end->rank) * bytes, bytes, MSG_WAITALL) !=
               (ssize_t)bytes;
}

static void meet_then_die(int rank, void *user)
{
    link_end end = {rank, ((int *)user)[rank]};
    xrun_rendezvous rendezvous = {sizeof(rendezvous), .size = 2, .all_gather = swap, .user = &end};
    xrun_config config = {sizeof(config), .backend = "host", .rank = rank, .rendezvous = &rendezvous};
    xrun_context *context = NULL;
    xrun_comm world = 0;
    assert_ok(xrun_init(&config, &context));
    assert_ok(xrun_world(context, &world));
    if (rank == 1)
        _exit(0);
    assert_fails(xrun_barrier(context, world), XRUN_ERROR_PEER, "rank 1 of the job died");
    assert_blames(1);
    xrun_destroy(context);
}

static void a_death_is_noticed_without_a_launcher(void **state)
{
    int sockets[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), 0);
    run_processes(2, meet_then_die, sockets);
    close(sockets[0]);
    close(sockets[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cleanups_run_once_newest_first_despite_failures),
        cmocka_unit_test(stale_and_foreign_handles_are_errors),
        cmocka_unit_test(a_difference_is_found_after_the_ring_has_wrapped),
        cmocka_unit_test(an_error_met_while_closing_reaches_the_next_sync),
        cmocka_unit_test(a_mismatch_blames_the_minority_and_shows_each_site),
        cmocka_unit_test(a_window_in_the_roots_graph_is_held_on_every_rank),
        cmocka_unit_test(dropped_memory_outlives_the_graph_that_uses_it),
        cmocka_unit_test(a_death_is_noticed_without_a_launcher),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
