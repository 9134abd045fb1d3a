#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backends/backend.hpp"

namespace tinforge::test {

/// The devices that are compared with the reference: "cpu" and "cuda".
std::vector<std::string> device_names();

struct Device {
  std::shared_ptr<Backend> backend;  ///< Null if the device is absent.
  std::string absence;               ///< Why it is.
};

/// Opens each device once. With TINFORGE_TEST_REQUIRE_GPU set, an absent one throws.
const Device& find_device(const std::string& name);

/// Shared by all tests, so that equal kernels are compiled once.
TuningCache& shared_tuning_cache();

}  // namespace tinforge::test
