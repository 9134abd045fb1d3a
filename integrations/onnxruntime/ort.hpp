// ONNX Runtime's C++ wrappers. Nothing links to it: the host hands over a table of functions.
#pragma once

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include <exception>

#include "tinforge/error.hpp"

namespace tinforge::ort {

/// Such as 26 for ONNX Runtime 1.26.
inline int host_release = 0;

inline void check(const Ort::Status& status) {
  if (!status.IsOK()) throw Ort::Exception(status.GetErrorMessage(), status.GetErrorCode());
}

/// Lets no exception out. The code is never ORT_EP_FAIL, after which Python moves the session to
/// the CPU for good.
OrtStatus* guarded(const auto& work) noexcept {
  const auto failure = Ort::GetApi().CreateStatus;
  try {
    work();
    return nullptr;
  } catch (const InputError& error) {
    return failure(ORT_INVALID_ARGUMENT, error.what());
  } catch (const UnsupportedError& error) {
    return failure(ORT_NOT_IMPLEMENTED, error.what());
  } catch (const std::exception& error) {
    return failure(ORT_FAIL, error.what());
  } catch (...) {
    return failure(ORT_FAIL, "Tinforge met an unknown exception");
  }
}

}  // namespace tinforge::ort
