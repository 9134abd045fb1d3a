// Options, engines, and the query of which nodes are supported.
#include <memory>
#include <string>

#include "capi/boundary.hpp"
#include "capi/handles.hpp"
#include "tinforge/onnx.hpp"
#include "tinforge/option_text.hpp"

struct TinforgeSupport {
  std::vector<tinforge::UnsupportedNode> found;
  std::vector<TinforgeUnsupportedNode> nodes;
};

namespace tinforge::capi {
namespace {

EngineOptions or_defaults(const TinforgeOptions* options) {
  return options == nullptr ? EngineOptions() : options->value;
}

std::string_view view_of(const void* bytes, std::uint64_t size) {
  return {static_cast<const char*>(required(bytes, "bytes")), size};
}

TinforgePort port_of(const TensorSpec& spec, TinforgeEngine& owner) {
  TinforgePort port{spec.name.c_str(), spec.type ? onnx_code_of(*spec.type) : 0, -1};
  if (!spec.shape) return port;
  auto& shape = owner.shapes.emplace_back();
  auto& names = owner.size_names.emplace_back();
  for (const Dimension& dimension : *spec.shape) {
    shape.push_back(dimension.size);
    names.push_back(dimension.name.c_str());
  }
  return {port.name, port.element, static_cast<std::int32_t>(shape.size()), shape.data(),
          names.data()};
}

TinforgeEngine* handle_of(const Engine& engine) {
  constexpr std::string_view kGpu = "cuda:";
  auto handle = std::make_unique<TinforgeEngine>(engine);
  if (const std::string device = engine.info().device; device.starts_with(kGpu))
    handle->place = std::stoi(device.substr(kGpu.size()));
  for (const TensorSpec& spec : engine.signature().inputs)
    handle->inputs.push_back(port_of(spec, *handle));
  for (const TensorSpec& spec : engine.signature().outputs)
    handle->outputs.push_back(port_of(spec, *handle));
  return handle.release();
}

TinforgeSupport* handle_of(std::vector<UnsupportedNode> found) {
  auto handle = std::make_unique<TinforgeSupport>(std::move(found));
  for (const auto& [index, name, op, reason] : handle->found) {
    handle->nodes.push_back(
        {index ? static_cast<std::int64_t>(*index) : -1, name.c_str(), op.c_str(), reason.c_str()});
  }
  return handle.release();
}

template <class Item>
void give_list(const std::vector<Item>& all, const Item*& items, std::int32_t& count) {
  items = all.data();
  count = static_cast<std::int32_t>(all.size());
}

}  // namespace

}  // namespace tinforge::capi

using namespace tinforge;        // NOLINT(google-build-using-namespace)
using namespace tinforge::capi;  // NOLINT(google-build-using-namespace)

TinforgeStatus tinforge_options_create(TinforgeOptions** options) {
  return guarded([&] {
    required(options, "options");
    *options = new TinforgeOptions;
  });
}

void tinforge_options_destroy(TinforgeOptions* options) { delete options; }

TinforgeStatus tinforge_options_set(TinforgeOptions* options, const char* name, const char* value) {
  return guarded([&] {
    set_option_from_text(required(options, "options")->value, required(name, "name"),
                         required(value, "value"));
  });
}

const char* tinforge_option_name(std::int32_t index) {
  const char* name = nullptr;
  guarded([&] {
    // They are views of literals.
    const std::vector<std::string_view> names = option_names();
    if (index >= 0 && index < std::ssize(names)) name = names[index].data();
  });
  return name;
}

TinforgeStatus tinforge_engine_open(const char* path, const TinforgeOptions* options,
                                    TinforgeEngine** engine) {
  return guarded([&] {
    required(engine, "engine");
    *engine = handle_of(open_engine(required(path, "path"), or_defaults(options)));
  });
}

TinforgeStatus tinforge_engine_from_bytes(const void* bytes, std::uint64_t size,
                                          const TinforgeOptions* options, TinforgeEngine** engine) {
  return guarded([&] {
    required(engine, "engine");
    *engine = handle_of(engine_from_bytes(view_of(bytes, size), or_defaults(options)));
  });
}

void tinforge_engine_destroy(TinforgeEngine* engine) { delete engine; }

TinforgeStatus tinforge_engine_save(const TinforgeEngine* engine, const char* path) {
  return guarded([&] { required(engine, "engine")->value.save(required(path, "path")); });
}

TinforgeStatus tinforge_engine_inputs(const TinforgeEngine* engine, const TinforgePort** ports,
                                      std::int32_t* count) {
  return guarded([&] {
    give_list(required(engine, "engine")->inputs, *required(ports, "ports"),
              *required(count, "count"));
  });
}

TinforgeStatus tinforge_engine_outputs(const TinforgeEngine* engine, const TinforgePort** ports,
                                       std::int32_t* count) {
  return guarded([&] {
    give_list(required(engine, "engine")->outputs, *required(ports, "ports"),
              *required(count, "count"));
  });
}

TinforgeStatus tinforge_engine_device(const TinforgeEngine* engine, std::int32_t* kind,
                                      std::int32_t* ordinal) {
  return guarded([&] {
    const Place place = required(engine, "engine")->place;
    required(ordinal, "ordinal");
    *required(kind, "kind") = place == kHost ? TINFORGE_CPU : TINFORGE_CUDA;
    *ordinal = place == kHost ? 0 : place;
  });
}

TinforgeStatus tinforge_engine_cache_report(const TinforgeEngine* engine, std::int32_t* status,
                                            const char** reason) {
  static_assert(static_cast<int>(CacheStatus::off) == TINFORGE_CACHE_OFF);
  return guarded([&] {
    const CacheReport& report = required(engine, "engine")->value.cache_report();
    required(reason, "reason");
    *required(status, "status") = static_cast<std::int32_t>(report.status);
    *reason = report.reason.c_str();
  });
}

TinforgeStatus tinforge_support_query(const char* path, const TinforgeOptions* options,
                                      TinforgeSupport** support) {
  return guarded([&] {
    required(support, "support");
    const std::string file = required(path, "path");
    *support = handle_of(find_unsupported_nodes(file, or_defaults(options)));
  });
}

TinforgeStatus tinforge_support_query_bytes(const void* bytes, std::uint64_t size,
                                            const TinforgeOptions* options,
                                            TinforgeSupport** support) {
  return guarded([&] {
    required(support, "support");
    const OnnxInMemory model{view_of(bytes, size)};
    *support = handle_of(find_unsupported_nodes(model, or_defaults(options)));
  });
}

TinforgeStatus tinforge_support_unsupported_nodes(const TinforgeSupport* support,
                                                  const TinforgeUnsupportedNode** nodes,
                                                  std::int32_t* count) {
  return guarded([&] {
    give_list(required(support, "support")->nodes, *required(nodes, "nodes"),
              *required(count, "count"));
  });
}

void tinforge_support_destroy(TinforgeSupport* support) { delete support; }
