#include "support/devices.hpp"

#include <cstdlib>
#include <map>

namespace tinforge::test {

std::vector<std::string> device_names() { return {"cpu", "cuda"}; }

const Device& find_device(const std::string& name) {
  // Never destroyed: a GPU's driver may be gone by the time that statics are.
  static auto& devices = *new std::map<std::string, Device>;
  if (!devices.contains(name)) {
    try {
      devices.emplace(name, Device{open_backend(name)});
    } catch (const DeviceError& error) {
      if (name == "cpu" || std::getenv("TINFORGE_TEST_REQUIRE_GPU") != nullptr) throw;
      devices[name].absence = error.what();
    }
  }
  return devices.at(name);
}

TuningCache& shared_tuning_cache() {
  static LayeredTuningCache tuning_cache;
  return tuning_cache;
}

}  // namespace tinforge::test
