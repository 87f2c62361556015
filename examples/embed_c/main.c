/*
 * xrun inside a C program that starts its own ranks and brings its own rendezvous, as one under MPI would.
 * It runs a fused NVFP4 GEMM + all-reduce from a graph, on the GPU if there is one.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xrun/xrun.h>

enum { RANKS = 2, M = 4, N = 64, K = 256 };

#define TRY(call)                                                                                            \
    do {                                                                                                     \
        xrun_status status_ = (call);                                                                        \
        if (status_ != XRUN_OK)                                                                              \
            return status_;                                                                                  \
    } while (0)

typedef struct {
    int rank;
    int socket;
} place;

/* With MPI, this would be one call of MPI_Allgather. */
static int all_gather(void *user, const void *mine, void *all, size_t bytes)
{
    const place *self = user;
    char *slots = all;
    memcpy(slots + (size_t)self->rank * bytes, mine, bytes);
    return send(self->socket, mine, bytes, MSG_NOSIGNAL) != (ssize_t)bytes ||
           recv(self->socket, slots + (size_t)(1 - self->rank) * bytes, bytes, MSG_WAITALL) != (ssize_t)bytes;
}

static xrun_status make_tensor(xrun_context *context, xrun_dtype dtype, uint64_t count, xrun_tensor *tensor)
{
    *tensor = (xrun_tensor){.struct_size = sizeof(*tensor), .count = count, .dtype = dtype};
    return xrun_buffer_create(context, count * xrun_dtype_size(dtype), &tensor->buffer);
}

typedef struct {
    xrun_tensor codes;
    xrun_tensor scales;
    xrun_matrix matrix;
} operand;

/* A `rows` x K matrix in NVFP4 with `value` everywhere. */
static xrun_status make_operand(xrun_context *context, uint64_t rows, double value, operand *result)
{
    xrun_tensor dense;
    TRY(make_tensor(context, XRUN_BF16, rows * K, &dense));
    TRY(xrun_tensor_fill(context, &dense, value, 0));
    TRY(make_tensor(context, XRUN_U8, rows * K / 2, &result->codes));
    TRY(make_tensor(context, XRUN_E4M3, xrun_nvfp4_scale_bytes(rows, K, XRUN_SCALES_LINEAR),
                    &result->scales));
    result->matrix = (xrun_matrix){
        .struct_size = sizeof(xrun_matrix),
        .rows = rows,
        .columns = K,
        .values = &result->codes,
        .scales = &result->scales,
    };
    TRY(xrun_nvfp4_global_scale(context, &dense, &result->matrix.global_scale));
    TRY(xrun_nvfp4_quantize(context, &result->matrix, &dense, 0));
    return xrun_buffer_close(context, dense.buffer);
}

static xrun_status run_layer(xrun_context *context, int rank, double *first)
{
    xrun_comm world = 0;
    operand a;
    operand b;
    TRY(xrun_world(context, &world));
    TRY(make_operand(context, M, rank + 1, &a));
    TRY(make_operand(context, N, 0.5, &b));

    xrun_window window = {.struct_size = sizeof(window)};
    TRY(xrun_window_acquire(context, world, (uint64_t)M * N * xrun_dtype_size(XRUN_BF16), false, &window));
    xrun_tensor out = {sizeof(out), .buffer = window.buffer, .count = (uint64_t)M * N, .dtype = XRUN_BF16};

    xrun_gemm gemm = 0;
    xrun_graph graph = 0;
    TRY(xrun_gemm_create(context, world, &(xrun_gemm_types){sizeof(xrun_gemm_types), .input = XRUN_NVFP4},
                         &gemm));
    TRY(xrun_graph_begin(context));
    TRY(xrun_gemm_run(context, gemm, &a.matrix, &b.matrix, &out, NULL));
    TRY(xrun_graph_end(context, &graph));
    TRY(xrun_graph_launch(context, graph, 0));

    uint16_t result[M * N];
    TRY(xrun_tensor_read(context, &out, result));
    return xrun_decode(XRUN_BF16, result, first, 1);
}

static int run_rank(place self)
{
    xrun_rendezvous rendezvous = {sizeof(rendezvous), .size = RANKS, .all_gather = all_gather, .user = &self};
    xrun_config config = {sizeof(config), .rank = self.rank, .rendezvous = &rendezvous,
                          .log = xrun_log_to_stderr};
    xrun_context *context = NULL;
    double first = 0;
    xrun_status status = xrun_init(&config, &context);
    if (status == XRUN_OK)
        status = run_layer(context, self.rank, &first);
    if (status == XRUN_OK) {
        printf("rank %d: out[0] = %g, by the path \"%s\"\n", self.rank, first, xrun_last_path(context));
    } else {
        fprintf(stderr, "rank %d: %s: %s\n", self.rank, xrun_status_name(status), xrun_last_error()->message);
        xrun_fail(context); /* so that the peer stops waiting */
    }
    xrun_destroy(context); /* closes whatever is still open, in order */
    return status == XRUN_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(void)
{
    int sockets[RANKS];
    /* CUDA does not survive a fork, so the ranks part before xrun_init. */
    pid_t child = socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0 ? fork() : -1;
    if (child < 0) {
        perror("cannot start the second rank");
        return EXIT_FAILURE;
    }
    int rank = child == 0;
    close(sockets[1 - rank]);
    int status = run_rank((place){rank, sockets[rank]});
    int child_status = 0;
    if (rank == 0 && (waitpid(child, &child_status, 0) < 0 || child_status != 0))
        return EXIT_FAILURE;
    return status;
}
