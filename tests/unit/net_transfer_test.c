#include "net/endpoint.h"
#include "support/net_plugins.h"
#include "support/unit.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static xrun_net *open_net(const char *path, int abi)
{
    xrun_net *net = NULL;
    assert_ok(xrun_net_open(path, &(xrun_net_options){sizeof(xrun_net_options), .abi = abi}, &net));
    return net;
}

static xrun_net_region *region_on(xrun_net_endpoint *end, void *data, size_t bytes, xrun_net_memory kind)
{
    xrun_net_region *region = NULL;
    assert_ok(
        xrun_net_register(end, &(xrun_net_buffer){sizeof(xrun_net_buffer), data, bytes, kind}, &region));
    return region;
}

static int lowest_free_descriptor(void)
{
    int fd = dup(STDERR_FILENO);
    close(fd);
    return fd;
}

static void moves_data_at_every_version(void **state)
{
    int free_before = lowest_free_descriptor();
    for (int abi = 6; abi <= 12; abi++) {
        xrun_net *net = open_net(EXAMPLE("tcp"), abi);
        xrun_net_speed speed = {.struct_size = sizeof(speed)};
        assert_ok(xrun_net_loopback(net, 0, &speed));
        assert_true(speed.latency_us > 0 && speed.bandwidth_gb_per_s > 0);
        xrun_net_close(net);
    }
    assert_int_equal(lowest_free_descriptor(), free_before);
}

static void keeps_order_when_the_plugin_puts_calls_off(void **state)
{
    enum { MESSAGES = 100, ROOM = 3000 };
    static unsigned char sent[MESSAGES][ROOM];
    static unsigned char received[MESSAGES][ROOM];
    xrun_net *net = open_net(FIXTURE("reluctant"), 0);
    xr_net_loop loop;
    assert_ok(xr_net_loop_open(net, 1, &loop));
    xrun_net_region *source = region_on(loop.sender, sent, sizeof(sent), 0);
    xrun_net_region *target = region_on(loop.receiver, received, sizeof(received), 0);

    unsigned seed = 5;
    size_t sizes[MESSAGES];
    xrun_net_request *requests[MESSAGES];
    for (size_t i = 0; i < MESSAGES; i++) {
        sizes[i] = i % 7 ? (size_t)rand_r(&seed) % ROOM : 0;
        memset(sent[i], (int)i + 1, sizes[i]);
        assert_ok(xrun_net_send(source, i * ROOM, sizes[i], &requests[i]));
    }
    for (size_t i = 0; i < MESSAGES; i++)
        assert_ok(xrun_net_recv(target, i * ROOM, ROOM, &requests[i]));
    for (size_t i = MESSAGES; i-- > 0;) {
        uint64_t bytes = 0;
        assert_ok(xrun_net_wait(requests[i], &bytes));
        assert_int_equal(bytes, sizes[i]);
    }
    assert_memory_equal(sent, received, sizeof(sent));
    assert_fails(xrun_net_deregister(source), XRUN_ERROR_ARGUMENT, "in use");
    assert_ok(xr_net_loop_close(&loop, XRUN_OK));
    assert_int_equal(counter(FIXTURE("reluctant"), "open_regions"), 0);
    xrun_net_close(net);
}

static void flushes_after_receiving_into_gpu_memory(void **state)
{
    char data[2][8] = {"payload"};
    xrun_net *net = open_net(FIXTURE("gdr"), 0);
    xr_net_loop loop;
    assert_ok(xr_net_loop_open(net, 0, &loop));
    xrun_net_region *source = region_on(loop.sender, data[0], 8, XRUN_NET_GPU);
    xrun_net_region *target = region_on(loop.receiver, data[1], 8, XRUN_NET_GPU);
    for (int bytes = 0; bytes <= 8; bytes += 8) {
        xrun_net_request *request = NULL;
        assert_ok(xrun_net_send(source, 0, bytes, &request));
        assert_ok(xrun_net_recv(target, 0, 8, &request));
        assert_ok(xrun_net_wait(request, NULL));
        assert_int_equal(counter(FIXTURE("gdr"), "flushes"), bytes > 0);
    }
    assert_string_equal(data[1], "payload");
    xrun_net_close(net);
}

static xrun_net_gdr try_gdr(const char *path, int device, int dma_buf)
{
    static char stand_in[4096];
    xrun_gpu_sample sample = {sizeof(sample), 3, stand_in, sizeof(stand_in), dma_buf, "old kernel"};
    xrun_net_gdr gdr = {.struct_size = sizeof(gdr)};
    xrun_net *net = open_net(path, 0);
    assert_ok(xrun_net_try_gdr(net, device, &sample, &gdr));
    assert_true(gdr.gpu == 3 && gdr.device == device && TAILQ_EMPTY(&net->endpoints));
    assert_int_equal(counter(path, "open_regions"), 0);
    xrun_net_close(net);
    return gdr;
}

static void tells_advertised_from_registered(void **state)
{
    xrun_net_gdr gdr = try_gdr(FIXTURE("gdr"), 0, STDERR_FILENO);
    assert_true(gdr.registers == XRUN_NET_PASSED && gdr.registers_dma_buf == XRUN_NET_PASSED);

    gdr = try_gdr(FIXTURE("gdr"), 1, STDERR_FILENO);
    assert_true(gdr.advertised == XRUN_NET_HOST && gdr.registers == XRUN_NET_NOT_TRIED);

    gdr = try_gdr(FIXTURE("gdr"), 0, -1);
    assert_true(gdr.registers == XRUN_NET_PASSED && gdr.registers_dma_buf == XRUN_NET_FAILED);
    assert_string_equal(gdr.why, "the GPU gives no dma-buf: old kernel");

    gdr = try_gdr(FIXTURE("gdr_refused"), 0, STDERR_FILENO);
    assert_true((gdr.advertised & XRUN_NET_GPU) && gdr.registers == XRUN_NET_FAILED);
    assert_contains(gdr.why, "on the sending end, regMr returned ncclSystemError: ibv_reg_mr failed");

    gdr = try_gdr(FIXTURE("gdr_sender_only"), 0, STDERR_FILENO);
    assert_true(gdr.registers == XRUN_NET_FAILED && gdr.registers_dma_buf == XRUN_NET_FAILED);
    assert_contains(gdr.why, "on the receiving end, regMrDmaBuf returned");
}

static int call(const struct sockaddr_in *address, const char *words)
{
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(connect(fd, (const struct sockaddr *)address, sizeof(*address)), 0);
    assert_int_equal(write(fd, words, strlen(words)), strlen(words));
    return fd;
}

static void the_example_listens_on_loopback_and_ignores_strays(void **state)
{
    xrun_net *net = open_net(EXAMPLE("tcp"), 0);
    union {
        struct sockaddr_in address;
        char bytes[XRUN_NET_HANDLE_BYTES];
    } handle;
    xr_net_loop loop;
    assert_ok(xrun_net_listen(net, 0, &handle, &loop.listener));
    assert_int_equal(ntohl(handle.address.sin_addr.s_addr), INADDR_LOOPBACK);
    int strays[] = {call(&handle.address, ""), call(&handle.address, "hi"),
                    call(&handle.address, "wrong token")};

    char data[2][8] = {"payload"};
    xrun_net_request *request = NULL;
    assert_ok(xrun_net_accept(loop.listener, &loop.receiver));
    assert_ok(xrun_net_connect(net, 0, &handle, &loop.sender));
    assert_ok(xrun_net_send(region_on(loop.sender, data[0], 8, 0), 0, 8, &request));
    assert_ok(xrun_net_recv(region_on(loop.receiver, data[1], 8, 0), 0, 8, &request));
    assert_ok(xrun_net_wait(request, NULL));
    assert_string_equal(data[1], "payload");
    for (int i = 0; i < 3; i++)
        close(strays[i]);
    xrun_net_close(net);
}

static void a_probe_leaves_nothing_in_its_caller(void **state)
{
    int free_before = lowest_free_descriptor();
    xrun_net_options options = {.struct_size = sizeof(options), .timeout = 0.2};
    xrun_net_list *list = NULL;
    assert_ok(xrun_net_list_create(FIXTURE("hangs") "," FIXTURE("crashes"), &options, &list));
    assert_ok(xrun_net_list_probe(list));
    xrun_net_candidate candidate = {.struct_size = sizeof(candidate)};
    assert_ok(xrun_net_list_get_candidate(list, 0, &candidate));
    assert_int_equal(candidate.verdict, XRUN_NET_TIMED_OUT);
    xrun_net_list_destroy(list);

    assert_true(waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD);
    assert_false(is_loaded(FIXTURE("hangs")));
    assert_int_equal(lowest_free_descriptor(), free_before);
}

int main(void)
{
    unsetenv("NCCL_TCP_ADDRESS");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(moves_data_at_every_version),
        cmocka_unit_test(keeps_order_when_the_plugin_puts_calls_off),
        cmocka_unit_test(flushes_after_receiving_into_gpu_memory),
        cmocka_unit_test(tells_advertised_from_registered),
        cmocka_unit_test(the_example_listens_on_loopback_and_ignores_strays),
        cmocka_unit_test(a_probe_leaves_nothing_in_its_caller),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
