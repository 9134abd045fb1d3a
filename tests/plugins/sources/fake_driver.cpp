// Stands in for libcuda.so.1, on host memory. It writes each launch to launches.jsonl, and runs
// only the example's CUDA C++ kernel, which it compiles for the CPU. FAKE_SM is its architecture;
// FAKE_DRIVER, FAKE_MULTIPROCESSORS and FAKE_CLUSTER (the largest) may change the rest.
#include <cuda.h>
#include <elf.h>
#include <math.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <span>
#include <string>
#include <vector>

static struct {
  unsigned x;
} blockIdx, blockDim, threadIdx;
#define __global__
#include "../../../examples/plugin/swiglu.cu"

struct CUmod_st {
  int architecture;
  bool is_ptx;
};
struct CUfunc_st {
  std::string symbol;
  CUmod_st module;
  int shared_limit = 48 << 10;
};
struct CUgraph_st {
  std::vector<std::function<void()>> work;
};
struct CUstream_st {
  CUgraph capture = nullptr;
};

static thread_local int contexts = 0;
static int captures = 0;

static int setting(const char* name, int usual) {
  return getenv(name) != nullptr ? atoi(getenv(name)) : usual;
}
static int architecture() { return setting("FAKE_SM", 0); }
static int shared_bytes() {
  return (architecture() == 75 ? 64 : architecture() == 90 ? 227 : 99) << 10;
}
static int multiprocessors() { return setting("FAKE_MULTIPROCESSORS", 16); }

template <class T>
static T read(void* address) {
  T value;
  memcpy(&value, address, sizeof value);
  return value;
}

template <int kWidth>
static std::function<void()> swiglu_work(const CUlaunchConfig config, void** p) {
  using Data = Floats<kWidth>*;
  return [=, gate = read<Data>(p[0]), up = read<Data>(p[1]), result = read<Data>(p[2]),
          count = read<long long>(p[3]), beta = read<float>(p[4])] {
    blockDim.x = config.blockDimX;
    for (blockIdx.x = 0; blockIdx.x < config.gridDimX; ++blockIdx.x) {
      for (threadIdx.x = 0; threadIdx.x < blockDim.x; ++threadIdx.x) {
        swiglu<kWidth>(gate, up, result, count, beta);
      }
    }
  };
}

static void write_arguments(FILE* log, const std::string& symbol, void** p) {
  if (symbol.starts_with("probe")) {
    const long integer = symbol == "probe_long" ? read<long>(p[1]) : read<int>(p[1]);
    fprintf(log, "%ld, %ld, %.17g, %.17g", read<long>(p[0]) % 256, integer, read<float>(p[2]),
            read<double>(p[3]));
  } else if (symbol == "swiglu") {
    fprintf(log, "%ld, %g, %ld, %ld", read<long>(p[3]), read<float>(p[4]), read<long>(p[5]),
            read<long>(p[6]));
  }
}

#define SUCCEEDS(call, ...) \
  CUresult call {           \
    __VA_ARGS__;            \
    return CUDA_SUCCESS;    \
  }

SUCCEEDS(cuInit(unsigned))
SUCCEEDS(cuDriverGetVersion(int* version), *version = setting("FAKE_DRIVER", 13000))
SUCCEEDS(cuGetErrorString(CUresult, const char** text), *text = "the fake driver refuses")
SUCCEEDS(cuDeviceGetCount(int* count), *count = 1)
SUCCEEDS(cuDeviceGet(CUdevice* device, int), *device = 0)
SUCCEEDS(cuDeviceGetName(char* name, int, CUdevice), strcpy(name, "Fake GPU"))
SUCCEEDS(cuDevicePrimaryCtxRetain(CUcontext*, CUdevice))
SUCCEEDS(cuCtxPushCurrent(CUcontext), ++contexts)
SUCCEEDS(cuCtxPopCurrent(CUcontext*), --contexts)
SUCCEEDS(cuMemAlloc(CUdeviceptr* to, size_t n), posix_memalign((void**)to, 256, n),
         memset((void*)*to, 0, n))
SUCCEEDS(cuMemFree(CUdeviceptr memory), free((void*)memory))
SUCCEEDS(cuMemGetInfo(size_t* free, size_t* total), *free = *total = 1 << 30)
SUCCEEDS(cuMemHostAlloc(void** to, size_t n, unsigned), *to = malloc(n))
SUCCEEDS(cuMemFreeHost(void* memory), free(memory))
SUCCEEDS(cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t n, CUstream),
         memmove((void*)to, (void*)from, n))
SUCCEEDS(cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t n, CUstream),
         memset((void*)to, byte, n))
SUCCEEDS(cuStreamCreate(CUstream* stream, unsigned), *stream = new CUstream_st)
SUCCEEDS(cuStreamDestroy(CUstream stream), delete stream)
SUCCEEDS(cuStreamSynchronize(CUstream), if (captures) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
SUCCEEDS(cuStreamIsCapturing(CUstream, CUstreamCaptureStatus* status), *status = {})
SUCCEEDS(cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode), ++captures,
         stream->capture = new CUgraph_st)
extern "C" {  // CUDA 13's header no longer declares these.
SUCCEEDS(cuStreamGetCaptureInfo_v2(CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*,
                                   const CUgraphNode**, size_t* count),
         *count = 0)
#undef cuStreamUpdateCaptureDependencies
SUCCEEDS(cuStreamUpdateCaptureDependencies(CUstream, CUgraphNode*, size_t, unsigned))
}
SUCCEEDS(cuStreamEndCapture(CUstream stream, CUgraph* graph), --captures, *graph = stream->capture,
         stream->capture = nullptr)
SUCCEEDS(cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode*))
SUCCEEDS(cuGraphInstantiateWithFlags(CUgraphExec* to, CUgraph graph, unsigned long long),
         *to = (CUgraphExec) new CUgraph_st(*graph))
SUCCEEDS(cuGraphLaunch(CUgraphExec graph, CUstream), for (auto& one : CUgraph(graph)->work) one())
SUCCEEDS(cuGraphDestroy(CUgraph graph), delete graph)
SUCCEEDS(cuGraphExecDestroy(CUgraphExec graph), delete CUgraph(graph))
SUCCEEDS(cuEventCreate(CUevent*, unsigned))
SUCCEEDS(cuEventDestroy(CUevent))
SUCCEEDS(cuEventRecord(CUevent, CUstream))
SUCCEEDS(cuEventRecordWithFlags(CUevent, CUstream, unsigned))
SUCCEEDS(cuEventQuery(CUevent))
SUCCEEDS(cuStreamWaitEvent(CUstream, CUevent, unsigned))
SUCCEEDS(cuStreamGetId(CUstream stream, unsigned long long* id), *id = (size_t)stream)
SUCCEEDS(cuEventSynchronize(CUevent))
SUCCEEDS(cuOccupancyMaxActiveClusters(int* count, CUfunction, const CUlaunchConfig* config),
         *count = config->attrs[0].value.clusterDim.x <= setting("FAKE_CLUSTER", 8))
SUCCEEDS(cuModuleUnload(CUmodule module), delete module)
SUCCEEDS(cuModuleGetFunction(CUfunction* to, CUmodule module, const char* symbol),
         *to = new CUfunc_st{symbol, *module})
SUCCEEDS(cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value),
         if (which == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
             function->shared_limit = value <= shared_bytes() ? value : 0)
SUCCEEDS(cuFuncGetAttribute(int* value, CUfunction_attribute which, CUfunction),
         *value = which == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0)

// As drivers before CUDA 12.8 name it.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent, CUevent) {
  *milliseconds = 1;
  return CUDA_SUCCESS;
}

// No kernel that reads a tensor map is run.
extern "C" CUresult idle_encoder() { return CUDA_SUCCESS; }
asm(".globl cuTensorMapEncodeTiled, cuTensorMapEncodeIm2col\n"
    "cuTensorMapEncodeTiled = idle_encoder\ncuTensorMapEncodeIm2col = idle_encoder");

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice) {
  switch (which) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = architecture() / 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = architecture() % 10; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = multiprocessors(); break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = shared_bytes(); break;
    default: *value = 99 << 10;
  }
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  if (contexts == 0 || captures > 0) return CUDA_ERROR_INVALID_CONTEXT;
  if (memcmp(image, ELFMAG, SELFMAG) != 0) {
    const char* target = strstr(static_cast<const char*>(image), ".target sm_");
    *module = new CUmod_st{atoi(target + strlen(".target sm_")), true};
    return CUDA_SUCCESS;
  }
  const auto* header = static_cast<const Elf64_Ehdr*>(image);
  *module =
      new CUmod_st{int(header->e_flags >> (header->e_ident[EI_ABIVERSION] < 8 ? 0 : 8) & 255)};
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** p, void**) {
  if (contexts == 0 || config->sharedMemBytes > function->shared_limit || getenv("FAKE_FAILURE")) {
    return CUDA_ERROR_LAUNCH_FAILED;
  }
  unsigned attributes = 0, cluster = 1;
  for (const CUlaunchAttribute& one : std::span(config->attrs, config->numAttrs)) {
    attributes |= 1 << one.id;
    if (one.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) cluster = one.value.clusterDim.x;
  }
  if (attributes >> CU_LAUNCH_ATTRIBUTE_COOPERATIVE & 1 && config->gridDimX > multiprocessors()) {
    return CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE;
  }
  const std::string& symbol = function->symbol;
  CUgraph capture = config->hStream->capture;
  FILE* log = fopen("launches.jsonl", "a");
  fprintf(log,
          R"({"symbol": "%s", "sm": %d, "grid": [%u, %u, %u], "block": [%u, %u, %u], )"
          R"("shared": %u, "captured": %d, )",
          symbol.c_str(), function->module.architecture, config->gridDimX, config->gridDimY,
          config->gridDimZ, config->blockDimX, config->blockDimY, config->blockDimZ,
          config->sharedMemBytes, capture != nullptr);
  if (function->module.is_ptx) fputs(R"("ptx": true, )", log);
  if (cluster > 1) fprintf(log, R"("cluster": %u, )", cluster);
  if (attributes >> CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION & 1) {
    fputs(R"("dependent": true, )", log);
  }
  fputs(R"("arguments": [)", log);
  write_arguments(log, symbol, p);
  fputs("]}\n", log);
  fclose(log);
  if (!symbol.starts_with("_Z6swiglu")) return CUDA_SUCCESS;
  const auto work =
      symbol.starts_with("_Z6swigluILi4") ? swiglu_work<4>(*config, p) : swiglu_work<1>(*config, p);
  capture != nullptr ? capture->work.push_back(work) : work();
  return CUDA_SUCCESS;
}
