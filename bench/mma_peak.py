"""Measures the rate of `mma.sync` on float16 with float32 sums, from registers. It needs CuPy."""

import statistics

import cupy
import numpy as np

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


if __name__ == "__main__":
    print(f"{peak_tflops():.0f} TFLOP/s")
