/*
 * Recognises the launcher that has started this process, and joins its job. Processes that were started
 * together must form one job or say why they cannot: running apart would give wrong results in silence.
 */
#include "base/text.h"
#include "base/variables.h"
#include "base/versioned.h"
#include "job/join/pmi_client.h"
#include "job/join/pmix_client.h"
#include "job/join/slurm.h"
#include "job/join/stranded.h"
#include "job/join/torchrun.h"

#include <math.h>

static const char *const torch_marks[] = {"RANK", "WORLD_SIZE", "LOCAL_RANK", "TORCHELASTIC_RUN_ID", NULL};
static const char *const pmix_marks[] = {"PMIX_NAMESPACE", "PMIX_RANK", "OMPI_COMM_WORLD_RANK", NULL};
static const char *const pmi_marks[] = {"PMI_RANK", "PMI_SIZE", "PMI_FD", "PMI_ID", "MPI_LOCALRANKID", NULL};

static bool is_several(const char *count)
{
    return xr_variable_is_set(count) && !xr_variable_is(count, "1");
}

/* Container hooks copy Slurm's count into other launchers' variables, even for a shell or a batch script. */
static bool repeats_slurm(const char *count)
{
    return xr_variable_is_set("SLURM_PROCID") && (xr_variable_is("SLURM_NTASKS", xr_variable(count)) ||
                                                  xr_variable_is("SLURM_STEP_NUM_TASKS", xr_variable(count)));
}

static bool under_torchrun(void)
{
    return xr_variable_is_set("TORCHELASTIC_RUN_ID") && xr_variable_is_set("RANK");
}

static bool under_mpirun(void)
{
    const char *name = xr_variable("PMIX_NAMESPACE");
    return (name[0] != '\0' && !xr_starts_with(name, "slurm.")) || is_several("OMPI_COMM_WORLD_SIZE");
}

static bool under_mpiexec(void)
{
    if (xr_variable_is_set("PMI_ID") && xr_variable_is_set("PMI_PORT"))
        return true;
    return xr_variable_is_set("PMI_RANK") && xr_variable_is_set("PMI_SIZE") &&
           (xr_variable_is_set("PMI_FD") || !repeats_slurm("PMI_SIZE"));
}

static bool under_slurm(void)
{
    return xr_variable_is_set("SLURM_PROCID");
}

/* As Kubernetes operators set them, once for each pod. */
static bool has_a_rank(void)
{
    return xr_variable_is_set("RANK") && is_several("WORLD_SIZE") && !under_torchrun();
}

/* As DeepSpeed, a container's hook or a loop in a script set them. */
static bool has_a_local_rank(void)
{
    return has_a_rank() && xr_variable_is_set("LOCAL_RANK") && xr_variable_is_set("MASTER_ADDR");
}

static bool has_a_local_rank_unlike_slurms(void)
{
    return has_a_local_rank() && !repeats_slurm("WORLD_SIZE");
}

static xrun_status refuse_stranded(int64_t timeout_ns, xrun_job **job)
{
    (void)timeout_ns, (void)job;
    const xr_foreign_launcher *foreign = xr_foreign_launcher_find();
    if (foreign != NULL)
        return xr_fail(
            XRUN_ERROR_UNSUPPORTED,
            "%s=%.16s makes this process one of several, but xrun cannot meet the others through "
            "that launcher: set RANK, WORLD_SIZE and MASTER_ADDR in each, or XRUN_LAUNCHER=none for a "
            "job in each process",
            foreign->rank, xr_variable(foreign->rank));
    const xr_foreign_launcher *half = xr_half_empty_pair_find();
    if (half != NULL)
        return xr_fail(XRUN_ERROR_ARGUMENT,
                       "%s is \"%.16s\" and %s is \"%.16s\": give both a value, or set XRUN_LAUNCHER=none "
                       "for a job in each process",
                       half->rank, xr_variable(half->rank), half->size, xr_variable(half->size));
    xr_lineage lineage = xr_lineage_read();
    const char *lost = xr_lost_variable(&lineage);
    return xr_fail(
        XRUN_ERROR_UNSUPPORTED,
        "a launcher has started this process, but a wrapper has removed %s and its other variables: "
        "pass them on, or set XRUN_LAUNCHER=none inside the wrapper for a job in each process",
        lost != NULL ? lost : "the rank");
}

typedef enum { NO_LAUNCHER, TORCHRUN, PMIX, PMI, SRUN, UNKNOWN } launcher;

static const struct {
    const char *name;
    xrun_status (*join)(int64_t timeout_ns, xrun_job **job);
} launchers[] = {
    [TORCHRUN] = {"torchrun", xr_torchrun_join},
    [PMIX] = {"pmix", xr_pmix_join},
    [PMI] = {"pmi", xr_pmi_join},
    [SRUN] = {"srun", xr_slurm_join},
    [UNKNOWN] = {"unknown", refuse_stranded},
};

/* Where the ancestors do not tell which is the innermost, the first with several processes wins. */
static const struct {
    bool (*is_present)(void);
    const char *const *marks;
    const char *size; /* NULL for Slurm's, which takes more than a variable */
    launcher launcher;
    bool is_set_by_parent; /* so a task that had these when Slurm started it has them from elsewhere */
} signs[] = {
    {under_torchrun, torch_marks, "WORLD_SIZE", TORCHRUN, true},
    {under_mpirun, pmix_marks, "OMPI_COMM_WORLD_SIZE", PMIX, true},
    {under_mpiexec, pmi_marks, "PMI_SIZE", PMI, true},
    {has_a_local_rank_unlike_slurms, torch_marks, "WORLD_SIZE", TORCHRUN, false},
    {under_slurm, xr_slurm_marks, NULL, SRUN, false},
    {has_a_local_rank, torch_marks, "WORLD_SIZE", TORCHRUN, false},
};

typedef struct {
    launcher launcher;
    int origin; /* the generation that it started */
    bool has_peers;
} finding;

static finding innermost(const xr_lineage *lineage)
{
    finding best = {NO_LAUNCHER, XR_LINEAGE_MAX, false};
    int slurm_task = under_slurm() ? xr_slurm_task_generation(lineage) : -1;
    for (size_t i = 0; i < XR_COUNT_OF(signs); i++) {
        if (!signs[i].is_present())
            continue;
        finding each = {signs[i].launcher, xr_lineage_origin(lineage, signs[i].marks),
                        signs[i].size != NULL ? !xr_variable_is(signs[i].size, "1")
                                              : xr_slurm_has_peers(lineage)};
        if (signs[i].is_set_by_parent && slurm_task >= 0 && each.origin >= slurm_task)
            continue;
        /* Slurm knows better than the hook that has copied its count. */
        bool wins_tie = each.has_peers && !best.has_peers && best.launcher != SRUN;
        if (each.origin < best.origin || (each.origin == best.origin && wins_tie))
            best = each;
    }
    return best;
}

/* Whether these variables speak of this process, though `alone` has started only one. */
static bool overrides(const xr_lineage *lineage, const char *rank, const char *size, finding alone)
{
    int origin = xr_lineage_origin(lineage, (const char *const[]){rank, size, NULL});
    return origin < alone.origin ||
           (alone.launcher == SRUN && xr_variable_is_set(size) && !repeats_slurm(size));
}

static launcher recognise(void)
{
    xr_lineage lineage = xr_lineage_read();
    finding found = innermost(&lineage);
    if (found.has_peers)
        return found.launcher == SRUN && xr_slurm_serves_pmix() ? PMIX : found.launcher;
    if (has_a_rank() && overrides(&lineage, "RANK", "WORLD_SIZE", found))
        return TORCHRUN;
    const xr_foreign_launcher *foreign = xr_foreign_launcher_find();
    if ((foreign != NULL && overrides(&lineage, foreign->rank, foreign->size, found)) ||
        xr_lost_variable(&lineage) != NULL)
        return UNKNOWN;
    /* Slurm's own empty count is what has made its task seem alone. */
    const xr_foreign_launcher *half = xr_half_empty_pair_find();
    if (half != NULL && (overrides(&lineage, half->rank, half->size, found) ||
                         (found.launcher == SRUN && xr_starts_with(half->size, "SLURM_"))))
        return UNKNOWN;
    return found.launcher == SRUN || found.launcher == PMI ? NO_LAUNCHER : found.launcher;
}

const char *xrun_launcher(void)
{
    const char *choice = xr_variable("XRUN_LAUNCHER");
    if (choice[0] == '\0')
        return launchers[recognise()].name;
    return strcmp(choice, "none") == 0 ? NULL : choice;
}

xrun_status xrun_job_join(double timeout, xrun_job **job)
{
    XR_REQUIRE(job);
    if (isnan(timeout))
        return xr_fail(XRUN_ERROR_ARGUMENT, "the timeout is not a number");
    const char *name = xrun_launcher();
    if (name == NULL)
        return xr_fail(XRUN_ERROR_UNSUPPORTED, "this process was not started by mpirun, srun or torchrun");
    for (size_t i = NO_LAUNCHER + 1; i < XR_COUNT_OF(launchers); i++) {
        if (strcmp(name, launchers[i].name) == 0) {
            XR_TRY(launchers[i].join(xr_configured_timeout_ns(timeout), job));
            (*job)->has_outer_launcher = true;
            return XRUN_OK;
        }
    }
    return xr_fail(XRUN_ERROR_ARGUMENT,
                   "XRUN_LAUNCHER must be pmi, pmix, srun, torchrun or none, not \"%.32s\"", name);
}
