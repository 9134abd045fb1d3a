// The private half of the package. python/tinforge gives it its public form.
#include <nanobind/stl/map.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "dimension.hpp"
#include "generation.hpp"
#include "tinforge/tools.hpp"
#include "tools.hpp"

namespace tinforge::python {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)
using Address = std::uintptr_t;
using Spec = std::tuple<std::string, std::optional<std::string>, std::optional<std::vector<Size>>>;

void* pointer(Address address) { return reinterpret_cast<void*>(address); }

template <class Work>
auto without_gil(Work&& work) {
  const nb::gil_scoped_release release;
  return work();
}

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const char* kind = dynamic_cast<const FileError*>(&error)          ? "FileError"
                       : dynamic_cast<const UnsupportedError*>(&error) ? "UnsupportedError"
                       : dynamic_cast<const ModelError*>(&error)       ? "ModelError"
                       : dynamic_cast<const InputError*>(&error)       ? "InputError"
                       : dynamic_cast<const DeviceError*>(&error)      ? "DeviceError"
                                                                       : "Error";
    const nb::object message = nb::bytes(error.what()).attr("decode")("utf-8", "replace");
    PyErr_SetObject(nb::module_::import_("tinforge._errors").attr(kind).ptr(), message.ptr());
  }
}

std::vector<TensorSpec> from_specs(nb::handle specs) {
  std::vector<TensorSpec> all;
  std::vector<Spec> given;
  if (!nb::try_cast(specs, given)) {
    throw InputError(std::string("a signature needs TensorSpecs with their types by name, not ") +
                     nb::repr(specs).c_str());
  }
  for (const auto& [name, type, shape] : given) {
    all.push_back({name, type ? std::optional(type_named(*type)) : std::nullopt,
                   shape ? std::optional(to_dimensions(*shape)) : std::nullopt});
  }
  return all;
}

std::vector<Spec> to_specs(const std::vector<TensorSpec>& specs) {
  std::vector<Spec> all;
  for (const auto& [name, type, shape] : specs) {
    all.emplace_back(name, type ? std::optional<std::string>(name_of(*type)) : std::nullopt,
                     shape ? std::optional(to_sizes(*shape)) : std::nullopt);
  }
  return all;
}

// `given[name]` yields dictionaries of what `host_array` takes.
SampleSource read_samples(const nb::dict& given, const char* name) {
  if (!given.contains(name)) return {};
  return [&given, name](const std::function<void(const TensorMap&)>& take) {
    const nb::gil_scoped_acquire acquire;
    for (const nb::handle sample : given[name]) {
      TensorMap tensors;
      for (const auto [input, array] : nb::borrow<nb::dict>(sample)) {
        tensors.emplace(nb::str(input).c_str(), host_array(array));
      }
      take(tensors);
    }
  };
}

// The options refer to `given`, which the caller keeps. `plain` holds the others, in JSON.
EngineOptions to_options(const std::map<std::string, std::string>& plain, const nb::dict& given) {
  EngineOptions options;
  for (const auto& [name, json] : plain) set_option(options, name, json);
  if (given.contains("signature")) {
    options.signature = {from_specs(given["signature"][0]), from_specs(given["signature"][1])};
  }
  options.calibration.samples = read_samples(given, "calibration_data");
  options.guard.samples = read_samples(given, "guard_inputs");
  if (given.contains("error_metric")) {
    options.guard.metric = [&given](const TensorMap& outputs, const TensorMap& in_float32) {
      const nb::gil_scoped_acquire acquire;
      return nb::cast<double>(given["error_metric"](outputs, in_float32));
    };
  }
  options.progress = [&given](std::string_view stage, int done, int total) {
    const nb::gil_scoped_acquire acquire;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    if (given.contains("progress")) given["progress"](stage, done, total);
  };
  return options;
}

Engine open(nb::handle model, const std::map<std::string, std::string>& plain,
            const nb::dict& given) {
  const EngineOptions options = to_options(plain, given);
  if (nb::isinstance<nb::str>(model)) {
    const std::string path = nb::bytes(nb::module_::import_("os").attr("fsencode")(model)).c_str();
    return without_gil([&] { return open_engine(path, options); });
  }
  if (nb::isinstance<nb::bytes>(model)) {
    const auto bytes = nb::borrow<nb::bytes>(model);
    const std::string_view content(bytes.c_str(), bytes.size());
    return without_gil([&] { return engine_from_bytes(content, options); });
  }
  const auto define = [&](GraphBuilder& builder) {
    const nb::gil_scoped_acquire acquire;
    model(nb::cast(builder, nb::rv_policy::copy));
  };
  return without_gil([&] { return open_engine(define, options); });
}

nb::object describe(const Engine& engine) {
  const EngineInfo info = engine.info();
  const PrecisionReport& found = info.accuracy;
  const nb::module_ types = nb::module_::import_("tinforge._types");
  const nb::object accuracy = types.attr("PrecisionReport")(
      name_of(found.quantization), found.errors, found.widened, found.share_in_16_bits,
      found.share_in_8_bits, found.unabsorbed_pairs, found.max_error, found.only_for_timing);
  return types.attr("EngineInfo")(
      "device"_a = info.device, "device_description"_a = info.device_description,
      "precision"_a = name_of(info.precision), "tf32"_a = info.tf32, "nodes"_a = info.nodes,
      "layers"_a = info.layers, "timed_layers"_a = info.timed_layers,
      "weight_bytes"_a = info.weight_bytes, "activation_bytes"_a = info.activation_bytes,
      "host_layers"_a = info.host_layers, "accuracy"_a = accuracy,
      "streamed_bytes"_a = info.streamed_bytes, "staging_bytes"_a = info.staging_bytes);
}

// None if an input is not a plain host array. An output of a type that NumPy lacks is a Memory.
nb::object run(Context& context, const nb::dict& inputs) {
  TensorMap tensors;
  for (const auto [name, value] : inputs) {
    std::optional<Tensor> tensor = borrow_host_array(value);
    if (!tensor) return nb::none();
    tensors.emplace(nb::str(name).c_str(), std::move(*tensor));
  }
  nb::dict outputs;
  for (const auto& [name, tensor] : without_gil([&] { return context.run(tensors); })) {
    const bool is_foreign =
        tensor.type() == DataType::bfloat16 || tensor.type() > DataType::float64;
    outputs[name.c_str()] = is_foreign ? nb::cast(tensor) : to_numpy(tensor);
  }
  return outputs;
}

Tensor allocate(Context& context, DataType type, const Sizes& shape) {
  const std::shared_ptr<void> memory = context.allocate(Tensor(type, shape, nullptr).bytes());
  return {type, shape, memory.get(), memory};
}

// Returns the outputs that had no address. The context holds `arrays` until the run has finished.
TensorMap enqueue(Context& context, const std::map<std::string, Address>& addresses, Address stream,
                  std::vector<Tensor> arrays) {
  Context::Buffers buffers;
  for (const auto& [name, address] : addresses) buffers[name] = pointer(address);
  return context.enqueue_allocating(
      buffers, pointer(stream),
      arrays.empty() ? nullptr : std::make_shared<std::vector<Tensor>>(std::move(arrays)));
}

// Python handles signals in its main thread alone.
void check_signals() {
  if (syscall(SYS_gettid) != getpid()) return;
  const nb::gil_scoped_acquire acquire;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void bind_context(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> unlocked;
  nb::class_<Context>(module, "Context")
      .def("run", &run)
      .def("set_input_shapes", &Context::set_input_shapes, unlocked)
      .def("output_shape", &Context::output_shape, unlocked)
      .def("can_update_in_place", &Context::can_update_in_place, unlocked)
      .def("enqueue", &enqueue, unlocked)
      .def(
          "order_before",
          [](Context& context, Address stream) { context.order_before(pointer(stream)); }, unlocked)
      .def("check", &Context::check, unlocked)
      .def("scratch_bytes", &Context::scratch_bytes, unlocked)
      .def("set_scratch", [](Context& context, Address memory,
                             std::size_t bytes) { context.set_scratch(pointer(memory), bytes); })
      .def(
          "copy",
          [](Context& context, const Tensor& source, bool to_device) {
            Tensor target = to_device ? allocate(context, source.type(), source.shape())
                                      : Tensor(source.type(), source.shape());
            context.copy(target.data(), source.data(), source.bytes());
            return target;
          },
          unlocked);
}

void bind_engine(nb::module_& module) {
  nb::class_<Engine>(module, "Engine")
      .def("signature",
           [](const Engine& engine) {
             return std::tuple(to_specs(engine.signature().inputs),
                               to_specs(engine.signature().outputs));
           })
      .def("cache_report",
           [](const Engine& engine) {
             const CacheReport& report = engine.cache_report();
             return std::tuple(static_cast<int>(report.status), report.reason, report.path);
           })
      .def("info", &describe)
      .def("metadata",
           [](const Engine& engine) {
             std::vector<std::tuple<nb::bytes, nb::bytes>> entries;
             for (const auto& [key, value] : metadata_of(engine))
               entries.emplace_back(nb::bytes(key.data(), key.size()),
                                    nb::bytes(value.data(), value.size()));
             return entries;
           })
      .def("create_context", &Engine::create_context, "profile"_a.none())
      .def(
          "save",
          [](const Engine& engine, const std::string& path, bool strips_weights) {
            engine.save(path, {strips_weights});
          },
          nb::call_guard<nb::gil_scoped_release>())
      .def("to_bytes", [](const Engine& engine, bool strips_weights) {
        const std::string content = without_gil([&] { return engine.to_bytes({strips_weights}); });
        return nb::bytes(content.data(), content.size());
      });
  module.def("open", &open);
}

auto compare(const Tensor& candidate, const Tensor& reference,
             std::optional<std::tuple<double, double>> limits) {
  const OutputComparison found = compare_outputs(
      candidate, reference,
      limits ? std::optional(std::make_from_tuple<Tolerance>(*limits)) : std::nullopt);
  return std::tuple(found.candidate_nonfinite_count, found.reference_nonfinite_count,
                    found.max_absolute_error, found.relative_l2_error, found.cosine_similarity,
                    found.outside_tolerance_count, found.outside_tolerance_fraction,
                    found.mismatch_count, found.mismatch_fraction);
}

}  // namespace

NB_MODULE(_core, module) {
  // Objects that a program keeps until it exits are no fault.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate_error);
  set_interrupt_check(check_signals);
  bind_arrays(module);
  bind_graph(module);
  bind_context(module);
  bind_engine(module);
  bind_generation(module, to_options);
  bind_tools(module);
  module.def("compare", &compare, "candidate"_a, "reference"_a, "limits"_a.none());
  module.def("option_names", &option_names);
  module.def("version", &version);
}

}  // namespace tinforge::python
