"""On an H100: the rate of `mma.sync` on float16 with float32 sums, from registers, and that of a
large GEMM and convolution as an sm_86 would run them. It needs CuPy."""

import os
import statistics
from collections.abc import Callable

import cupy
import duel
import numpy as np

import tinforge
from tinforge import tools

# The shapes of the input and the weights, and the multiply-adds.
LAYERS = {
    "GEMM of 8,192³": ((8192, 8192), (8192, 8192), 8192**3),
    "3×3 convolution, 32 × 64 × 64 × 512": ((32, 512, 64, 64), (512, 512, 3, 3), 2**35 * 9),
}
STEPS, CHAINS, WARPS = 4096, 16, 8
SOURCE = f"""
extern "C" __global__ void peak(const uint4* operands, float* sums) {{
  const uint4 a = operands[threadIdx.x], b = operands[threadIdx.x + blockDim.x];
  float d[{CHAINS}][4] = {{}};
  for (int step = 0; step < {STEPS}; ++step) {{
#pragma unroll
    for (int i = 0; i < {CHAINS}; ++i) {{
      asm volatile(
          "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
          "{{%0,%1,%2,%3}}, {{%4,%5,%6,%7}}, {{%8,%9}}, {{%0,%1,%2,%3}};"
          : "+f"(d[i][0]), "+f"(d[i][1]), "+f"(d[i][2]), "+f"(d[i][3])
          : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(i % 2 ? b.x : b.z), "r"(i % 2 ? b.y : b.w));
    }}
  }}
  float sum = 0;
  for (int i = 0; i < {CHAINS}; ++i) sum += d[i][0] + d[i][1] + d[i][2] + d[i][3];
  sums[threadIdx.x] = sum;
}}
"""


def peak_tflops() -> float:
    kernel = cupy.RawKernel(SOURCE, "peak")
    blocks = 2 * cupy.cuda.Device().attributes["MultiProcessorCount"]
    operands = cupy.asarray(np.random.default_rng(0).standard_normal(512 * WARPS).astype("e"))
    sums = cupy.empty(32 * WARPS, cupy.float32)
    times = []
    for _ in range(50):
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        start.record()
        kernel((blocks,), (32 * WARPS,), (operands, sums))
        end.record()
        end.synchronize()
        times.append(cupy.cuda.get_elapsed_time(start, end))
    return blocks * WARPS * STEPS * CHAINS * 2 * 16 * 8 * 16 / statistics.median(times) / 1e9


def layer_seconds(shape: tuple[int, ...], weights_shape: tuple[int, ...]) -> float:
    normal: Callable[..., np.ndarray] = np.random.default_rng(0).standard_normal
    weights = (normal(weights_shape, "f") / 64).astype("e")

    def define(g: tinforge.GraphBuilder) -> None:
        x, w = g.input("x", np.float16, shape), g.constant(weights)
        g.output("y", g.matmul(x, w) if len(shape) == 2 else g.conv(x, w, padding=1))

    # The library would use the real GPU's instructions.
    engine = tinforge.open_engine(define, cache_mode="off", knobs={"libraries": "avoid"})
    feed = {"x": normal(shape, "f").astype("e")}
    layers = tools.benchmark(engine, feed, iterations=1, seconds=0, profile_layers=True).layers
    return max(layer.seconds for layer in layers)


def main() -> None:
    os.environ["TINFORGE_STAND_IN"] = "sm_86"
    peak = peak_tflops()
    for name, (shape, weights_shape, multiply_adds) in LAYERS.items():
        tflops = 2e-12 * multiply_adds / layer_seconds(shape, weights_shape)
        record = {"name": name} | duel.rounded({"tflops": tflops, "peak_tflops": peak})
        print(record, flush=True)
        duel.save_results("mma", "cuda", [record])


if __name__ == "__main__":
    main()
