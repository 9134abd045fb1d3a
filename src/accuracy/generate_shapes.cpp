#include "accuracy/generate_shapes.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "base/error.hpp"

namespace tinforge {
namespace {

constexpr std::array<std::int64_t, 9> kLengthsToTry{128, 512, 256, 32, 16, 8, 1024, 2, 1};
constexpr std::int64_t kLargestSolvedSize = 1 << 20;
constexpr double kMostElementsToTry = 1 << 24;
constexpr std::int64_t kLargestImageSide = 2048;

bool mentions(const std::string& name, std::string_view word) {
  return name.find(word) != std::string::npos;
}

SymbolSet symbols_of(const Shape& shape) {
  SymbolSet symbols;
  collect_symbols(shape, symbols);
  return symbols;
}

// The sizes of a model's inputs, and the conditions on them.
class SizeSolver {
 public:
  SizeSolver(std::vector<Shape> shapes, const std::vector<Check>& checks)
      : shapes_(std::move(shapes)) {
    for (const Shape& shape : shapes_) collect_symbols(shape, symbols_);
    for (const Check& check : checks) {
      if (is_about_inputs(check)) checks_.push_back(check);
    }
  }

  /// It gives way to the model's own conditions.
  void prefer(Check wish) {
    if (is_about_inputs(wish)) wishes_.push_back(std::move(wish));
  }

  void bind(std::size_t input, const Ints& shape, Sizes& sizes) const {
    for (std::size_t axis = 0; shapes_[input].size() == shape.size() && axis < shape.size();
         ++axis) {
      if (const auto name = shapes_[input][axis].as_symbol()) sizes.try_emplace(*name, shape[axis]);
    }
  }

  /// Sizes on the first axis are 1, and so are those before the last unless `all_are_long`.
  Sizes with_length(Sizes sizes, std::int64_t length, bool all_are_long) const {
    for (const Shape& shape : shapes_) {
      for (std::size_t axis = 1; axis < shape.size(); ++axis) {
        if (!all_are_long && axis + 1 < shape.size()) continue;
        for (const std::string& name : symbols_of({shape[axis]})) sizes.try_emplace(name, length);
      }
    }
    for (const std::string& name : symbols_) sizes.try_emplace(name, 1);
    return sizes;
  }

  /// The smallest square images that meet the most conditions. A model with a position for each
  /// patch takes only one number of patches, which is linear in neither side.
  Sizes with_square_images(Sizes sizes, const Sizes& fixed) const {
    SymbolSet sides;
    for (const Shape& shape : shapes_) {
      if (shape.size() >= 4) collect_symbols({shape.end() - 2, shape.end()}, sides);
    }
    std::erase_if(sides, [&](const std::string& name) { return fixed.contains(name); });
    Sizes best = sizes;
    std::size_t least = cost_of(best);
    for (std::int64_t side = 1; !sides.empty() && least > 0 && side <= kLargestImageSide; ++side) {
      for (const std::string& name : sides) sizes[name] = side;
      if (const std::size_t cost = cost_of(sizes); cost < least) {
        best = sizes;
        least = cost;
      }
    }
    return best;
  }

  /// Changes one size at a time, while that meets more conditions.
  Sizes repaired(Sizes sizes, const Sizes& fixed) const {
    for (std::size_t cost = cost_of(sizes); cost > 0;) {
      // Of equal repairs, one that spares the batch wins, and then the largest: a mask grows, and
      // no cache shrinks to nothing.
      const auto merit = [&](const std::string& name, std::int64_t size) {
        return std::pair(!is_batch(name), size);
      };
      std::optional<std::pair<std::string, std::int64_t>> best;
      for (const auto& [name, size] : repairs(sizes)) {
        if (fixed.contains(name)) continue;
        Sizes changed = sizes;
        changed[name] = size;
        const std::size_t left = cost_of(changed);
        if (left > cost ||
            (left == cost && (!best || merit(name, size) <= merit(best->first, best->second))))
          continue;
        cost = left;
        best = {name, size};
      }
      if (!best) break;
      sizes[best->first] = best->second;
    }
    return sizes;
  }

  bool allows(const Sizes& sizes) const { return failures(checks_, sizes) == 0; }
  Ints shape_of(std::size_t input, const Sizes& sizes) const {
    return evaluate(shapes_[input], sizes);
  }

 private:
  bool is_batch(const std::string& name) const {
    return std::ranges::any_of(shapes_, [&](const Shape& shape) {
      return shape.size() > 1 && shape[0].as_symbol() && *shape[0].as_symbol() == name;
    });
  }

  bool is_about_inputs(const Check& check) const {
    return std::ranges::includes(symbols_, symbols_of({check.left, check.right}));
  }

  static std::size_t failures(const std::vector<Check>& checks, const Sizes& sizes) {
    return std::ranges::count_if(checks, [&](const Check& check) { return !check.holds(sizes); });
  }

  std::size_t cost_of(const Sizes& sizes) const {
    return failures(checks_, sizes) * (wishes_.size() + 1) + failures(wishes_, sizes);
  }

  // For each condition that fails, the value of each symbol at which its sides meet, if they are
  // linear in it.
  std::set<std::pair<std::string, std::int64_t>> repairs(const Sizes& sizes) const {
    std::set<std::pair<std::string, std::int64_t>> found;
    for (const auto* list : {&checks_, &wishes_}) {
      for (const Check& check : *list) {
        if (check.holds(sizes)) continue;
        const auto gap_at = [&](const Sizes& at) {
          return check.left.evaluate(at) - check.right.evaluate(at);
        };
        for (const std::string& name : symbols_of({check.left, check.right})) {
          Sizes next = sizes;
          ++next[name];
          const std::int64_t slope = gap_at(next) - gap_at(sizes);
          const std::int64_t size = slope == 0 ? -1 : sizes.at(name) - gap_at(sizes) / slope;
          if (size >= 0 && size <= kLargestSolvedSize) found.emplace(name, size);
        }
      }
    }
    return found;
  }

  std::vector<Shape> shapes_;
  SymbolSet symbols_;
  std::vector<Check> checks_;
  std::vector<Check> wishes_;
};

std::vector<Shape> symbolic_shapes(const Ports& inputs, const Plan* plan, const ShapeMap& known) {
  std::vector<Shape> shapes;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const auto& [name, type, declared] = inputs[i];
    if (plan == nullptr && !declared && !known.contains(name))
      fail<InputError>("input '{}' has no declared shape; give one with --input-shapes", name);
    shapes.push_back(plan != nullptr ? plan->graph.inputs[i].type.shape
                     : declared      ? *declared
                                     : to_shape(known.at(name)));
  }
  return shapes;
}

// The conditions of a branch are only wishes, as it may not be taken.
void prefer_for_branches(const Plan& plan, SizeSolver& solver) {
  for (const Step& step : plan.steps) {
    for (const auto& inner : step.subplans) {
      for (const Check& check : inner->graph.checks) solver.prefer(check);
      prefer_for_branches(*inner, solver);
    }
  }
}

SizeSolver solver_for(const Ports& inputs, const Plan* plan, const ShapeMap& known) {
  const std::vector<Shape> shapes = symbolic_shapes(inputs, plan, known);
  SizeSolver solver(shapes, plan != nullptr ? plan->graph.checks : std::vector<Check>());
  if (plan != nullptr) prefer_for_branches(*plan, solver);
  if (const DecoderInputs decoder(inputs); decoder.mask) {
    solver.prefer({shapes[*decoder.mask].back(), Relation::equal,
                   shapes[*decoder.cache].end()[-2] + shapes[*decoder.tokens][1]});
  }
  return solver;
}

bool fits_profile(const BuildSettings& settings, const ShapeMap& shapes) try {
  choose_profile(settings, shapes, std::nullopt);
  return true;
} catch (const InputError&) {
  return false;
}

}  // namespace

DecoderInputs::DecoderInputs(const Ports& inputs) {
  std::optional<std::size_t> named_mask;
  for (std::size_t i = inputs.size(); i-- > 0;) {
    const auto& [name, type, shape] = inputs[i];
    if (!shape || shape->size() < 2 || mentions(name, "encoder")) continue;
    if (mentions(name, "mask")) {
      named_mask = i;
    } else if (shape->size() < 4) {
      tokens = i;
    } else if (shape->back().is_constant() || mentions(name, "past") || mentions(name, "cache")) {
      // One that grows outranks a recurrent layer's state.
      if (!cache || !shape->end()[-2].is_constant()) cache = i;
    }
  }
  if (!tokens) cache.reset();
  if (cache) mask = named_mask;
}

std::int64_t DecoderInputs::past(const Ports& inputs, const ShapeMap& shapes) const {
  const auto shape = [&](std::size_t input) { return shapes.at(inputs[input].name); };
  if (mask) return std::max<std::int64_t>(shape(*mask).back() - shape(*tokens)[1], 0);
  // A cache of a fixed size does not say how full it is.
  return cache && !inputs[*cache].shape->end()[-2].is_constant() ? shape(*cache).end()[-2] : 0;
}

std::vector<ShapeMap> shapes_to_try(const EngineCore& engine, const ShapeMap& given) {
  const Ports& inputs = engine.declared().inputs;
  for (const auto& [name, shape] : given) check_shape(inputs[index_of(inputs, name)], shape);
  const BuildSettings& settings = engine.settings();
  const int profile = choose_profile(settings, given, std::nullopt);
  const Plan* plan = engine.plan_of_profile(profile).get();
  ShapeMap tuned = given;
  tuned.merge(typical_shapes(settings.profiles.empty() ? Profile() : settings.profiles[profile],
                             settings.input_shapes));
  const SizeSolver solver = solver_for(inputs, plan, tuned);
  const auto bound = [&](const ShapeMap& shapes, Sizes sizes) {
    for (const auto& [name, shape] : shapes) solver.bind(index_of(inputs, name), shape, sizes);
    return sizes;
  };
  const Sizes asked = bound(given, {});
  const Sizes chosen = bound(tuned, asked);
  Sizes typical = chosen;
  if (plan != nullptr) typical.insert(plan->typical.begin(), plan->typical.end());
  typical = solver.with_length(typical, 1, true);
  const auto shapes_at = [&](const Sizes& sizes) {
    ShapeMap shapes = given;
    for (std::size_t i = 0; i < inputs.size(); ++i)
      shapes.try_emplace(inputs[i].name, solver.shape_of(i, sizes));
    return shapes;
  };

  std::vector<ShapeMap> all;
  const auto add = [&](const Sizes& start, const Sizes& fixed) {
    const Sizes sizes = solver.repaired(start, fixed);
    const ShapeMap shapes = shapes_at(sizes);
    // A length on each of four or five axes would exhaust the memory.
    const bool is_huge = !all.empty() && std::ranges::any_of(shapes, [&](const auto& one) {
      const double count =
          std::accumulate(one.second.begin(), one.second.end(), 1.0, std::multiplies());
      return count > kMostElementsToTry && !tuned.contains(one.first);
    });
    if (!is_huge && solver.allows(sizes) && fits_profile(settings, shapes) &&
        std::ranges::count(all, shapes) == 0)
      all.push_back(shapes);
  };
  add(typical, chosen);
  add(typical, asked);
  add(solver.with_square_images(typical, chosen), chosen);
  for (const std::int64_t length : kLengthsToTry) {
    for (const bool all_are_long : {false, true})
      add(solver.with_length(chosen, length, all_are_long), chosen);
  }
  if (all.empty()) all.push_back(shapes_at(typical));
  return all;
}

}  // namespace tinforge
