/*
 * Traces: one trace-event JSON file for all ranks, which Perfetto opens.
 *
 * Each rank keeps its latest events in a mapped file under PATH.parts/. The last process to leave merges
 * them into PATH and removes that folder, so a rank that is killed loses nothing.
 */

typedef struct xrun_trace_options {
    size_t struct_size;
    const char *path; /* NULL keeps the counters only */
    uint64_t events;  /* how many of its latest events a rank keeps; 0: XRUN_TRACE_EVENTS, or else 65536 */
    bool host_only;   /* do not time calls on the GPU, which takes two CUDA events each */
    bool collected;   /* a launcher holds an xrun_trace_collector for this path, so nothing is collective */
} xrun_trace_options;

/*
 * With a path, this is collective over the world. Without one (`options` may be NULL) it zeroes the counters,
 * and may be nested inside another trace, which carries on after the matching stop.
 */
xrun_status xrun_trace_start(xrun_context *context, const xrun_trace_options *options);

/* Collective if the start was; the file is complete on return. xrun_shutdown stops one without waiting. */
xrun_status xrun_trace_stop(xrun_context *context);

bool xrun_trace_active(xrun_context *context);

/* Named regions, nested up to 64 deep. One in a captured graph appears in each replay too. */
xrun_status xrun_trace_region_begin(xrun_context *context, const char *name);
xrun_status xrun_trace_region_end(xrun_context *context);

/* The successful calls of one operation on one rank. */
typedef struct xrun_trace_op {
    size_t struct_size;
    const char *name; /* "all_reduce", "send", "gemm_allreduce" and so on */
    uint64_t calls;
    uint64_t in_bytes; /* payload that the rank gave, and that it got */
    uint64_t out_bytes;
    uint64_t sent_bytes; /* traffic as a ring would carry it: a model, not a measurement */
    uint64_t received_bytes;
    uint64_t unsized_calls; /* of an unknown dtype: among the calls, but not the bytes */
    /* The rest is filled in by summaries only. */
    uint64_t failed_calls; /* not among the calls */
    uint64_t timed_calls;  /* those that the trace has device time for; the figures below cover these */
    double seconds;
    double wait_seconds;        /* the part that passed before the last rank arrived */
    double algorithm_bandwidth; /* the larger of in and out, in bytes per second of the rest of the time */
    double bus_bandwidth;       /* likewise for the larger of sent and received */
} xrun_trace_op;

/* Operations are numbered from 0 up to this count. */
int xrun_trace_op_count(void);

/* This rank's counters since the latest xrun_trace_start. They stay readable until the trace stops. */
xrun_status xrun_trace_counters(xrun_context *context, int op, xrun_trace_op *counters);

/*
 * For a launcher: open a collector before the ranks start and close it after they have ended, however they
 * ended. Closing writes the file, unless another process still has that path open; so a forked rank may close
 * its copy, before it starts tracing.
 *
 * Opening fails if PATH holds something other than a trace, if a killed job's parts are still there, or if
 * another job has it open. Processes are of one job if they have the same XRUN_TRACE_JOB, or without that,
 * if srun, mpirun or torchrun started them together.
 */
typedef struct xrun_trace_collector xrun_trace_collector;

xrun_status xrun_trace_collector_open(const char *path, xrun_trace_collector **collector);

/* Where the events go. NCCL programs that load xrun's profiler plugin take it from XRUN_TRACE_PARTS. */
const char *xrun_trace_collector_directory(const xrun_trace_collector *collector);

/* Whether any rank has recorded anything so far. */
bool xrun_trace_collector_has_events(const xrun_trace_collector *collector);

/* `ranks`, which may be NULL, gets the number of ranks written, or -1 if that was left to another process. */
xrun_status xrun_trace_collector_close(xrun_trace_collector *collector, int *ranks);

/* Writes PATH from the PATH.parts/ of a job whose processes were all killed. */
xrun_status xrun_trace_recover(const char *path, int *ranks);

/*
 * Summaries read xrun's traces and those of PyTorch's profiler, gzipped or not. Several files add up, and a
 * folder stands for its .json and .json.gz files.
 */
typedef struct xrun_trace_summary xrun_trace_summary;

xrun_status xrun_trace_summarize(const char *const *paths, size_t count, xrun_trace_summary **summary);
void xrun_trace_summary_destroy(xrun_trace_summary *summary);

typedef enum xrun_trace_split {
    XRUN_TRACE_BY_COMM = 1,
    XRUN_TRACE_BY_SIZE = 2,
    XRUN_TRACE_BY_REGION = 4,
} xrun_trace_split;

/* The same, with rows that are split by any of those flags. */
xrun_status xrun_trace_summarize_by(const char *const *paths, size_t count, unsigned split,
                                    xrun_trace_summary **summary);

/* Why the trace cannot tell whether there is a straggler, and so marks none; NULL if it can tell. */
const char *xrun_trace_summary_doubt(const xrun_trace_summary *summary);

typedef struct xrun_trace_rank {
    size_t struct_size;
    int rank;
    uint64_t dropped_events; /* their calls and bytes are still counted; their time is not */
    uint64_t matched_calls;  /* calls that were found on the other ranks too */
    uint64_t last_arrivals;  /* how many of those this rank was the last to reach */
    double late_seconds;     /* how long the others waited for its own work, and not for its waits */
    bool straggler;
} xrun_trace_rank;

/* Ranks are indexed from 0 up to this count, in ascending order. */
int xrun_trace_summary_rank_count(const xrun_trace_summary *summary);

xrun_status xrun_trace_summary_rank(const xrun_trace_summary *summary, int index, xrun_trace_rank *rank);
xrun_status xrun_trace_summary_op(const xrun_trace_summary *summary, int index, int op,
                                  xrun_trace_op *totals);

/* What the calls of one row have in common. The texts live as long as the summary. */
typedef struct xrun_trace_row {
    size_t struct_size;
    int rank;
    const char *name; /* the operation's, or a kernel's own */
    const char
        *comm; /* these are NULL or 0 unless the rows are split by them, and for calls that have none */
    const char *region; /* the innermost */
    uint64_t bytes;     /* the larger of each call's in and out */
} xrun_trace_row;

/* Rows are indexed from 0 up to this count, in no particular order. */
int xrun_trace_summary_row_count(const xrun_trace_summary *summary);

xrun_status xrun_trace_summary_row(const xrun_trace_summary *summary, int index, xrun_trace_row *key,
                                   xrun_trace_op *totals);

/*
 * Finds who holds up a job, from PyTorch's flight-recorder dumps or from xrun's trace of a job that failed.
 * A path may be a folder, whose other files are passed over.
 */
typedef struct xrun_trace_hang xrun_trace_hang;

xrun_status xrun_trace_find_hang(const char *const *paths, size_t count, xrun_trace_hang **hang);
void xrun_trace_hang_destroy(xrun_trace_hang *hang);

/* The pointers live as long as the xrun_trace_hang. docs/tracing.md explains the states. */
typedef struct xrun_trace_hang_rank {
    size_t struct_size;
    const char
        *state; /* "idle", "missing", "exited", "stalled", "mismatch", "deadlock", "stuck" or "waiting" */
    bool culprit;
    int distance;      /* how many waits lie between it and the end of its chain */
    const char *call;  /* the one that it is in, or if it is idle its last; NULL if there is none */
    const char *group; /* that call's process group or communicator */
    uint64_t sequence;
    uint64_t elements;    /* 0 unless all ranks must give as many */
    const char *dtype;    /* or NULL */
    const char *site;     /* "file:line" of the call, or NULL */
    const int *waits_for; /* ascending */
    int wait_count;
    const char *options; /* the call's reduction and root, as in "sum, root 1"; or NULL */
} xrun_trace_hang_rank;

/* Ranks are numbered from 0 up to this count. */
int xrun_trace_hang_rank_count(const xrun_trace_hang *hang);

xrun_status xrun_trace_hang_describe(const xrun_trace_hang *hang, int rank, xrun_trace_hang_rank *found);

/* What weakens the answer, such as a dump that could not be read. NULL once `index` is past the last. */
const char *xrun_trace_hang_warning(const xrun_trace_hang *hang, int index);
