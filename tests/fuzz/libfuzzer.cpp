// libFuzzer's entry. TINFORGE_FUZZ_TARGET names the reader.
#include <cstdint>
#include <cstdlib>

#include "fuzz/targets.hpp"
#include "tinforge/log.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const char* target = std::getenv("TINFORGE_FUZZ_TARGET");
  tinforge::set_log_handler([](tinforge::LogLevel, std::string_view) {});
  tinforge::test::feed(target == nullptr ? "" : target,
                       {reinterpret_cast<const char*>(data), size});
  return 0;
}
