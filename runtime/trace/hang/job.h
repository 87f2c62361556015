/* What is known of a job that stopped: each rank's latest calls, and the groups that they were made on. */
#ifndef XR_TRACE_HANG_JOB_H
#define XR_TRACE_HANG_JOB_H

#include "trace/read/event.h"
#include "trace/read/lookup.h"

typedef enum {
    XR_PART_DONE,
    XR_PART_RETURNED, /* its rank has moved on, but the record does not say that it succeeded */
    XR_PART_QUEUED,   /* likewise, and the record has no sign that the GPU ever started it */
    XR_PART_FAILED,   /* its rank waited, and then gave up */
    XR_PART_PENDING,
} xr_part_state;

/* One rank's part in a call. Its texts are kept in the job's table, so they compare as pointers. */
typedef struct xr_part {
    struct xr_part *next; /* the next lower rank's part of the same collective */
    const char *name;
    const char *dtype, *site; /* or NULL */
    const char *options;      /* likewise: its reduction and root */
    uint64_t series;          /* the calls among which `sequence` counts */
    uint64_t sequence;
    uint64_t elements;   /* the same on all ranks; 0 where they need not be */
    int64_t begin, end;  /* on its rank's clock; only xrun's traces have the end */
    uint32_t timeout_ms; /* in dumps only */
    uint32_t group;
    uint32_t batch; /* the same in a rank's calls that were started together, and rising */
    int rank;
    int peer; /* of a send or receive, as a rank of the group */
    uint8_t op;
    uint8_t state;
    bool is_running;    /* the GPU is known to have started it */
    bool is_comparable; /* with the other ranks' parts */
    bool is_closed;     /* the entry that ends its batch has been read */
    bool is_late;       /* made after another rank's had timed out */
    bool is_blamed;     /* by the job's own mismatch error */
    uint8_t failure;    /* an xrun_status, in xrun's traces only */
} xr_part;

typedef struct {
    const char *name;
    const char *label; /* for people */
    bool is_world;
    bool has_pairs;         /* sends or receives */
    int size;               /* 0 if unknown */
    XR_VECTOR(int) members; /* those that are known, as ranks of the world */
} xr_hang_group;

typedef struct {
    const char *file; /* NULL if it left none */
    XR_VECTOR(xr_part) parts;
    uint32_t lone_groups;     /* those of gloo's on which no other rank has a call */
    bool has_forgotten_group; /* all its calls on one have left the recorder's buffer */
    bool is_unreadable;       /* it left a dump that cannot be read */
    bool has_ended;           /* without an error, and before any rank failed */
} xr_hang_rank;

/* Zeroed, it is empty. */
typedef struct {
    xr_names names;
    XR_VECTOR(xr_hang_group) groups;
    xr_lookup groups_by_name, memberships, members_by_position;
    xr_lookup posted;  /* by series and rank: one more than the latest sequence number */
    xr_lookup counted; /* likewise by group and rank, from counters */
    int size;          /* at least */
    bool has_gloo;     /* which records no sends or receives */
    bool has_exited_rank;
    int exited_rank; /* whose end, and no wait, made the others fail */
    char doubt[256]; /* what the records leave open, or "" */
    xr_hang_rank ranks[XR_TRACE_RANKS_MAX];
} xr_hung_job;

void xr_hung_job_destroy(xr_hung_job *job);

/* These two add what is not there yet. */
xrun_status xr_hung_job_group(xr_hung_job *job, const char *name, uint32_t *group);

/* `position` is the rank's number in the group, or negative if that is unknown. */
xrun_status xr_hung_job_join(xr_hung_job *job, uint32_t group, int rank, int position);

bool xr_hung_job_is_member(const xr_hung_job *job, uint32_t group, int rank);

/* Whether a rank that has no call on the group may be one of its members all the same. */
bool xr_hung_job_may_belong(const xr_hung_job *job, const xr_part *call, int rank);

/* Whether there may be a rank beyond the last that is known. Gloo's dumps often give no size. */
bool xr_hung_job_may_grow(const xr_hung_job *job);

/* The world's rank of a group's, or -1. */
int xr_hung_job_member(const xr_hung_job *job, uint32_t group, int position);

/* Notes that the rank has made the series' calls up to `sequence`. */
xrun_status xr_hung_job_note_posted(xr_hung_job *job, uint64_t series, int rank, uint64_t sequence);

/* The same from a counter. NCCL's may count sends and receives instead, so a group with any ignores it. */
xrun_status xr_hung_job_note_counter(xr_hung_job *job, uint32_t group, int rank, uint64_t sequence);

xrun_status xr_hung_job_add(xr_hung_job *job, const xr_part *part);

/* Whether `rank` has made the collective that `call` is a part of. */
bool xr_hung_job_has_posted(const xr_hung_job *job, const xr_part *call, int rank);

#endif
