// The two functions that ONNX Runtime finds in a plugin execution provider.
#include <cstdlib>
#include <cstring>

#include "provider.hpp"
#include "tinforge/engine.hpp"

namespace tinforge::ort {
namespace {

// It is listed under the CPU, whose memory it takes. The option `device` says where it computes.
OrtStatus* list_devices(OrtEpFactory* factory, const OrtHardwareDevice* const* hardware,
                        std::size_t count, OrtEpDevice** devices, std::size_t most,
                        std::size_t* listed) noexcept {
  *listed = 0;
  return guarded([&] {
    for (std::size_t i = 0; i < count && most > 0 && *listed == 0; ++i) {
      if (Ort::GetApi().HardwareDevice_Type(hardware[i]) != OrtHardwareDeviceType_CPU) continue;
      Ort::ThrowOnError(
          Ort::GetEpApi().CreateEpDevice(factory, hardware[i], nullptr, nullptr, devices));
      *listed = 1;
    }
  });
}

OrtStatus* create_provider(OrtEpFactory* /*factory*/, const OrtHardwareDevice* const* /*devices*/,
                           const OrtKeyValuePairs* const* /*metadata*/, std::size_t /*count*/,
                           const OrtSessionOptions* session, const OrtLogger* logger,
                           OrtEp** provider) noexcept {
  return guarded([&] { *provider = new Provider(session, logger); });
}

OrtEpFactory make_factory() {
  OrtEpFactory factory{ORT_API_VERSION};
  factory.GetName = [](const OrtEpFactory*) noexcept { return kProviderName; };
  factory.GetVendor = [](const OrtEpFactory*) noexcept { return "Tinforge"; };
  factory.GetVendorId = [](const OrtEpFactory*) noexcept { return 0U; };
  factory.GetVersion = [](const OrtEpFactory*) noexcept { return version().data(); };
  factory.GetSupportedDevices = list_devices;
  factory.CreateEp = create_provider;
  factory.ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept {
    delete static_cast<Provider*>(provider);
  };
  factory.CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** transfer) noexcept {
    *transfer = nullptr;
    return static_cast<OrtStatus*>(nullptr);
  };
  factory.IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  return factory;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

OrtStatus* CreateEpFactories(const char* /*name*/, const OrtApiBase* base,
                             const OrtLogger* /*logger*/, OrtEpFactory** factories,
                             std::size_t most, std::size_t* count) noexcept {
  const OrtApi* api = base->GetApi(ORT_API_VERSION);
  if (api == nullptr)
    return base->GetApi(1)->CreateStatus(ORT_FAIL, "Tinforge needs ONNX Runtime 1.24 or later");
  Ort::InitApi(api);
  host_release = std::atoi(base->GetVersionString() + std::strlen("1."));
  *count = 0;
  return guarded([&] {
    if (most > 0) factories[(*count)++] = new OrtEpFactory(make_factory());
  });
}

OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) noexcept {
  delete factory;
  return nullptr;
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace tinforge::ort
