#include "capi/boundary.hpp"

#include <new>
#include <string>

#include "tinforge/engine.hpp"
#include "tinforge/log.hpp"

namespace tinforge::capi {
namespace {

constexpr const char* kOutOfMemory = "out of host memory";

thread_local std::string last_message;
thread_local const char* last_error = "";

TinforgeStatus failure(TinforgeStatus status, const char* message) noexcept {
  try {
    last_error = last_message.assign(message).c_str();
  } catch (const std::bad_alloc&) {
    last_error = kOutOfMemory;
  }
  return status;
}

}  // namespace

TinforgeStatus current_failure() noexcept {
  try {
    throw;
  } catch (const FileError& error) {
    return failure(TINFORGE_FILE_ERROR, error.what());
  } catch (const UnsupportedError& error) {
    return failure(TINFORGE_UNSUPPORTED_ERROR, error.what());
  } catch (const ModelError& error) {
    return failure(TINFORGE_MODEL_ERROR, error.what());
  } catch (const InputError& error) {
    return failure(TINFORGE_INPUT_ERROR, error.what());
  } catch (const DeviceError& error) {
    return failure(TINFORGE_DEVICE_ERROR, error.what());
  } catch (const std::bad_alloc&) {
    return failure(TINFORGE_DEVICE_ERROR, kOutOfMemory);
  } catch (const std::exception& error) {
    return failure(TINFORGE_ERROR, error.what());
  } catch (...) {
    return failure(TINFORGE_ERROR, "a plugin or a handler threw an unknown exception");
  }
}

}  // namespace tinforge::capi

using namespace tinforge;        // NOLINT(google-build-using-namespace)
using namespace tinforge::capi;  // NOLINT(google-build-using-namespace)

const char* tinforge_last_error() { return last_error; }

// It is a view of a literal.
const char* tinforge_version() { return version().data(); }

TinforgeStatus tinforge_set_log_handler(TinforgeLogHandler handler, void* user) {
  static_assert(static_cast<int>(LogLevel::warning) == TINFORGE_LOG_WARNING);
  const auto forward = [=](LogLevel level, std::string_view message) {
    handler(user, static_cast<std::int32_t>(level), std::string(message).c_str());
  };
  return guarded([&] { set_log_handler(handler == nullptr ? LogHandler() : forward); });
}
