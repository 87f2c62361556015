/* NCCL's network plugins. */
