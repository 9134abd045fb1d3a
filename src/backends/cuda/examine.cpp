// What `tinforge doctor` reports of the driver, the GPUs and NVIDIA's libraries.
#include "backends/cuda/nvrtc.hpp"
#include "backends/cuda/vendor/vendor.hpp"
#include "backends/cuda_module.hpp"
#include "base/error.hpp"

namespace tinforge::cuda {
namespace {

// Returns the first GPU that can be used, if any.
const Device* examine_gpus(CudaReport& report) {
  report.driver.name = "driver";
  if (const int version = driver_version(); version > 0) {
    report.driver.path = NvidiaLibrary::of_driver().path();
    report.driver.version = fmt::format("CUDA {}.{}", version / 1000, version % 1000 / 10);
  }
  int count = 0;
  try {
    check(driver().cuDeviceGetCount(&count), "counting devices");
  } catch (const DeviceError& error) {
    report.driver.fault = error.what();
  }
  const Device* first = nullptr;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    try {
      const Device& device = Device::open(ordinal);
      report.cards.push_back(
          {device.name(), device.target().architecture, device.target().multiprocessors});
      if (first == nullptr) first = &device;
    } catch (const DeviceError& error) {
      report.cards.push_back({.fault = error.what()});
    }
  }
  return first;
}

CudaReport::Part examine_library(Library library, const std::function<std::string()>& start) {
  const FoundLibrary& found = find_library(library);
  CudaReport::Part part{std::string(found.name), found.path, "", "", found.requirement};
  try {
    part.version = start();
  } catch (const DeviceError& error) {
    part.fault = error.what();
  }
  return part;
}

CudaReport examine() {
  CudaReport report;
  const Device* device = examine_gpus(report);
  report.libraries = {examine_library(Library::nvrtc, nvrtc_version)};
  for (const VendorFamily* vendor : {&kCublasFamily, &kCudnnFamily})
    report.libraries.push_back(
        examine_library(vendor->library, [&] { return vendor->start(device); }));
  return report;
}

}  // namespace
}  // namespace tinforge::cuda

extern "C" [[gnu::visibility("default")]] tinforge::ExamineCuda tinforge_examine_cuda;

void tinforge_examine_cuda(tinforge::CudaReport& report) { report = tinforge::cuda::examine(); }
