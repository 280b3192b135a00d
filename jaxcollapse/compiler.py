"""The options given to XLA. They apply to one program each, never to the process."""

from typing import Any

_CPU = {
    "xla_cpu_prefer_vector_width": 512,
    # jaxlib 0.10.2 miscomputes the last rows of some reductions otherwise (jax#39103).
    "xla_cpu_experimental_ynn_fusion_type": "",
}

_CPU_LOOP = {
    # Each core runs its own block of seeds, so kernels should neither overlap nor split.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_disable_hlo_passes": ",".join(
        [
            "cpu-parallel-task-assigner",
            "cse_barrier_expander",  # It would remove barriers before fusion sees them.
            "small-while-loop-hoisting",  # It cannot compile a loop that holds a barrier.
        ]
    ),
}


def network_options(platform: str) -> dict[str, Any]:
    return _CPU if platform == "cpu" else {}


def loop_options(platform: str) -> dict[str, Any]:
    return _CPU | _CPU_LOOP if platform == "cpu" else {}
