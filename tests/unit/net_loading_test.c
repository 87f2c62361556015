#include "net/name_filter.h"
#include "net/nccl_release.h"
#include "support/net_plugins.h"
#include "support/unit.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static xrun_net *open_net(const char *name)
{
    xrun_net *net = NULL;
    assert_ok(xrun_net_open(name, NULL, &net));
    return net;
}

static xrun_net_info info_of(const xrun_net *net)
{
    xrun_net_info info = {.struct_size = sizeof(info)};
    assert_ok(xrun_net_get_info(net, &info));
    return info;
}

static void assert_witnessed(const xrun_net_device *device, int abi)
{
    assert_string_equal(device->name, "second");
    assert_string_equal(device->pci_path, "/sys/devices/pci0000:00/0000:00:07.0");
    assert_true(device->guid == 0xfedcba9876543210 && device->latency_us == 1.5F);
    assert_true(device->memory == 7 && device->speed_mbps == 400000 && device->port == 11);
    assert_true(device->max_connections == 12 && device->max_grouped_receives == 13);
    assert_int_equal(device->offload_type, abi >= 7 ? 1 : 0);
    assert_int_equal(device->offload_version, abi >= 7 ? 7 : 0);
    assert_int_equal(device->global_registration, abi >= 8 ? 14 : 0);
    assert_int_equal(device->force_flush, abi >= 9 ? 15 : 0);
    assert_int_equal(device->member_count, abi >= 12 ? 8 : abi >= 9 ? 4 : 1);
    for (int i = 0; i < device->member_count; i++)
        assert_int_equal(device->members[i], abi >= 9 ? 20 + i : 1);
    assert_int_equal(device->max_p2p_bytes, UINT64_C(1) << (abi >= 9 ? 40 : 30));
    assert_int_equal(device->max_collective_bytes, UINT64_C(1) << (abi >= 9 ? 39 : 29));
    assert_int_equal(device->max_multi_request, abi >= 11 ? 16 : 1);
    assert_true(abi >= 12 ? device->rail == 17 && device->plane == 18
                          : device->rail == -1 && device->plane == -1);
}

static void reads_every_property_at_every_version(void **state)
{
    for (int abi = 6; abi <= 12; abi++) {
        char path[512];
        snprintf(path, sizeof(path), FIXTURE("witness-v%d"), abi);
        xrun_net *net = open_net(path);
        xrun_net_info info = info_of(net);
        assert_true(info.abi == abi && info.collnet_abi == abi && info.exported_abis == 1U << abi);
        assert_true(info.device_count == 2 && info.collnet_device_count == 2);
        assert_string_equal(info.collnet_name, "WitnessColl");

        xrun_net_device device = {.struct_size = sizeof(device)};
        assert_ok(xrun_net_get_device(net, 1, &device));
        assert_witnessed(&device, abi);
        assert_ok(xrun_net_get_collnet_device(net, 1, &device));
        assert_witnessed(&device, abi);
        assert_fails(xrun_net_get_device(net, 2, &device), XRUN_ERROR_ARGUMENT, "no device 2");
        xrun_net_close(net);
    }
}

static void initialises_old_versions_once_and_unloads_with_the_last_close(void **state)
{
    const char *path = FIXTURE("witness-v10");
    xrun_net *first = open_net(path);
    xrun_net *second = open_net(path);
    assert_true(counter(path, "net_inits") == 1 && counter(path, "collnet_inits") == 1);
    xrun_net_close(first);
    assert_true(is_loaded(path));
    xrun_net_close(second);
    assert_false(is_loaded(path));

    xrun_net *again = open_net(path);
    assert_int_equal(counter(path, "net_inits"), 1);
    xrun_net_close(again);
}

static void *open_and_close(void *path)
{
    for (int i = 0; i < 50; i++) {
        xrun_net *net = NULL;
        if (xrun_net_open(path, NULL, &net) != XRUN_OK)
            return path;
        xrun_net_close(net);
    }
    return NULL;
}

static void open_from_many_threads(char *path)
{
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, open_and_close, path), 0);
    for (int i = 0; i < 4; i++) {
        void *failure = NULL;
        pthread_join(threads[i], &failure);
        assert_null(failure);
    }
}

static void pairs_each_context_with_a_finalize_across_threads(void **state)
{
    char path[] = FIXTURE("witness-v11");
    xrun_net *held = open_net(path);
    open_from_many_threads(path);
    assert_true(counter(path, "net_inits") == 201 && counter(path, "net_finalizes") == 200);
    assert_true(counter(path, "collnet_inits") == 201 && counter(path, "collnet_finalizes") == 200);
    xrun_net_close(held);
    open_from_many_threads(path);
    assert_false(is_loaded(path));
}

static void unloads_what_it_cannot_use(void **state)
{
    xrun_net *net = NULL;
    assert_fails(xrun_net_open(FIXTURE("init_fails"), NULL, &net), XRUN_ERROR_BACKEND,
                 "no provider was found");
    assert_fails(xrun_net_open(FIXTURE("no_devices"), NULL, &net), XRUN_ERROR_BACKEND, "reports 0 devices");
    assert_fails(xrun_net_open(FIXTURE("v4"), NULL, &net), XRUN_ERROR_FILE, "ABI v4, none of v6 to v12");
    assert_false(is_loaded(FIXTURE("init_fails")) || is_loaded(FIXTURE("no_devices")) ||
                 is_loaded(FIXTURE("v4")));
    assert_null(net);
}

static void follows_the_rules_for_names(void **state)
{
    xrun_net *net = NULL;
    assert_fails(xrun_net_open("absent", NULL, &net), XRUN_ERROR_FILE, "no libnccl-net-absent.so");
    assert_fails(xrun_net_open("libabsent.so", NULL, &net), XRUN_ERROR_FILE, "no libabsent.so");
    assert_fails(xrun_net_open("absent.so", NULL, &net), XRUN_ERROR_FILE, "no libnccl-net-absent.so.so");
    assert_fails(xrun_net_open("./absent", NULL, &net), XRUN_ERROR_FILE, "no file ./absent");
    assert_fails(xrun_net_open("stat", NULL, &net), XRUN_ERROR_FILE, "the program itself exports no");
    assert_fails(xrun_net_open(XRUN_SOURCE_DIR "/CMakeLists.txt", NULL, &net), XRUN_ERROR_FILE,
                 "cannot load");
    assert_fails(xrun_net_open("", NULL, &net), XRUN_ERROR_ARGUMENT, "1 to 254 characters");
}

static void takes_the_newest_version_or_the_one_asked_for(void **state)
{
    xrun_net *net = open_net(EXAMPLE("tcp"));
    assert_true(info_of(net).abi == 12 && info_of(net).collnet_abi == 0);
    xrun_net_close(net);

    xrun_net_options options = {.struct_size = sizeof(options), .abi = 8, .nccl_version = 22809};
    assert_ok(xrun_net_open(EXAMPLE("tcp"), &options, &net));
    assert_true(info_of(net).abi == 8 && info_of(net).nccl_abi == 11);
    xrun_net_close(net);
    assert_fails(xrun_net_open(EXAMPLE("tcp-v9"), &options, &net), XRUN_ERROR_FILE, "ABI v9, not v8");
    options.abi = 5;
    assert_fails(xrun_net_open(EXAMPLE("tcp"), &options, &net), XRUN_ERROR_ARGUMENT, "from 6 to 12");
}

static void knows_what_each_nccl_release_picks(void **state)
{
    static const int newest[][2] = {{21805, 6},  {21901, 7},  {22304, 8},  {22501, 9},
                                    {22707, 10}, {22907, 11}, {23003, 12}, {0, 12}};
    for (size_t i = 0; i < sizeof(newest) / sizeof(newest[0]); i++)
        assert_int_equal(xr_nccl_picks_abi(newest[i][0], UINT32_MAX), newest[i][1]);
    assert_int_equal(xr_nccl_picks_abi(22501, 1U << 5), 5);
    assert_int_equal(xr_nccl_picks_abi(22602, 1U << 5), 0);
}

static void assert_states(const xrun_net_list *list, const char *expected)
{
    char initials[17] = "";
    for (int i = 0; expected[i] != '\0'; i++) {
        xrun_net_candidate candidate = {.struct_size = sizeof(candidate)};
        assert_ok(xrun_net_list_get_candidate(list, i, &candidate));
        initials[i] = xrun_net_state_name(candidate.state)[0];
    }
    assert_string_equal(initials, expected);
}

static void assert_selects(xrun_net_list *list, const char *wanted, const char *name)
{
    xrun_net *net = NULL;
    assert_ok(xrun_net_list_select(list, wanted, &net));
    xrun_net_info info = info_of(net);
    assert_string_equal(info.name, name);
    xrun_net_close(net);
}

static void keeps_states_while_it_falls_back(void **state)
{
    xrun_net_list *list = NULL;
    xrun_net *net = NULL;
    assert_ok(
        xrun_net_list_create(FIXTURE("init_fails") ",," EXAMPLE("tcp") "," FIXTURE("gdr"), NULL, &list));
    assert_states(list, "uuuuu");
    assert_selects(list, "sOcKeT", "Socket");
    assert_states(list, "uuuue");
    assert_selects(list, NULL, "TCP");
    assert_states(list, "dedue");
    assert_selects(list, "tcp", "TCP");
    assert_fails(xrun_net_list_select(list, "gdr", &net), XRUN_ERROR_BACKEND, "another plugin won");
    assert_fails(xrun_net_list_select(list, "nothing", &net), XRUN_ERROR_FILE, "is called nothing");
    xrun_net_list_destroy(list);

    assert_ok(xrun_net_list_create(FIXTURE("bad_offload"), NULL, &list));
    assert_selects(list, NULL, "Socket");
    assert_states(list, "dde");
    xrun_net_list_destroy(list);
}

static void retries_a_failed_load(void **state)
{
    char path[64];
    snprintf(path, sizeof(path), "/tmp/xrun-late-plugin-%d.so", (int)getpid());
    xrun_net_list *list = NULL;
    assert_ok(xrun_net_list_create(path, NULL, &list));
    assert_selects(list, NULL, "Socket");
    assert_int_equal(symlink(EXAMPLE("tcp"), path), 0);
    assert_selects(list, NULL, "TCP");
    unlink(path);
    xrun_net_list_destroy(list);
}

static void assert_lists(const char *plugins, int count, const char *note)
{
    xrun_net_list *list = NULL;
    xrun_net_list_info info = {.struct_size = sizeof(info)};
    assert_ok(xrun_net_list_create(plugins, NULL, &list));
    assert_ok(xrun_net_list_get_info(list, &info));
    assert_int_equal(info.count, count + 2);
    assert_contains(info.notes, note);
    xrun_net_list_destroy(list);
}

static void limits_lists_as_nccl_does(void **state)
{
    char long_name[300] = "a,";
    memset(long_name + 2, 'x', 255);
    assert_lists("NONE", 0, "");
    assert_lists("", 0, "");
    assert_lists("none,a", 2, "");
    assert_lists("a,b,c,d,e,f,g,h,i,j,k,l,m,n,o", 14, "after the first 14");
    assert_lists(long_name, 1, "over 254 characters");
}

static void filters_device_names(void **state)
{
    assert_true(xr_name_filter_accepts("", "eth0", -1));
    assert_true(xr_name_filter_accepts("ib,eth", "eth0", -1));
    assert_true(xr_name_filter_accepts("mlx5_1", "mlx5_10", 1));
    assert_false(xr_name_filter_accepts("=mlx5_1", "mlx5_10", 1));
    assert_true(xr_name_filter_accepts("^=mlx5_1", "mlx5_10", 1));
    assert_false(xr_name_filter_accepts("^docker,lo", "lo", -1));
    assert_true(xr_name_filter_accepts("mlx5_0:1,mlx5_1:2", "mlx5_1", 2));
    assert_false(xr_name_filter_accepts("mlx5_0:1,mlx5_1:2", "mlx5_1", 1));
    assert_true(xr_name_filter_accepts(",:1,mlx5_1::0:3", "mlx5_1", 2));
    assert_false(xr_name_filter_accepts("^", "eth0", -1));
}

int main(void)
{
    setenv("NCCL_IB_DISABLE", "1", 1);
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    setenv("NCCL_NET_PLUGIN", "none", 1);
    unsetenv("NCCL_NET");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_every_property_at_every_version),
        cmocka_unit_test(initialises_old_versions_once_and_unloads_with_the_last_close),
        cmocka_unit_test(pairs_each_context_with_a_finalize_across_threads),
        cmocka_unit_test(unloads_what_it_cannot_use),
        cmocka_unit_test(follows_the_rules_for_names),
        cmocka_unit_test(takes_the_newest_version_or_the_one_asked_for),
        cmocka_unit_test(knows_what_each_nccl_release_picks),
        cmocka_unit_test(keeps_states_while_it_falls_back),
        cmocka_unit_test(retries_a_failed_load),
        cmocka_unit_test(limits_lists_as_nccl_does),
        cmocka_unit_test(filters_device_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
