#include "toolkit/feed.hpp"

#include <algorithm>
#include <filesystem>

#include "base/convert.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "formats/tensor_files.hpp"
#include "toolkit/external/data_loader.hpp"

namespace tinforge {
namespace {

using Take = std::function<void(const TensorMap&)>;

bool has_port(const Ports& ports, const std::string& name) {
  return std::ranges::count(ports, name, &OnnxSignature::Port::name) > 0;
}

// A folder stands for the files in it, in the order of their names.
std::vector<std::string> files_at(const std::vector<std::string>& paths) {
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    std::error_code is_no_folder;
    std::set<std::string> inside;
    for (const auto& entry : std::filesystem::directory_iterator(path, is_no_folder)) {
      const bool is_hidden = entry.path().filename().string().starts_with('.');
      if (!is_hidden && !entry.is_directory()) inside.insert(entry.path());
    }
    if (is_no_folder) inside.insert(path);
    if (inside.empty()) fail<InputError>("the folder '{}' has no samples", path);
    files.insert(files.end(), inside.begin(), inside.end());
  }
  return files;
}

// Inputs are read several times in one command: for their shapes, to calibrate and to run.
void say_once(LogLevel level, const std::string& message) {
  thread_local std::set<std::string> said;
  if (said.insert(message).second) write_log(level, message);
}

// Makes each set of tensors from one file or script suit the model.
class Fitter {
 public:
  Fitter(const OnnxSignature& model, const ShapeMap& shapes, std::string origin, bool converts)
      : model_(model), shapes_(shapes), origin_(std::move(origin)), converts_(converts) {}

  TensorMap fit(TensorMap tensors) {
    fit_names(tensors);
    for (const OnnxSignature::Port& port : model_.inputs) {
      if (converts_ && tensors.contains(port.name)) convert_for(port, tensors.at(port.name));
    }
    order_inputs(model_.inputs, tensors);
    for (const auto& [name, shape] : shapes_) {
      const OnnxSignature::Port& port = model_.inputs[index_of(model_.inputs, name)];
      if (converts_ || tensors.at(name).shape() == shape || gives_values(port, shape)) continue;
      fail<InputError>("input '{}' has shape {} in '{}', but {} was asked for", name,
                       to_string(tensors.at(name).shape()), origin_, to_string(shape));
    }
    return tensors;
  }

 private:
  void fit_names(TensorMap& tensors) {
    if (tensors.size() == 1 && tensors.contains("")) {
      if (model_.inputs.size() != 1) {
        fail<InputError>(
            "'{}' holds one unnamed array, but the model has {} inputs; use a .npz file", origin_,
            model_.inputs.size());
      }
      tensors = {{model_.inputs[0].name, tensors.at("")}};
    }
    const auto is_there = [&](const auto& port) { return tensors.contains(port.name); };
    const bool drops_others = converts_ && std::ranges::all_of(model_.inputs, is_there);
    // Test data often keeps the expected outputs beside the inputs.
    std::erase_if(tensors, [&](const auto& entry) {
      const bool is_output = has_port(model_.outputs, entry.first);
      if (has_port(model_.inputs, entry.first) || !(is_output || drops_others)) return false;
      say_once(LogLevel::notice, fmt::format("leaving out '{}' of '{}', which is {}", entry.first,
                                             origin_, is_output ? "an output" : "not an input"));
      return true;
    });
  }

  void convert_for(const OnnxSignature::Port& port, Tensor& tensor) {
    if (tensor.type() != *port.dtype && !is_opaque(tensor.type()) && !is_opaque(*port.dtype)) {
      say_once(LogLevel::warning, fmt::format("input '{}' of '{}' is {}; casting it to {}",
                                              port.name, origin_, tensor.type(), *port.dtype));
      tensor = converted(tensor, *port.dtype);
    }
    const std::optional<Ints> shape = port.shape ? refitted(*port.shape, tensor) : std::nullopt;
    if (shape && *shape != tensor.shape()) {
      say_once(LogLevel::warning,
               fmt::format("input '{}' of '{}' has shape {}; reshaping it to {}", port.name,
                           origin_, to_string(tensor.shape()), to_string(*shape)));
      tensor = tensor.reshaped(*shape);
    }
  }

  // The only shape of the declared form that holds the tensor's elements.
  static std::optional<Ints> refitted(const Shape& declared, const Tensor& tensor) {
    Ints shape;
    std::vector<std::size_t> open;
    for (const Dim& dim : declared) {
      const std::optional<Ints> size = evaluate_if_known({dim}, {});
      if (!size) open.push_back(shape.size());
      shape.push_back(size ? size->at(0) : 1);
    }
    const std::int64_t fixed = element_count(shape);
    if (open.size() == 1 && fixed > 0 && declared.size() != tensor.shape().size()) {
      shape[open[0]] = tensor.size() / fixed;
    } else if (!open.empty() && declared.size() == tensor.shape().size()) {
      return std::nullopt;
    }
    return element_count(shape) == tensor.size() ? std::optional(shape) : std::nullopt;
  }

  const OnnxSignature& model_;
  const ShapeMap& shapes_;
  std::string origin_;
  bool converts_;
};

}  // namespace

SampleSource given_inputs(const SessionOptions& options, const OnnxSignature& model) {
  const ShapeMap& shapes = options.input_shapes;
  if (const std::string& spec = options.data_loader_script; !spec.empty()) {
    return [model, shapes, spec, script = samples_from_script(spec)](const Take& take) {
      Fitter fitter(model, shapes, spec, true);
      script([&](const TensorMap& tensors) { take(fitter.fit(tensors)); });
    };
  }
  if (options.input_files.empty()) return {};
  return [model, shapes, paths = options.input_files,
          converts = options.follows_polygraphy](const Take& take) {
    for (const std::string& path : files_at(paths)) {
      Fitter fitter(model, shapes, path, converts);
      for (TensorMap& tensors : load_inputs(path)) take(fitter.fit(std::move(tensors)));
    }
  };
}

TensorMap first_of(const SampleSource& samples) {
  struct Found {
    TensorMap inputs;
  };
  try {
    samples([](const TensorMap& inputs) { throw Found{inputs}; });
  } catch (const Found& found) {
    return found.inputs;
  }
  fail<InputError>("there are no inputs");
}

std::vector<TensorMap> all_of(const SampleSource& samples) {
  std::vector<TensorMap> all;
  samples([&](const TensorMap& inputs) { all.push_back(inputs); });
  return all;
}

ShapeMap shapes_to_generate(const Profile& profile, bool takes_least) {
  ShapeMap shapes;
  for (const auto& [name, range] : profile) {
    for (const Ints* shape : {&range.opt, &range.max, &range.min}) {
      const bool counts = !takes_least || shape == &range.min;
      if (counts && !shape->empty()) shapes.try_emplace(name, *shape);
    }
  }
  return shapes;
}

bool gives_values(const OnnxSignature::Port& input, const Ints& shape) {
  return is_integer(*input.dtype) && input.shape &&
         evaluate_if_known(*input.shape, {}) == Ints{std::ssize(shape)};
}

}  // namespace tinforge
