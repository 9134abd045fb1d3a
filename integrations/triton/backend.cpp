// The functions that Triton finds in a backend.
#include "instance.hpp"

namespace tinforge::triton {
namespace {

Model* model_of(ModelHandle* handle) {
  void* state = nullptr;
  check(TRITONBACKEND_ModelState(handle, &state));
  return static_cast<Model*>(state);
}

Instance* instance_of(InstanceHandle* handle) {
  void* state = nullptr;
  check(TRITONBACKEND_ModelInstanceState(handle, &state));
  return static_cast<Instance*>(state);
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

Failure* TRITONBACKEND_Initialize(Backend* /*backend*/) {
  return guarded([] {
    std::uint32_t major = 0;
    std::uint32_t minor = 0;
    check(TRITONBACKEND_ApiVersion(&major, &minor));
    if (major != 1) throw UnsupportedError("Tinforge needs version 1 of the backend interface");
  });
}

// The server finalises what has failed to initialise too, so a state may be null.
Failure* TRITONBACKEND_ModelInitialize(ModelHandle* handle) {
  return guarded([&] { check(TRITONBACKEND_ModelSetState(handle, new Model(handle))); });
}

Failure* TRITONBACKEND_ModelFinalize(ModelHandle* handle) {
  return guarded([&] { delete model_of(handle); });
}

Failure* TRITONBACKEND_ModelInstanceInitialize(InstanceHandle* handle) {
  return guarded([&] {
    ModelHandle* owner = nullptr;
    InstanceKind kind{};
    std::int32_t gpu = 0;
    check(TRITONBACKEND_ModelInstanceModel(handle, &owner));
    check(TRITONBACKEND_ModelInstanceKind(handle, &kind));
    check(TRITONBACKEND_ModelInstanceDeviceId(handle, &gpu));
    Model& model = *model_of(owner);
    check(TRITONBACKEND_ModelInstanceSetState(
        handle, new Instance(handle, model, model.engine_for(kind, gpu))));
  });
}

Failure* TRITONBACKEND_ModelInstanceFinalize(InstanceHandle* handle) {
  return guarded([&] { delete instance_of(handle); });
}

Failure* TRITONBACKEND_ModelInstanceExecute(InstanceHandle* handle, RequestHandle** requests,
                                            std::uint32_t count) {
  return guarded([&] { instance_of(handle)->execute({requests, count}); });
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace tinforge::triton
