#include "tools/session/feed.hpp"

#include <algorithm>
#include <cctype>
#include <set>

#include "base/convert.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "formats/tensor_files.hpp"
#include "frontend/onnx/optional_inputs.hpp"
#include "tools/compare/compare.hpp"
#include "tools/compare/rules.hpp"
#include "tools/external/data_loader.hpp"
#include "tools/session/data_files.hpp"

namespace tinforge {
namespace {

using Take = std::function<void(const TensorMap&)>;

bool has_port(const Ports& ports, const std::string& name) {
  return std::ranges::count(ports, name, &OnnxSignature::Port::name) > 0;
}

// Inputs are read several times in one command: for their shapes, to calibrate and to run.
void say_once(LogLevel level, const std::string& message) {
  thread_local std::set<std::string> said;
  if (said.insert(message).second) write_log(level, message);
}

// Whether one shape only merges neighbouring axes of the other, or adds axes of size 1. Any other
// reshape, as of NHWC to NCHW, scrambles the values.
bool keeps_layout(const Ints& from, const Ints& to) {
  const auto strides_of = [](const Ints& shape) {
    const Ints strides = dense_strides(shape);
    std::set<std::int64_t> all(strides.begin(), strides.end());
    all.insert({1, element_count(shape)});
    return all;
  };
  return std::ranges::includes(strides_of(from), strides_of(to)) ||
         std::ranges::includes(strides_of(to), strides_of(from));
}

// A cast to floats only rounds.
bool keeps_values(const Tensor& given, const Tensor& cast) {
  if (is_float(cast.type())) {
    const auto infinities_in = [](const Tensor& tensor) {
      return statistics_of(tensor).value_or(Statistics()).infinities;
    };
    return infinities_in(cast) == infinities_in(given);
  }
  return is_float(given.type()) ? to_vector<double>(given) == to_vector<double>(cast)
                                : count_mismatches(given, cast) == 0;
}

bool is_part_of(std::string_view part, std::string_view whole) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  return !std::ranges::search(whole, part, {}, lower, lower).empty();
}

// `guessed` also takes an array of another name for one that is missing.
enum class Fitting : std::uint8_t { none, lossless, coerced, guessed };

// Makes each set of tensors from one file or script suit the model.
class Fitter {
 public:
  Fitter(const OnnxSignature& model, const Ports& optional, const ShapeMap& shapes,
         std::string origin, Fitting fitting)
      : model_(model),
        optional_(optional),
        shapes_(shapes),
        origin_(std::move(origin)),
        converts_(fitting != Fitting::none),
        is_lossless_(fitting == Fitting::lossless),
        guesses_names_(fitting == Fitting::guessed) {}

  TensorMap fit(const Iteration& sample) {
    TensorMap tensors = sample.outputs;
    if (guesses_names_ && !tensors.contains("")) add_guesses(sample, tensors);
    fit_names(tensors);
    Ports ports = model_.inputs;
    std::ranges::copy_if(optional_, std::back_inserter(ports),
                         [&](const auto& port) { return tensors.contains(port.name); });
    for (const OnnxSignature::Port& port : ports) {
      if (converts_ && tensors.contains(port.name)) convert_for(port, tensors.at(port.name));
    }
    order_inputs(ports, tensors);
    for (const auto& [name, shape] : shapes_) {
      const OnnxSignature::Port& port = model_.inputs[index_of(model_.inputs, name)];
      if (converts_ || tensors.at(name).shape() == shape || gives_values(port, shape)) continue;
      fail<InputError>("input '{}' has shape {} in '{}', but {} was asked for", name,
                       to_string(tensors.at(name).shape()), origin_, to_string(shape));
    }
    return tensors;
  }

 private:
  // By a part of the name, and else by position.
  void add_guesses(const Iteration& sample, TensorMap& tensors) const {
    const std::vector<std::string> names = names_in_order(sample.outputs, sample.order);
    for (std::size_t i = 0; i < model_.inputs.size(); ++i) {
      const std::string& wanted = model_.inputs[i].name;
      if (tensors.contains(wanted)) continue;
      const auto alike = std::ranges::find_if(names, [&](const std::string& name) {
        return is_part_of(name, wanted) || is_part_of(wanted, name);
      });
      if (alike == names.end() && i >= names.size()) continue;
      const std::string& taken = alike != names.end() ? *alike : names[i];
      say_once(LogLevel::warning, fmt::format("'{}' has no input '{}'; taking its '{}' for that",
                                              origin_, wanted, taken));
      tensors[wanted] = sample.outputs.at(taken);
    }
  }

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
      if (has_port(model_.inputs, entry.first) || has_port(optional_, entry.first) ||
          !(is_output || drops_others))
        return false;
      say_once(LogLevel::notice, fmt::format("leaving out '{}' of '{}', which is {}", entry.first,
                                             origin_, is_output ? "an output" : "not an input"));
      return true;
    });
  }

  void convert_for(const OnnxSignature::Port& port, Tensor& tensor) {
    if (tensor.type() != *port.dtype && !is_opaque(tensor.type()) && !is_opaque(*port.dtype)) {
      const Tensor cast = converted(tensor, *port.dtype);
      if (is_lossless_ && !keeps_values(tensor, cast)) {
        fail<InputError>("input '{}' of '{}' is {}, and has values that the model's {} cannot hold",
                         port.name, origin_, tensor.type(), *port.dtype);
      }
      say_once(LogLevel::warning, fmt::format("input '{}' of '{}' is {}; casting it to {}",
                                              port.name, origin_, tensor.type(), *port.dtype));
      tensor = cast;
    }
    const std::optional<Ints> shape = port.shape ? refitted(*port.shape, tensor) : std::nullopt;
    if (!shape || *shape == tensor.shape()) return;
    if (is_lossless_ && !keeps_layout(tensor.shape(), *shape)) {
      fail<InputError>(
          "input '{}' of '{}' has shape {}, but the model needs {}; reshaping would scramble its "
          "values, so transpose it in the script",
          port.name, origin_, to_string(tensor.shape()), to_string(*port.shape));
    }
    const bool transposes = !keeps_layout(tensor.shape(), *shape) &&
                            std::ranges::is_permutation(tensor.shape(), *shape);
    say_once(LogLevel::warning,
             fmt::format("input '{}' of '{}' has shape {}; {} it to {}", port.name, origin_,
                         to_string(tensor.shape()), transposes ? "transposing" : "reshaping",
                         to_string(*shape)));
    tensor = transposed_or_reshaped(tensor, *shape);
  }

  // The only shape of the declared form that holds the tensor's elements.
  std::optional<Ints> refitted(const Shape& declared, const Tensor& tensor) const {
    Ints shape;
    std::vector<std::size_t> open;
    for (const Dim& dim : declared) {
      const std::optional<Ints> size = evaluate_if_known({dim}, {});
      if (!size) open.push_back(shape.size());
      shape.push_back(size ? size->at(0) : 1);
    }
    const std::int64_t fixed = element_count(shape);
    const bool has_rank = declared.size() == tensor.shape().size();
    if (open.size() == 1 && fixed > 0 && !(has_rank && is_lossless_)) {
      shape[open[0]] = tensor.size() / fixed;
    } else if (!open.empty() && has_rank) {
      return std::nullopt;
    }
    return element_count(shape) == tensor.size() ? std::optional(shape) : std::nullopt;
  }

  const OnnxSignature& model_;
  const Ports& optional_;
  const ShapeMap& shapes_;
  std::string origin_;
  bool converts_;
  bool is_lossless_;
  bool guesses_names_;
};

}  // namespace

SampleSource given_inputs(const SessionOptions& options, const OnnxSignature& model,
                          const Ports& optional) {
  const ShapeMap& shapes = options.input_shapes;
  const auto fitting_or = [&](Fitting strict) {
    return options.forgives_inputs  ? Fitting::guessed
           : options.coerces_inputs ? Fitting::coerced
                                    : strict;
  };
  if (const std::string& spec = options.data_loader_script; !spec.empty()) {
    return [model, optional, shapes, spec, fitting = fitting_or(Fitting::lossless),
            script = samples_from_script(spec)](const Take& take) {
      Fitter fitter(model, optional, shapes, spec, fitting);
      script([&](const Iteration& sample) { take(fitter.fit(sample)); });
    };
  }
  if (options.input_files.empty()) return {};
  return [model, optional, shapes, paths = options.input_files,
          fitting = fitting_or(Fitting::none)](const Take& take) {
    for_each_sample(paths, model.inputs, [&](const std::string& origin, const Iteration& sample) {
      take(Fitter(model, optional, shapes, origin, fitting).fit(sample));
    });
  };
}

Ports optional_inputs_of(const SessionOptions& options, const Source& source) {
  return source.kind == SourceKind::onnx && !options.generates() ? optional_inputs_of(source.model)
                                                                 : Ports();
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
