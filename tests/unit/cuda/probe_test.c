/* The context-free GPU trials, against the fake driver, which enforces the documented order of calls. */
#include "../../fixtures/fake_cuda/fake.h"
#include "support/unit.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>

static fake_state *driver;

static int check_for_leaks(void **state)
{
    unsetenv("FAKE_CUDA_FAIL");
    return driver->live;
}

static void reads_what_is_advertised(void **state)
{
    xrun_gpu_info info = {.struct_size = sizeof(info)};
    assert_ok(xrun_gpu_get_info(1, &info));
    assert_string_equal(info.bus_id, "0000:a1:00.0");
    assert_true(info.compute_capability == 90 && info.rdma && info.multicast && info.peers == 7);
    setenv("FAKE_CUDA_PEERS", "0", 1);
    assert_ok(xrun_gpu_get_info(1, &info));
    assert_int_equal(info.peers, 2);
    assert_fails(xrun_gpu_get_info(3, &info), XRUN_ERROR_ARGUMENT, "no GPU 3");
}

static void tries_fabric_handles(void **state)
{
    setenv("FAKE_CUDA_FABRIC", "1", 1);
    assert_fails(xrun_gpu_try_fabric(0), XRUN_ERROR_BACKEND, "cuMemCreate");
    setenv("FAKE_CUDA_FABRIC", "2", 1);
    assert_ok(xrun_gpu_try_fabric(0));
    setenv("FAKE_CUDA_FAIL", "cuMemImportFromShareableHandle:800", 1);
    assert_fails(xrun_gpu_try_fabric(0), XRUN_ERROR_BACKEND, "cuMemImportFromShareableHandle");
}

static void unwinds_multicast_from_each_step(void **state)
{
    static const char *const failures[][2] = {
        {"cuMulticastCreate:401", "cuMulticastCreate"},
        {"cuMulticastAddDevice:401", "cuMulticastAddDevice"},
        {"cuMemCreate:401", "cuMemCreate"},
        {"cuMulticastBindMem:401", "cuMulticastBindMem"},
    };
    assert_ok(xrun_gpu_try_multicast());
    for (size_t i = 0; i < sizeof(failures) / sizeof(failures[0]); i++) {
        setenv("FAKE_CUDA_FAIL", failures[i][0], 1);
        assert_fails(xrun_gpu_try_multicast(), XRUN_ERROR_BACKEND, failures[i][1]);
    }
}

static void gives_a_sample_with_or_without_a_dma_buf(void **state)
{
    xrun_gpu_sample sample = {.struct_size = sizeof(sample)};
    assert_ok(xrun_gpu_sample_open(2, &sample));
    int dma_buf = sample.dma_buf;
    assert_true(sample.bytes == 2 << 20 && fcntl(dma_buf, F_GETFD) >= 0);
    xrun_gpu_sample_close(&sample);
    xrun_gpu_sample_close(&sample);
    assert_int_equal(fcntl(dma_buf, F_GETFD), -1);

    setenv("FAKE_CUDA_FAIL", "cuMemGetHandleForAddressRange:1", 1);
    assert_ok(xrun_gpu_sample_open(0, &sample));
    assert_true(sample.dma_buf == -1 && sample.why[0] != '\0');
    xrun_gpu_sample_close(&sample);
}

int main(void)
{
    driver = dlsym(dlopen(XRUN_BUILD_DIR "/tests/fake_cuda/libcuda.so.1", RTLD_NOW), "fake");
    setenv("FAKE_CUDA_GPUS", "3", 1);
    setenv("FAKE_CUDA_MULTICAST", "1", 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(reads_what_is_advertised, check_for_leaks),
        cmocka_unit_test_teardown(tries_fabric_handles, check_for_leaks),
        cmocka_unit_test_teardown(unwinds_multicast_from_each_step, check_for_leaks),
        cmocka_unit_test_teardown(gives_a_sample_with_or_without_a_dma_buf, check_for_leaks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
