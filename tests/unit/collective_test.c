/* Collectives through the C API, at sizes on both sides of each host algorithm's limits. */
#include "support/ranks.h"

static const uint64_t counts[] = {0, 1, 12, 13, 513, 5000, 70001, 300007};

static xrun_tensor chunk(xrun_tensor whole, int index, uint64_t count)
{
    whole.offset += (uint64_t)index * count * xrun_dtype_size(whole.dtype);
    whole.count = count;
    return whole;
}

typedef xrun_tensor make_fn(const test_rank *self, xrun_dtype dtype, uint64_t count, double value);

static void check_collectives(test_rank *self, make_fn *make, uint64_t count)
{
    xrun_context *context = self->context;
    double sum = self->size * (self->size + 1) / 2.0;
    xrun_collective_options from_last = {sizeof(from_last), .root = self->size - 1};
    xrun_tensor mine = make(self, XRUN_F32, count, self->rank + 1);
    xrun_tensor one = make(self, XRUN_F32, count, -1);
    xrun_tensor all = make(self, XRUN_F32, count * (uint64_t)self->size, -1);
    xrun_tensor swapped = make(self, XRUN_F32, count * (uint64_t)self->size, -1);

    assert_ok(xrun_all_reduce(context, self->world, &mine, &one, NULL));
    assert_filled(self, &one, sum);
    assert_ok(xrun_all_reduce(context, self->world, &one, NULL, NULL));
    assert_filled(self, &one, sum * self->size);
    assert_ok(xrun_broadcast(context, self->world, &mine, &one, &from_last));
    assert_filled(self, &one, self->size);
    assert_ok(xrun_all_gather(context, self->world, &mine, &all, NULL));
    assert_ok(xrun_all_to_all(context, self->world, &all, &swapped, NULL));
    assert_filled(self, &swapped, self->rank + 1);
    assert_ok(xrun_scatter(context, self->world, &all, &one, &from_last));
    assert_filled(self, &one, self->rank + 1);
    xrun_tensor own = chunk(all, self->rank, count);
    assert_ok(xrun_reduce_scatter(context, self->world, &all, &own, NULL));
    assert_filled(self, &own, (self->rank + 1) * self->size);
    assert_ok(xrun_gather(context, self->world, &own, &swapped, &from_last));
    assert_ok(xrun_reduce(context, self->world, &mine, NULL, &from_last));
    assert_filled(self, &mine, self->rank == from_last.root ? sum : self->rank + 1);
    for (int rank = 0; rank < self->size && self->rank == from_last.root; rank++) {
        xrun_tensor gathered = chunk(swapped, rank, count);
        assert_filled(self, &gathered, (rank + 1) * self->size);
    }
}

static void all_sizes(test_rank *self)
{
    for (size_t i = 0; i < sizeof(counts) / sizeof(counts[0]); i++) {
        check_collectives(self, test_tensor, counts[i]);
        check_collectives(self, test_window, counts[i]);
    }
}

static void every_collective_is_right_at_every_size(void **state)
{
    run_ranks(1, NULL, all_sizes);
    run_ranks(2, NULL, all_sizes);
    run_ranks(5, NULL, all_sizes);
}

static void small_sizes(test_rank *self)
{
    check_collectives(self, test_tensor, 3);
    check_collectives(self, test_window, 1000);
}

static void sixty_four_ranks_work(void **state)
{
    run_ranks(64, NULL, small_sizes);
}

/* More sends than the pair ring holds, each larger than the pipe, against receives that are not grouped. */
static void long_group(test_rank *self)
{
    enum { MESSAGES = 70, COUNT = 100000 };
    xrun_tensor all = test_tensor(self, XRUN_I32, (uint64_t)MESSAGES * COUNT, 0);
    if (self->rank == 0)
        assert_ok(xrun_group_begin(self->context));
    for (int i = 0; i < MESSAGES; i++) {
        xrun_tensor message = chunk(all, i, COUNT);
        if (self->rank == 0) {
            assert_ok(xrun_tensor_fill(self->context, &message, i, 0));
            assert_ok(xrun_send(self->context, self->world, &message, 1, 0));
        } else {
            assert_ok(xrun_recv(self->context, self->world, &message, 0, 0));
            assert_filled(self, &message, i);
        }
    }
    if (self->rank == 0)
        assert_ok(xrun_group_end(self->context));
}

static void a_long_group_meets_single_receives(void **state)
{
    run_ranks(2, NULL, long_group);
}

static void ring_in_a_graph(test_rank *self)
{
    xrun_context *context = self->context;
    xrun_tensor out = test_tensor(self, XRUN_F64, 40000, self->rank);
    xrun_tensor in = test_tensor(self, XRUN_F64, 40000, -1);
    xrun_graph graph = 0;
    assert_ok(xrun_graph_begin(context));
    assert_ok(xrun_group_begin(context));
    assert_ok(xrun_send(context, self->world, &out, (self->rank + 1) % self->size, 0));
    assert_ok(xrun_recv(context, self->world, &in, (self->rank + self->size - 1) % self->size, 0));
    assert_ok(xrun_group_end(context));
    assert_ok(xrun_tensor_copy(context, &out, &in, 0));
    assert_ok(xrun_graph_end(context, &graph));
    assert_filled(self, &in, -1);
    for (int hops = 1; hops <= 40; hops++) {
        assert_ok(xrun_graph_launch(context, graph, 0));
        assert_filled(self, &in, (self->rank + hops * (self->size - 1)) % self->size);
    }
}

static void a_graph_replays_sends_and_receives(void **state)
{
    run_ranks(1, NULL, ring_in_a_graph);
    run_ranks(3, NULL, ring_in_a_graph);
}

static void share_the_result_again(test_rank *self)
{
    unsigned char own = (unsigned char)self->rank;
    const void *all = &own;
    const uint64_t *sizes = NULL;
    uint64_t bytes = 1;
    for (int round = 0; round < 11; round++) {
        assert_ok(xrun_share(self->context, self->world, all, bytes, &all, &sizes));
        assert_int_equal(sizes[self->size - 1], bytes);
        bytes *= (uint64_t)self->size;
    }
    for (uint64_t i = 0; i < bytes; i++)
        assert_int_equal(((const unsigned char *)all)[i], i % (uint64_t)self->size);
}

static void a_share_may_send_the_last_result(void **state)
{
    run_ranks(3, NULL, share_the_result_again);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_collective_is_right_at_every_size),
        cmocka_unit_test(sixty_four_ranks_work),
        cmocka_unit_test(a_long_group_meets_single_receives),
        cmocka_unit_test(a_graph_replays_sends_and_receives),
        cmocka_unit_test(a_share_may_send_the_last_result),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
