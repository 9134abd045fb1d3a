#pragma once

#include <gtest/gtest.h>

#include "support/devices.hpp"

namespace tinforge::test {

/// For tests that run on each device, and are skipped where it is absent.
class DeviceTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    const Device& device = find_device(GetParam());
    if (!device.backend) GTEST_SKIP() << device.absence;
    backend = device.backend;
  }

  std::shared_ptr<Backend> backend;
};

#define TINFORGE_TEST_ON_DEVICES(suite)                                                        \
  INSTANTIATE_TEST_SUITE_P(Device, suite, testing::ValuesIn(::tinforge::test::device_names()), \
                           [](const auto& info) { return info.param; })

}  // namespace tinforge::test
