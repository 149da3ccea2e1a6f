"""Compiling for an H100 on a machine without one, and counting what XLA's program does.

It needs JAX's CUDA plugin, but no driver. Import it before anything uses JAX.
"""

import dataclasses
import math
import os
import re

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
from jax.experimental import topologies

# The card's data sheet, as XLA's `GpuTargetConfigProto`.
H100 = """
platform_name: "CUDA"  device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 29 }  runtime_version { major: 13 minor: 0 }
gpu_device_info {
  cuda_compute_capability { major: 9 }  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472  registers_per_core_limit: 65536  registers_per_block_limit: 65536
  memory_bandwidth: 3352320000000  l2_cache_size: 52428800  device_memory_size: 84929347584
}"""
NO_KERNEL = {"parameter", "get-tuple-element", "tuple", "bitcast", "constant", "opt-barrier"}
COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) \(.*?\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
INSTRUCTION = re.compile(r"\s*(?:ROOT )?%(\S+) = (.*?) ([a-z][a-z-]*)\((.*?)\)(.*)")


@dataclasses.dataclass
class Counts:
    kernels: float = 0
    bytes: float = 0  # each kernel's operands and results, counted once and whole
    waits: float = 0  # for the host to read the test of a loop or a branch

    def add(self, other, times=1.0):
        for name, count in vars(other).items():
            setattr(self, name, getattr(self, name) + times * count)


def compiled(function, *arguments):
    """The text of the optimised program."""
    jax.devices()
    card = topologies.get_topology_desc("h100", "cuda", target_config=H100, topology="1x1x1")
    placed = jax.NamedSharding(jax.sharding.Mesh(card.devices, ("gpu",)), jax.P())
    shapes = jax.tree.map(
        lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=placed), arguments
    )
    return function.lower(*shapes).compile({"xla_gpu_autotune_level": 0}).as_text()


def per_generation(text, generations):
    """The counts of the program's main loop, for one pass of which there are so many `generations`.

    A loop of known length counts that many times, and any other once, with a wait for the host.
    """
    bodies = {name: body for _, name, body in COMPUTATION.findall(text)}
    (entry,) = (name for is_entry, name, _ in COMPUTATION.findall(text) if is_entry)

    def count(name, loops_only=False):
        total, sizes, loops = Counts(), {}, []
        for result, shape, operation, operands, rest in INSTRUCTION.findall(bodies[name]):
            sizes[result] = _bytes(shape)
            if operation == "while":
                trips = re.search(r'known_trip_count":\{"n":"(\d+)', rest)
                loops.append(Counts(waits=trips is None))
                loops[-1].add(
                    count(re.search(r"body=%([\w.-]+)", rest)[1]), int(trips[1] if trips else 1)
                )
                total.add(loops[-1])
            elif operation in ("conditional", "call"):
                total.waits += operation == "conditional"
                for inner in bodies.keys() & re.findall(r"%([\w.-]+)", rest.split("metadata=")[0]):
                    total.add(count(inner))
            elif operation not in NO_KERNEL:
                read = sum(sizes[name] for name in set(re.findall(r"%([\w.-]+)", operands)))
                total.add(Counts(1, sizes[result] + read))
        return max(loops, key=lambda loop: loop.bytes) if loops_only else total

    counts = Counts()
    counts.add(count(entry, loops_only=True), 1 / generations)
    return counts


def _bytes(shape):
    arrays = re.findall(r"(?:pred|[a-z]+(\d+))\[([\d,]*)\]", shape)
    return sum(
        int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", dims))) for bits, dims in arrays
    )
