#pragma once

#include <cuda.h>

#include <memory>
#include <string>
#include <string_view>

#include "backends/cuda/codegen/kernel_spec.hpp"
#include "backends/cuda/gpu_target.hpp"
#include "backends/cuda/nvidia_library.hpp"

namespace tinforge::cuda {

/// Every driver for CUDA 12.0 must have these.
struct Driver {
  NvidiaLibrary library = NvidiaLibrary::of_driver();
  TINFORGE_IMPORT(cuInit);
  TINFORGE_IMPORT(cuGetErrorString);
  TINFORGE_IMPORT(cuDeviceGetCount);
  TINFORGE_IMPORT(cuDeviceGet);
  TINFORGE_IMPORT(cuDeviceGetName);
  TINFORGE_IMPORT(cuDeviceGetAttribute);
  TINFORGE_IMPORT(cuDevicePrimaryCtxRetain);
  TINFORGE_IMPORT(cuCtxPushCurrent);
  TINFORGE_IMPORT(cuCtxPopCurrent);
  TINFORGE_IMPORT(cuMemAlloc);
  TINFORGE_IMPORT(cuMemFree);
  TINFORGE_IMPORT(cuMemGetInfo);
  TINFORGE_IMPORT(cuMemHostAlloc);
  TINFORGE_IMPORT(cuMemFreeHost);
  TINFORGE_IMPORT(cuMemcpyAsync);
  TINFORGE_IMPORT(cuMemsetD8Async);
  TINFORGE_IMPORT(cuStreamCreate);
  TINFORGE_IMPORT(cuStreamDestroy);
  TINFORGE_IMPORT(cuStreamSynchronize);
  TINFORGE_IMPORT(cuStreamWaitEvent);
  TINFORGE_IMPORT(cuStreamGetId);
  TINFORGE_IMPORT(cuStreamIsCapturing);
  TINFORGE_IMPORT(cuStreamBeginCapture);
  // The headers declare only newer forms of these two.
  using GetCaptureInfo = CUresult(CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*,
                                  const CUgraphNode**, std::size_t*);
  using UpdateCaptureDependencies = CUresult(CUstream, CUgraphNode*, std::size_t, unsigned);
  GetCaptureInfo* get_capture_info = library.find<GetCaptureInfo>("cuStreamGetCaptureInfo_v2");
  UpdateCaptureDependencies* update_capture_dependencies =
      library.find<UpdateCaptureDependencies>("cuStreamUpdateCaptureDependencies");
  TINFORGE_IMPORT(cuStreamEndCapture);
  TINFORGE_IMPORT(cuThreadExchangeStreamCaptureMode);
  TINFORGE_IMPORT(cuGraphInstantiateWithFlags);
  TINFORGE_IMPORT(cuGraphLaunch);
  TINFORGE_IMPORT(cuGraphDestroy);
  TINFORGE_IMPORT(cuGraphExecDestroy);
  TINFORGE_IMPORT(cuEventCreate);
  TINFORGE_IMPORT(cuEventDestroy);
  TINFORGE_IMPORT(cuEventRecord);
  TINFORGE_IMPORT(cuEventRecordWithFlags);
  TINFORGE_IMPORT(cuEventQuery);
  TINFORGE_IMPORT(cuEventSynchronize);
  decltype(&::cuEventElapsedTime) cuEventElapsedTime =
      library.find<decltype(::cuEventElapsedTime)>("cuEventElapsedTime_v2", "cuEventElapsedTime");
  TINFORGE_IMPORT(cuModuleLoadData);
  TINFORGE_IMPORT(cuModuleUnload);
  TINFORGE_IMPORT(cuModuleGetFunction);
  TINFORGE_IMPORT(cuFuncGetAttribute);
  TINFORGE_IMPORT(cuFuncSetAttribute);
  TINFORGE_IMPORT(cuOccupancyMaxActiveClusters);
  TINFORGE_IMPORT(cuLaunchKernelEx);
  TINFORGE_IMPORT(cuTensorMapEncodeTiled);
  TINFORGE_IMPORT(cuTensorMapEncodeIm2col);
};

/// Throws DeviceError if there is no usable driver.
const Driver& driver();
/// Throws DeviceError unless the call succeeded. `doing` completes "the GPU failed while".
void check(CUresult result, std::string_view doing);

/// A GPU and its primary context, which other libraries in the process share. It lasts as long as
/// the process does.
class Device {
 public:
  static const Device& open(int ordinal);

  /// Makes the context current, and lets this thread allocate while another stream is captured.
  class Scope {
   public:
    explicit Scope(const Device& device);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  };

  int ordinal() const { return ordinal_; }
  const std::string& name() const { return name_; }
  /// That of an older GPU, if TINFORGE_STAND_IN names one.
  const GpuTarget& target() const { return target_; }
  int real_architecture() const { return real_architecture_; }
  int driver_version() const { return driver_version_; }
  int attribute(CUdevice_attribute which) const;
  std::shared_ptr<void> allocate(std::size_t bytes) const;
  /// Throws UnsupportedError if the device has no room for a cluster, as a slice of one may not.
  void check_cluster(CUfunction function, const KernelLaunch& launch) const;

 private:
  explicit Device(int ordinal);
  void stand_in_for(std::string_view older);

  int ordinal_;
  CUdevice handle_ = 0;
  CUcontext context_ = nullptr;
  std::string name_;
  GpuTarget target_{};
  int real_architecture_ = 0;
  int driver_version_ = cuda::driver_version();
};

inline CUdeviceptr device_address(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

}  // namespace tinforge::cuda
