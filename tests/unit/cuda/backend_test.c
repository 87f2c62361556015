/* The cuda backend's sequences of driver and NCCL calls, against fakes that enforce the documented rules. */
#include "on_fakes.h"

static const xrun_collective_options with_nccl = {sizeof(with_nccl), .algo = XRUN_ALGO_NCCL};

static void assert_called_in_order(const char *const *functions)
{
    for (const char *at = driver->calls; *functions != NULL; functions++) {
        at = strstr(at, *functions);
        assert_non_null(at);
        at += strlen(*functions);
    }
}

static void multicast_life(test_rank *self)
{
    xrun_workspace_info info;
    driver->calls[0] = '\0';
    assert_ok(make_workspace(self, XRUN_MULTICAST_REQUIRE, &info));
    assert_string_equal(info.mode, "multicast");
    assert_non_null(info.multicast);
    bool by_fabric = strcmp(planted, "2") == 0;
    assert_int_equal(self->rank == 0 && by_fabric, strstr(driver->calls, "fabric") != NULL);
    assert_nothing_leaks(self);
    assert_called_in_order((const char *[]){"cuMulticastAddDevice", "cuMulticastBindMem", "cuMemMap",
                                            "cuMulticastUnbind", "cuMemUnmap", "cuMemRelease", NULL});
}

static void multicast_uses_fabric_handles_only_where_they_work(void **state)
{
    setenv("FAKE_CUDA_GPUS", "4", 1);
    setenv("FAKE_CUDA_MULTICAST", "8", 1);
    const char *modes[] = {"0", "1", "2"};
    for (int i = 0; i < 3; i++) {
        planted = modes[i];
        setenv("FAKE_CUDA_FABRIC", planted, 1);
        on_fake_gpus(4, multicast_life);
    }
}

static void plant(const test_rank *self)
{
    if (self->rank == 1)
        setenv("FAKE_CUDA_FAIL", planted, 1);
}

static void fails_everywhere(test_rank *self)
{
    xrun_workspace_info info;
    int before = driver->live;
    plant(self);
    assert_fails(make_workspace(self, XRUN_MULTICAST_REQUIRE, &info), XRUN_ERROR_MEMORY, "rank 1 could not");
    assert_blames(1);
    assert_int_equal(driver->live, before);
    unsetenv("FAKE_CUDA_FAIL");
    assert_ok(make_workspace(self, XRUN_MULTICAST_REQUIRE, &info));
    assert_nothing_leaks(self);
}

static void a_failed_step_on_one_rank_unwinds_on_all(void **state)
{
    const char *failures[] = {
        "cuMemCreate:2",          "cuMemAddressReserve:2",          "cuMemMap:2",
        "cuMemSetAccess:1",       "cuMemExportToShareableHandle:1", "cuMemImportFromShareableHandle:1",
        "cuMulticastAddDevice:1", "cuMulticastBindMem:401",         "cuMulticastBindMem:802"};
    setenv("FAKE_CUDA_MULTICAST", "8", 1);
    for (size_t i = 0; i < sizeof(failures) / sizeof(failures[0]); i++) {
        planted = failures[i];
        on_fake_gpus(2, fails_everywhere);
    }
}

static void falls_back_or_retries(test_rank *self)
{
    xrun_workspace_info info;
    plant(self);
    assert_ok(make_workspace(self, XRUN_MULTICAST_AUTO, &info));
    if (strstr(planted, "802") != NULL) {
        assert_string_equal(info.mode, "multicast");
    } else {
        assert_string_equal(info.mode, "peer");
        assert_contains(info.why, "rank 1 could not bind");
        assert_contains(info.why, "Fabric Manager");
    }
    assert_nothing_leaks(self);
}

static void fabric_manager_faults_fall_back_or_are_retried(void **state)
{
    setenv("FAKE_CUDA_MULTICAST", "8", 1);
    planted = "cuMulticastBindMem:401";
    on_fake_gpus(2, falls_back_or_retries);
    planted = "cuMulticastBindMem:802:1";
    on_fake_gpus(2, falls_back_or_retries);
}

static void five_workspaces(test_rank *self)
{
    xrun_workspace_info info;
    for (int i = 0; i < 4; i++)
        assert_ok(make_workspace(self, XRUN_MULTICAST_REQUIRE, &info));
    assert_fails(make_workspace(self, XRUN_MULTICAST_REQUIRE, &info), XRUN_ERROR_MEMORY,
                 "holds 4 live objects");
    assert_ok(make_workspace(self, XRUN_MULTICAST_AUTO, &info));
    assert_string_equal(info.mode, "peer");
    assert_nothing_leaks(self);
}

static void running_out_of_multicast_slots_is_explained(void **state)
{
    setenv("FAKE_CUDA_MULTICAST", "4", 1);
    on_fake_gpus(2, five_workspaces);
}

static void full_gpu(test_rank *self)
{
    xrun_pool_stats stats = {.struct_size = sizeof(stats)};
    assert_ok(xrun_pool_reserve(self->context, self->world, 1));
    plant(self);
    test_window(self, XRUN_U8, FAKE_GRANULARITY + 1, 0);
    assert_ok(xrun_pool_get_stats(self->context, self->world, &stats));
    assert_true(stats.buffers == 1 && stats.evictions == 1);
    assert_nothing_leaks(self);
}

static void a_full_gpu_evicts_idle_windows_and_tries_again(void **state)
{
    planted = "cuMemCreate:2:1";
    on_fake_gpus(2, full_gpu);
}

static void without_peers(test_rank *self)
{
    xrun_workspace_info info;
    assert_fails(make_workspace(self, XRUN_MULTICAST_REQUIRE, &info), XRUN_ERROR_UNSUPPORTED,
                 "cannot address");
    assert_ok(make_workspace(self, XRUN_MULTICAST_AUTO, &info));
    assert_string_equal(info.mode, "local");
    xrun_tensor x = test_window(self, XRUN_F32, 4, 1);
    assert_ok(xrun_all_reduce(self->context, self->world, &x, NULL, NULL));
    assert_string_equal(xrun_last_path(self->context), "nccl");
    assert_int_equal(self->rank == 0, strstr(self->log, "no peer access") != NULL);
    assert_nothing_leaks(self);
}

static void gpus_without_peer_access_use_nccl_and_say_so(void **state)
{
    setenv("FAKE_CUDA_PEERS", "0", 1);
    on_fake_gpus(2, without_peers);
}

static void plain_windows(test_rank *self)
{
    xrun_window window = {.struct_size = sizeof(window)};
    assert_fails(xrun_window_acquire(self->context, self->world, 64, true, &window), XRUN_ERROR_UNSUPPORTED,
                 planted);
    assert_ok(xrun_window_acquire(self->context, self->world, 64, false, &window));
    assert_false(window.registered);
    assert_null(window.native);
    assert_contains(window.why, planted);
    assert_int_equal(self->rank == 0, strstr(self->log, "plain buffers") != NULL);
    assert_nothing_leaks(self);
}

static void a_registration_that_nccl_does_not_honour_is_shown(void **state)
{
    planted = "made no window";
    setenv("FAKE_NCCL_WINDOWS", "0", 1);
    on_fake_gpus(2, plain_windows);
    setenv("FAKE_NCCL_VERSION", "22809", 1);
    on_fake_gpus(2, plain_windows);
    planted = "2.27.7 has no windows that xrun can use, which need 2.28";
    setenv("FAKE_NCCL_WINDOWS", "1", 1);
    setenv("FAKE_NCCL_VERSION", "22707", 1);
    on_fake_gpus(2, plain_windows);
}

static void failing_registration(test_rank *self)
{
    bool hangs = strstr(planted, "-1") != NULL;
    xrun_window window = {.struct_size = sizeof(window)};
    plant(self);
    assert_ok(xrun_set_timeout(self->context, hangs && self->rank == 0 ? 0.3 : 20));
    xrun_status expected = hangs ? XRUN_ERROR_TIMEOUT : XRUN_ERROR_BACKEND;
    assert_fails(xrun_window_acquire(self->context, self->world, 64, false, &window), expected,
                 hangs ? "in the step \"register\"" : "ncclCommWindowRegister failed");
    assert_blames(1);
    assert_fails(xrun_barrier(self->context, self->world), expected, "rank 1");
}

static void a_failure_inside_nccl_fails_the_communicator(void **state)
{
    planted = "ncclCommWindowRegister:3";
    on_fake_gpus(2, failing_registration);
    planted = "ncclCommWindowRegister:-1";
    on_fake_gpus(2, failing_registration);
}

static void absent_peer(test_rank *self)
{
    xrun_tensor x = test_window(self, XRUN_F32, 4, 1);
    xrun_tensor plain = test_tensor(self, XRUN_F32, 4, 1);
    xrun_comm other = 0;
    assert_ok(xrun_comm_split(self->context, self->world, 0, 0, &other));
    assert_ok(xrun_all_reduce(self->context, other, &x, NULL, &with_nccl));
    if (self->rank == 0) {
        setenv("FAKE_NCCL_STUCK", "1", 1);
        assert_ok(xrun_set_timeout(self->context, 0.2));
        assert_ok(xrun_all_reduce(self->context, other, &x, NULL, &with_nccl));
        assert_ok(xrun_buffer_close(self->context, plain.buffer));
        assert_fails(xrun_sync(self->context), XRUN_ERROR_TIMEOUT, "rank 1 did not arrive");
        assert_ok(xrun_sync(self->context));
        assert_called_in_order((const char *[]){"ncclCommRevoke", "cuMemFree", NULL});
    }
    assert_ok(xrun_barrier(self->context, self->world));
    assert_nothing_leaks(self);
}

static void a_timeout_releases_nccls_kernels(void **state)
{
    on_fake_gpus(2, absent_peer);
}

static void peer_aborts_after_the_launch(test_rank *self)
{
    xrun_tensor x = test_window(self, XRUN_F32, 4, 1);
    xrun_comm other = 0;
    assert_ok(xrun_comm_split(self->context, self->world, 0, 0, &other));
    assert_ok(xrun_all_reduce(self->context, other, &x, NULL, NULL));
    assert_ok(xrun_barrier(self->context, self->world));
    if (self->rank == 1)
        assert_ok(xrun_comm_abort(self->context, other));
    assert_ok(xrun_barrier(self->context, self->world));
    if (self->rank == 0)
        assert_fails(xrun_sync(self->context), XRUN_ERROR_PEER, "rank 1");
    assert_ok(xrun_sync(self->context));
}

static void work_that_ends_beside_an_abort_is_not_trusted(void **state)
{
    on_fake_gpus(2, peer_aborts_after_the_launch);
}

static void slow_peer(test_rank *self)
{
    xrun_tensor x = test_window(self, XRUN_F32, 4, 1);
    assert_ok(xrun_all_reduce(self->context, self->world, &x, NULL, &with_nccl));
    assert_ok(xrun_set_timeout(self->context, 1));
    for (int call = 0; call < 8; call++) {
        assert_ok(xrun_sleep(self->context, self->rank == 1 ? 0.2 : 0));
        assert_ok(xrun_all_reduce(self->context, self->world, &x, NULL, &with_nccl));
    }
    driver->busy_until = self->rank == 0 ? xrun_now() + 2.2 : 0;
    assert_ok(xrun_sync(self->context));
}

static void the_timeout_is_for_one_call_and_not_for_the_queue(void **state)
{
    on_fake_gpus(2, slow_peer);
}

static void queues_behind_a_missing_peer(test_rank *self)
{
    xrun_tensor x = test_window(self, XRUN_F32, 4, 1);
    xrun_comm other = 0;
    assert_ok(xrun_comm_split(self->context, self->world, 0, 0, &other));
    assert_ok(xrun_all_reduce(self->context, other, &x, NULL, &with_nccl));
    if (self->rank == 0) {
        assert_ok(xrun_set_timeout(self->context, 0.2));
        xrun_status status = xrun_all_reduce(self->context, other, &x, NULL, &with_nccl);
        for (int launch = 0; launch < 300 && status == XRUN_OK; launch++)
            status = xrun_tensor_fill(self->context, &x, 1, 0);
        assert_fails(status, XRUN_ERROR_TIMEOUT, "rank 1 did not arrive");
    }
    assert_ok(xrun_barrier(self->context, self->world));
}

static void local_work_cannot_fill_the_queue_behind_a_missing_peer(void **state)
{
    on_fake_gpus(2, queues_behind_a_missing_peer);
}

static void uneven_group(test_rank *self)
{
    xrun_tensor x = test_window(self, XRUN_F32, 4, 1);
    xrun_tensor y = test_tensor(self, XRUN_F32, 4, 1);
    assert_ok(xrun_group_begin(self->context));
    if (self->rank < 2)
        assert_ok(
            (self->rank == 0 ? xrun_send : xrun_recv)(self->context, self->world, &y, 1 - self->rank, 0));
    assert_ok(xrun_all_reduce(self->context, self->world, &x, NULL, NULL));
    assert_ok(xrun_group_end(self->context));
    assert_string_equal(xrun_last_path(self->context), "oneshot");
    assert_int_equal(self->rank < 2, strstr(driver->calls, "ncclGroupEnd") != NULL);
}

static void ranks_pick_one_algorithm_whatever_else_they_group(void **state)
{
    on_fake_gpus(3, uneven_group);
}

static void differing_counts(test_rank *self)
{
    xrun_tensor x = test_tensor(self, XRUN_F32, 4 + (uint64_t)self->rank, 1);
    assert_fails(xrun_all_reduce(self->context, self->world, &x, NULL, &with_nccl), XRUN_ERROR_MISMATCH,
                 "count");
    assert_null(strstr(driver->calls, "ncclAllReduce"));
    assert_nothing_leaks(self);
}

static void a_mismatch_never_reaches_nccl(void **state)
{
    on_fake_gpus(2, differing_counts);
}

static void leaves_everything_open(test_rank *self)
{
    xrun_tensor x = test_window(self, XRUN_F32, 4, 1);
    xrun_graph graph = 0;
    assert_ok(xrun_graph_begin(self->context));
    assert_ok(xrun_all_reduce(self->context, self->world, &x, NULL, &with_nccl));
    assert_ok(xrun_graph_end(self->context, &graph));
    driver->calls[0] = '\0';
    assert_nothing_leaks(self);
    assert_called_in_order((const char *[]){"cuGraphExecDestroy", "ncclCommWindowDeregister", "cuMemUnmap",
                                            "cuMemRelease", "ncclCommDestroy", NULL});
}

static void teardown_goes_graphs_windows_memory_communicator(void **state)
{
    on_fake_gpus(2, leaves_everything_open);
}

static void reuse_on_another_stream(test_rank *self)
{
    xrun_stream side = 0;
    xrun_tensor first = test_window(self, XRUN_F32, 4, 1);
    assert_ok(xrun_stream_create(self->context, &side));
    assert_ok(xrun_tensor_fill(self->context, &first, 2, side));
    assert_ok(xrun_buffer_close(self->context, first.buffer));
    driver->calls[0] = '\0';
    xrun_tensor second = test_window(self, XRUN_F32, 4, 3);
    assert_string_equal(driver->calls, "cuStreamWaitEvent ");
    assert_ok(xrun_buffer_close(self->context, second.buffer));
    test_window(self, XRUN_F32, 4, 3);
    assert_string_equal(driver->calls, "cuStreamWaitEvent ");
}

static void a_reused_window_waits_for_other_streams_only(void **state)
{
    on_fake_gpus(2, reuse_on_another_stream);
}

static void shared_gpu(test_rank *self)
{
    xrun_info info = {.struct_size = sizeof(info)};
    assert_ok(xrun_get_info(self->context, &info));
    assert_int_equal(info.ranks_per_device, self->size);
    assert_string_equal(info.nccl_mode, planted);
    assert_int_equal(strcmp(planted, "sockets") == 0, getenv("NCCL_HOSTID") != NULL);
    assert_string_equal(getenv("NCCL_MAX_CTAS"), "3");
    assert_string_equal(getenv("NCCL_CGA_CLUSTER_SIZE"), "0");
}

static void ranks_that_share_a_gpu_pick_the_mode_that_nccl_allows(void **state)
{
    setenv("FAKE_CUDA_GPUS", "1", 1);
    setenv("NCCL_MAX_CTAS", "3", 1);
    planted = "multi-rank";
    on_fake_gpus(3, shared_gpu);
    planted = "sockets";
    setenv("FAKE_NCCL_VERSION", "22809", 1);
    on_fake_gpus(3, shared_gpu);
}

static void a_broken_gpu_is_an_error_and_an_absent_one_is_not(void **state)
{
    xrun_context *context = NULL;
    xrun_info info = {.struct_size = sizeof(info)};
    setenv("FAKE_CUDA_FAIL", "cuInit:999", 1);
    assert_fails(xrun_init(NULL, &context), XRUN_ERROR_BACKEND, "cuInit failed");
    unsetenv("FAKE_CUDA_FAIL");
    assert_fails(xrun_init(&(xrun_config){sizeof(xrun_config), .nccl_path = "/no/such/nccl"}, &context),
                 XRUN_ERROR_BACKEND, "cannot load NCCL");
    setenv("FAKE_CUDA_GPUS", "0", 1);
    assert_ok(xrun_init(NULL, &context));
    assert_ok(xrun_get_info(context, &info));
    assert_string_equal(info.backend, "host");
    xrun_destroy(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(multicast_uses_fabric_handles_only_where_they_work),
        TEST(a_failed_step_on_one_rank_unwinds_on_all),
        TEST(fabric_manager_faults_fall_back_or_are_retried),
        TEST(running_out_of_multicast_slots_is_explained),
        TEST(a_full_gpu_evicts_idle_windows_and_tries_again),
        TEST(gpus_without_peer_access_use_nccl_and_say_so),
        TEST(a_registration_that_nccl_does_not_honour_is_shown),
        TEST(a_failure_inside_nccl_fails_the_communicator),
        TEST(a_timeout_releases_nccls_kernels),
        TEST(work_that_ends_beside_an_abort_is_not_trusted),
        TEST(the_timeout_is_for_one_call_and_not_for_the_queue),
        TEST(local_work_cannot_fill_the_queue_behind_a_missing_peer),
        TEST(ranks_pick_one_algorithm_whatever_else_they_group),
        TEST(a_mismatch_never_reaches_nccl),
        TEST(teardown_goes_graphs_windows_memory_communicator),
        TEST(a_reused_window_waits_for_other_streams_only),
        TEST(ranks_that_share_a_gpu_pick_the_mode_that_nccl_allows),
        TEST(a_broken_gpu_is_an_error_and_an_absent_one_is_not),
    };
    return cmocka_run_group_tests(tests, load_fake_driver, NULL);
}
