#include "job/join/stranded.h"

#include "base/status.h"
#include "base/variables.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    xr_foreign_launcher variables;
    bool needs_size; /* the rank's name alone is too common to mean a launcher */
} foreign[] = {
    {{"FLUX_TASK_RANK", "FLUX_JOB_SIZE"}, true},
    {{"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"}, true}, /* MVAPICH's mpirun_rsh */
    {{"JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE"}, true},   /* IBM's jsrun */
    {{"HOROVOD_RANK", "HOROVOD_SIZE"}, true},
    {{"PALS_RANKID", "PMI_SIZE"}, false},    /* HPE's mpiexec */
    {{"ALPS_APP_PE", "PMI_SIZE"}, false},    /* Cray's aprun */
    {{"LOCAL_RANK", "WORLD_SIZE"}, true},    /* Lightning, which sets no RANK */
    {{"NODE_RANK", "WORLD_SIZE"}, true},     /* the same, before it has started a node's other processes */
    {{"PET_NODE_RANK", "PET_NNODES"}, true}, /* pods that are meant to run torchrun */
};

const xr_foreign_launcher *xr_foreign_launcher_find(void)
{
    for (size_t i = 0; i < XR_COUNT_OF(foreign); i++) {
        const xr_foreign_launcher *each = &foreign[i].variables;
        if (xr_variable_is_set(each->rank) && !xr_variable_is(each->size, "1") &&
            (xr_variable_is_set(each->size) || !foreign[i].needs_size))
            return each;
    }
    return NULL;
}

static bool is_empty(const char *name)
{
    return getenv(name) != NULL && !xr_variable_is_set(name);
}

static bool is_half_empty(const xr_foreign_launcher *pair)
{
    /* With both of these empty, LOCAL_RANK and NODE_RANK are as if they came alone. */
    if (is_empty(pair->size) && is_empty("RANK") && strcmp(pair->size, "WORLD_SIZE") == 0)
        return false;
    if (is_empty(pair->rank))
        return xr_variable_is_set(pair->size) && !xr_variable_is(pair->size, "1");
    return xr_variable_is_set(pair->rank) && is_empty(pair->size);
}

const xr_foreign_launcher *xr_half_empty_pair_find(void)
{
    static const xr_foreign_launcher known[] = {{"RANK", "WORLD_SIZE"},
                                                {"PMI_RANK", "PMI_SIZE"},
                                                {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                                                {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}};
    for (size_t i = 0; i < XR_COUNT_OF(known); i++) {
        if (is_half_empty(&known[i]))
            return &known[i];
    }
    for (size_t i = 0; i < XR_COUNT_OF(foreign); i++) {
        if (is_half_empty(&foreign[i].variables))
            return &foreign[i].variables;
    }
    return NULL;
}

/* "slurmstepd: [12.0]". A batch script or salloc's shell has a word after the dot, and no peers. */
static bool is_slurm_step(int pid)
{
    char command[64];
    xr_process_command(pid, command, sizeof(command));
    const char *dot = strchr(command, '.');
    return strstr(command, "slurmstepd: [") == command && dot != NULL && isdigit((unsigned char)dot[1]);
}

static const struct {
    const char *names[10];
    const char *rank;
    const char *size;
    bool (*confirms)(int pid); /* where the name is not enough */
} parents[] = {
    {{"mpirun", "mpirun.openmpi", "mpiexec", "mpiexec.openmpi", "orterun", "orted", "prterun", "prted",
      "prte"},
     "PMIX_RANK",
     "OMPI_COMM_WORLD_SIZE",
     NULL},
    {{"hydra_pmi_proxy"}, "PMI_RANK", "PMI_SIZE", NULL},
    {{"torchrun", "pt_elastic"}, "RANK", "WORLD_SIZE", NULL},
    {{"slurmstepd"}, "SLURM_STEP_NUM_TASKS", "SLURM_STEP_NUM_TASKS", is_slurm_step},
};

const char *xr_lost_variable(const xr_lineage *lineage)
{
    for (int generation = 1; generation < lineage->count; generation++) {
        int pid = lineage->pids[generation], child = lineage->pids[generation - 1];
        /* What a rank or a person starts is a job of its own. */
        if (xr_lineage_is_named(lineage, generation, (const char *const[]){"xrun", NULL}) ||
            xr_lineage_is_interactive_shell(lineage, generation))
            return NULL;
        for (size_t i = 0; i < XR_COUNT_OF(parents); i++) {
            if (!xr_lineage_is_named(lineage, generation, parents[i].names) ||
                (parents[i].confirms != NULL && !parents[i].confirms(pid)))
                continue;
            bool is_lost = !xr_variable_is_set(parents[i].rank) && !xr_variable_is_set(parents[i].size);
            return is_lost && !xr_process_was_given(child, parents[i].size, "1") ? parents[i].size : NULL;
        }
    }
    return NULL;
}
