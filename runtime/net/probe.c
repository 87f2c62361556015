#include "net/probe.h"

#include <stdio.h>
#include <string.h>

/* Starting CUDA takes many seconds on a large node whose GPUs have gone to sleep. */
static const double steps_for_cuda = 6;

/* Lets a wait inside the child time out first, since it can say more than the watchdog. */
static const double watchdog_grace = 0.5;

typedef struct {
    const xr_net_source *source;
    const xr_net_options *options;
    bool with_gdr;
} probe_input;

typedef struct {
    xr_child *child;
    xrun_net *net;
    xr_net_report *report;
    double seconds; /* for a step */
} probe;

void xr_net_report_verdict(xr_net_report *report, xrun_net_verdict verdict)
{
    bool failed = verdict != XRUN_NET_OK && verdict != XRUN_NET_NO_VERDICT;
    report->verdict = verdict;
    snprintf(report->why, sizeof(report->why), "%s", failed ? xr_error_message() : "");
}

static bool passes(const probe *self, xrun_net_verdict verdict)
{
    self->report->facts = self->net->facts;
    xr_net_report_verdict(self->report, verdict);
    return verdict == XRUN_NET_OK;
}

static xrun_net_verdict move_data(const probe *self)
{
    const xr_net_facts *facts = &self->net->facts;
    for (int i = 0; i < facts->info.device_count; i++) {
        const char *name = facts->devices[i].name;
        xrun_net_speed *speed = &self->report->speeds[i];
        speed->struct_size = sizeof(*speed);
        xr_child_step(self->child, self->seconds + watchdog_grace, "moving data on device %d (%s)", i, name);
        xrun_status status = xrun_net_loopback(self->net, i, speed);
        if (status != XRUN_OK)
            return xr_verdict(status == XRUN_ERROR_TIMEOUT ? XRUN_NET_TIMED_OUT : XRUN_NET_TRANSFER_FAILED,
                              "device %d (%s): %s", i, name, xr_error_message());
    }
    return XRUN_NET_OK;
}

static void enter_cuda(const probe *self)
{
    self->report->inside_cuda = true;
    xr_child_step(self->child, self->seconds * steps_for_cuda, "calling CUDA");
}

static bool needs_sample(const xrun_net *net)
{
    for (int i = 0; i < net->facts.info.device_count; i++)
        if (net->facts.devices[i].memory & (XRUN_NET_GPU | XRUN_NET_DMA_BUF))
            return net->library != NULL;
    return false;
}

static xrun_status add_gdr_row(const probe *self, const xrun_gpu_info *gpu, const xrun_gpu_sample *sample,
                               int device)
{
    xr_net_report *report = self->report;
    if (report->gdr_count == XR_NET_GDR_ROWS_MAX)
        return xr_fail(XRUN_ERROR_UNSUPPORTED, "at most %d pairs of GPU and device are tried",
                       XR_NET_GDR_ROWS_MAX);
    report->inside_cuda = false;
    xr_child_step(self->child, self->seconds + watchdog_grace, "registering GPU %d's memory on device %d",
                  sample->gpu, device);
    xrun_net_gdr *row = &report->gdr[report->gdr_count];
    row->struct_size = sizeof(*row);
    XR_TRY(xrun_net_try_gdr(self->net, device, sample, row));
    row->driver_rdma = gpu->rdma;
    row->driver_dma_buf = gpu->dma_buf;
    report->gdr_count++;
    return XRUN_OK;
}

static xrun_status try_gpu(const probe *self, int index)
{
    xrun_gpu_info gpu = {.struct_size = sizeof(gpu)};
    xrun_gpu_sample sample = {.struct_size = sizeof(sample), .gpu = index, .dma_buf = -1};
    enter_cuda(self);
    XR_TRY(xrun_gpu_get_info(index, &gpu));
    if (needs_sample(self->net))
        XR_TRY(xrun_gpu_sample_open(index, &sample));
    xrun_status status = XRUN_OK;
    for (int device = 0; status == XRUN_OK && device < self->net->facts.info.device_count; device++)
        status = add_gdr_row(self, &gpu, &sample, device);
    enter_cuda(self);
    xrun_gpu_sample_close(&sample);
    return status;
}

static xrun_status try_every_gpu(const probe *self)
{
    xrun_gpu_driver driver = {.struct_size = sizeof(driver)};
    enter_cuda(self);
    XR_TRY(xrun_gpu_get_driver(&driver));
    for (int index = 0; index < driver.gpu_count; index++)
        XR_TRY(try_gpu(self, index));
    return XRUN_OK;
}

static void log_to_parent(void *user, const char *message)
{
    (void)user;
    dprintf(fileno(stdout), "%s\n", message);
}

/* A failed step returns without closing anything: the process is about to end, and closing could hang. */
static void run_steps(xr_child *child, const void *argument, void *result)
{
    const probe_input *input = argument;
    probe self = {.child = child, .report = result, .seconds = input->options->timeout};
    xr_library_after_fork();
    xrun_net_set_log(log_to_parent, NULL);
    if (xr_net_create(input->source, input->options, &self.net) != XRUN_OK) {
        xr_net_report_verdict(self.report, XRUN_NET_INIT_FAILED);
        return;
    }
    if (!passes(&self, xr_net_load(self.net)))
        return;
    xr_child_step(child, self.seconds, "initialising");
    if (!passes(&self, xr_net_start(self.net)))
        return;
    xr_child_step(child, self.seconds, "initialising its CollNet");
    xr_net_start_collnet(self.net);
    self.report->facts = self.net->facts;
    if (self.net->library != NULL && !passes(&self, move_data(&self)))
        return;
    if (input->with_gdr && try_every_gpu(&self) != XRUN_OK)
        snprintf(self.report->gdr_why, sizeof(self.report->gdr_why), "%s", xr_error_message());
    self.report->inside_cuda = false;
    xr_child_step(child, self.seconds, "closing");
    xrun_net_close(self.net);
}

xrun_status xr_net_probe(const xr_net_source *source, const xr_net_options *options, bool with_gdr,
                         xr_net_report *report)
{
    probe_input input = {source, options, with_gdr};
    xr_child_task task = {run_steps, &input, report, sizeof(*report), options->timeout};
    xr_child_outcome outcome;
    memset(report, 0, sizeof(*report));
    XR_TRY(xr_child_run(&task, &outcome));
    report->outcome = outcome;
    if (outcome.end == XR_CHILD_FINISHED)
        return XRUN_OK;
    if (report->inside_cuda) {
        snprintf(report->gdr_why, sizeof(report->gdr_why), "%s", outcome.why);
        return XRUN_OK;
    }
    report->verdict = outcome.end == XR_CHILD_CRASHED ? XRUN_NET_CRASHED : XRUN_NET_TIMED_OUT;
    snprintf(report->why, sizeof(report->why), "%s", outcome.why);
    return XRUN_OK;
}
