/*
 * MPI's side of latency.lua, by the same method: for each size in bytes among the arguments, prints the size
 * and the microseconds that an f32 sum takes, on the slowest rank, as the median of the samples.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { SAMPLES = 41, MAX_CALLS = 100000 };
static const double SAMPLE_SECONDS = 1e-3;

static double seconds_per_call(const float *send, float *recv, int count, int calls)
{
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (int call = 0; call < calls; call++)
        MPI_Allreduce(send, recv, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    double seconds = (MPI_Wtime() - start) / calls;
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
}

static int ascending(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static double median_seconds(const float *send, float *recv, int count)
{
    int calls = 1;
    seconds_per_call(send, recv, count, calls);
    while (calls < MAX_CALLS && seconds_per_call(send, recv, count, calls) * calls < SAMPLE_SECONDS)
        calls *= 2;

    double samples[SAMPLES];
    for (int i = 0; i < SAMPLES; i++)
        samples[i] = seconds_per_call(send, recv, count, calls);
    qsort(samples, SAMPLES, sizeof samples[0], ascending);
    return samples[SAMPLES / 2];
}

/* Negative if there is no memory for it, or the sum is wrong. */
static double measure(int count, int rank, int ranks)
{
    float *send = calloc((size_t)count, sizeof *send), *recv = calloc((size_t)count, sizeof *recv);
    double seconds = -1;
    if (send && recv) {
        for (int i = 0; i < count; i++)
            send[i] = (float)(rank + 1);
        seconds = median_seconds(send, recv, count);
        if (2 * recv[count - 1] != (float)(ranks * (ranks + 1)))
            seconds = -1;
    }
    free(send);
    free(recv);
    return seconds;
}

int main(int argc, char **argv)
{
    int rank = 0, ranks = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    for (int i = 1; i < argc; i++) {
        long count = strtol(argv[i], NULL, 10) / (long)sizeof(float);
        double seconds = count > 0 && count < 1L << 30 ? measure((int)count, rank, ranks) : -1;
        if (seconds < 0) {
            fprintf(stderr, "cannot sum %s bytes\n", argv[i]);
            MPI_Abort(MPI_COMM_WORLD, 1);
        }
        if (rank == 0)
            printf("%s %.4f\n", argv[i], seconds * 1e6);
    }
    MPI_Finalize();
    return 0;
}
