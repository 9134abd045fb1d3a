// The part of Triton's backend interface, version 1, that this backend calls. No package has its
// headers, and the server resolves these symbols when it loads the library.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <string>

#include "tinforge/error.hpp"

namespace tinforge::triton {

struct Backend;
struct Failure;
struct Input;
struct InstanceHandle;
struct Message;
struct ModelHandle;
struct Output;
struct RequestHandle;
struct Response;

enum class Code : int { internal = 1, invalid_argument = 3, unsupported = 5 };
enum class ElementType : int { invalid = 0 };
enum class InstanceKind : int { cpu = 1, gpu = 2 };
enum class Memory : int { cpu = 0, gpu = 2 };
enum class Severity : int { info = 0, warning = 1, error = 2 };

inline constexpr std::uint32_t kConfigVersion = 1;
inline constexpr std::uint32_t kFinalResponse = 1;
inline constexpr std::uint32_t kReleaseAll = 1;

#pragma GCC visibility push(default)
extern "C" {

Failure* TRITONSERVER_ErrorNew(Code, const char* message);
void TRITONSERVER_ErrorDelete(Failure*);
const char* TRITONSERVER_ErrorMessage(Failure*);
Failure* TRITONSERVER_LogMessage(Severity, const char* file, int line, const char* message);
Failure* TRITONSERVER_MessageNewFromSerializedJson(Message**, const char* text, std::size_t size);
Failure* TRITONSERVER_MessageSerializeToJson(Message*, const char** text, std::size_t* size);
Failure* TRITONSERVER_MessageDelete(Message*);
ElementType TRITONSERVER_StringToDataType(const char* name);

Failure* TRITONBACKEND_ApiVersion(std::uint32_t* major, std::uint32_t* minor);
Failure* TRITONBACKEND_BackendConfig(Backend*, Message** borrowed);
Failure* TRITONBACKEND_ModelBackend(ModelHandle*, Backend**);
Failure* TRITONBACKEND_ModelVersion(ModelHandle*, std::uint64_t*);
Failure* TRITONBACKEND_ModelRepository(ModelHandle*, int* kind, const char** folder);
Failure* TRITONBACKEND_ModelConfig(ModelHandle*, std::uint32_t version, Message**);
Failure* TRITONBACKEND_ModelAutoCompleteConfig(ModelHandle*, bool*);
Failure* TRITONBACKEND_ModelSetConfig(ModelHandle*, std::uint32_t version, Message*);
Failure* TRITONBACKEND_ModelState(ModelHandle*, void**);
Failure* TRITONBACKEND_ModelSetState(ModelHandle*, void*);

Failure* TRITONBACKEND_ModelInstanceModel(InstanceHandle*, ModelHandle**);
Failure* TRITONBACKEND_ModelInstanceKind(InstanceHandle*, InstanceKind*);
Failure* TRITONBACKEND_ModelInstanceDeviceId(InstanceHandle*, std::int32_t*);
Failure* TRITONBACKEND_ModelInstanceState(InstanceHandle*, void**);
Failure* TRITONBACKEND_ModelInstanceSetState(InstanceHandle*, void*);
Failure* TRITONBACKEND_ModelInstanceReportStatistics(InstanceHandle*, RequestHandle*,
                                                     bool succeeded, std::uint64_t start,
                                                     std::uint64_t run_start, std::uint64_t run_end,
                                                     std::uint64_t end);
Failure* TRITONBACKEND_ModelInstanceReportBatchStatistics(InstanceHandle*, std::uint64_t rows,
                                                          std::uint64_t start,
                                                          std::uint64_t run_start,
                                                          std::uint64_t run_end, std::uint64_t end);

Failure* TRITONBACKEND_RequestInput(RequestHandle*, const char* name, Input**);
Failure* TRITONBACKEND_RequestOutputCount(RequestHandle*, std::uint32_t*);
Failure* TRITONBACKEND_RequestOutputName(RequestHandle*, std::uint32_t index, const char**);
Failure* TRITONBACKEND_RequestRelease(RequestHandle*, std::uint32_t flags);
Failure* TRITONBACKEND_InputProperties(Input*, const char** name, ElementType*,
                                       const std::int64_t** shape, std::uint32_t* rank,
                                       std::uint64_t* bytes, std::uint32_t* pieces);
Failure* TRITONBACKEND_InputBuffer(Input*, std::uint32_t piece, const void** data,
                                   std::uint64_t* bytes, Memory*, std::int64_t* device);

Failure* TRITONBACKEND_ResponseNew(Response**, RequestHandle*);
Failure* TRITONBACKEND_ResponseOutput(Response*, Output**, const char* name, ElementType,
                                      const std::int64_t* shape, std::uint32_t rank);
Failure* TRITONBACKEND_OutputBuffer(Output*, void** data, std::uint64_t bytes, Memory*,
                                    std::int64_t* device);
Failure* TRITONBACKEND_ResponseSend(Response*, std::uint32_t flags, Failure* borrowed);

}  // extern "C"
#pragma GCC visibility pop

/// Throws the server's error, which it frees.
inline void check(Failure* failure) {
  if (failure == nullptr) return;
  const std::string message = TRITONSERVER_ErrorMessage(failure);
  TRITONSERVER_ErrorDelete(failure);
  throw Error(message);
}

/// Lets no exception out.
Failure* guarded(const auto& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (const InputError& error) {
    return TRITONSERVER_ErrorNew(Code::invalid_argument, error.what());
  } catch (const UnsupportedError& error) {
    return TRITONSERVER_ErrorNew(Code::unsupported, error.what());
  } catch (const std::exception& error) {
    return TRITONSERVER_ErrorNew(Code::internal, error.what());
  } catch (...) {
    return TRITONSERVER_ErrorNew(Code::internal, "Tinforge met an unknown exception");
  }
}

inline void log(Severity severity, const char* message) noexcept {
  if (Failure* failure = TRITONSERVER_LogMessage(severity, "tinforge", 0, message))
    TRITONSERVER_ErrorDelete(failure);
}

/// For an error that no client can be told of.
inline void log_if_failed(Failure* failure) noexcept {
  if (failure == nullptr) return;
  log(Severity::error, TRITONSERVER_ErrorMessage(failure));
  TRITONSERVER_ErrorDelete(failure);
}

}  // namespace tinforge::triton
