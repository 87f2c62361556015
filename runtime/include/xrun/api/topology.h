/* The node: its CPUs, memory, GPUs and NICs, and where ranks should sit. */
