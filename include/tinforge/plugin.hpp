// Writes a plugin in C++20. It is only this header, over the C interface. An exception that leaves
// a plugin's function becomes the failure of that call.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "tinforge/plugin.h"

namespace tinforge::plugin {

/// The two 16-bit floats, as their bits.
enum class Float16 : std::uint16_t {};
enum class Bfloat16 : std::uint16_t {};

template <class T>
constexpr std::int32_t element_of() {
  using Plain = std::remove_cv_t<T>;
  if constexpr (std::is_same_v<Plain, bool>) return TINFORGE_BOOL;
  if constexpr (std::is_same_v<Plain, float>) return TINFORGE_FLOAT32;
  if constexpr (std::is_same_v<Plain, double>) return TINFORGE_FLOAT64;
  if constexpr (std::is_same_v<Plain, Float16>) return TINFORGE_FLOAT16;
  if constexpr (std::is_same_v<Plain, Bfloat16>) return TINFORGE_BFLOAT16;
  if constexpr (std::is_integral_v<Plain>) {
    constexpr bool is_signed = std::is_signed_v<Plain>;
    if (sizeof(T) == 1) return is_signed ? TINFORGE_INT8 : TINFORGE_UINT8;
    if (sizeof(T) == 2) return is_signed ? TINFORGE_INT16 : TINFORGE_UINT16;
    if (sizeof(T) == 4) return is_signed ? TINFORGE_INT32 : TINFORGE_UINT32;
    return is_signed ? TINFORGE_INT64 : TINFORGE_UINT64;
  }
  return 0;
}

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

/// A node's attributes. One that is missing, with no default, or is of another kind is a failure.
class Attributes {
 public:
  bool has(std::string_view name) const { return find(name) != nullptr; }

  std::vector<std::int64_t> integers(std::string_view name) const {
    return list<std::int64_t>(name, &TinforgeAttribute::integers, "must hold integers");
  }
  /// Integers count as reals too.
  std::vector<double> reals(std::string_view name) const {
    const bool is_whole = has(name) && find(name)->integers != nullptr;
    return is_whole ? list<double>(name, &TinforgeAttribute::integers, "")
                    : list<double>(name, &TinforgeAttribute::reals, "must hold numbers");
  }
  std::vector<std::string> texts(std::string_view name) const {
    return list<std::string>(name, &TinforgeAttribute::texts, "must hold texts");
  }

  std::int64_t integer(std::string_view name, std::optional<std::int64_t> usual = {}) const {
    return usual && !has(name) ? *usual : only(name, integers(name));
  }
  double real(std::string_view name, std::optional<double> usual = {}) const {
    return usual && !has(name) ? *usual : only(name, reals(name));
  }
  std::string text(std::string_view name, std::optional<std::string> usual = {}) const {
    return usual && !has(name) ? *usual : only(name, texts(name));
  }

 protected:
  Attributes(const TinforgeAttribute* first, std::size_t count) : all_(first, count) {}

 private:
  [[noreturn]] static void refuse(std::string_view name, const char* reason) {
    throw std::invalid_argument("the attribute '" + std::string(name) + "' " + reason);
  }

  const TinforgeAttribute* find(std::string_view name) const {
    const auto found = std::ranges::find(all_, name, &TinforgeAttribute::name);
    return found == all_.end() ? nullptr : &*found;
  }

  template <class Item>
  std::vector<Item> list(std::string_view name, auto member, const char* complaint) const {
    const TinforgeAttribute* found = find(name);
    if (found == nullptr) refuse(name, "is missing");
    if (found->count == 0) return {};
    if (found->*member == nullptr) refuse(name, complaint);
    return std::vector<Item>(found->*member, found->*member + found->count);
  }

  template <class Item>
  static Item only(std::string_view name, const std::vector<Item>& items) {
    if (items.size() != 1) refuse(name, "must hold one value");
    return items[0];
  }

  std::span<const TinforgeAttribute> all_;
};

/// A size in a shape rule, which runs may decide. Division rounds down.
class Size {
 public:
  Size(std::int64_t value) : value_(value) {}  // NOLINT(google-explicit-constructor)

  /// Nothing if runs decide it.
  std::optional<std::int64_t> value() const {
    if (call_ == nullptr) return value_;
    const std::int64_t known = call_->value_of(call_->host, handle(*call_));
    return known == -1 ? std::nullopt : std::optional(known);
  }

  friend Size operator+(Size a, Size b) { return combine(TINFORGE_ADD, a, b); }
  friend Size operator-(Size a, Size b) { return combine(TINFORGE_SUBTRACT, a, b); }
  friend Size operator*(Size a, Size b) { return combine(TINFORGE_MULTIPLY, a, b); }
  friend Size operator/(Size a, Size b) { return combine(TINFORGE_FLOOR_DIVIDE, a, b); }
  friend Size min(Size a, Size b) { return combine(TINFORGE_MINIMUM, a, b); }
  friend Size max(Size a, Size b) { return combine(TINFORGE_MAXIMUM, a, b); }

 private:
  friend class Rule;
  Size(const TinforgeShapeCall* call, TinforgeSize handle) : call_(call), value_(handle) {}

  TinforgeSize handle(const TinforgeShapeCall& call) const {
    return call_ ? static_cast<TinforgeSize>(value_) : call.constant(call.host, value_);
  }

  static Size combine(std::int32_t operation, Size a, Size b) {
    if (const TinforgeShapeCall* call = a.call_ ? a.call_ : b.call_) {
      return {call, call->combine(call->host, operation, a.handle(*call), b.handle(*call))};
    }
    const std::int64_t x = a.value_;
    const std::int64_t y = b.value_;
    switch (operation) {
      case TINFORGE_ADD: return x + y;
      case TINFORGE_SUBTRACT: return x - y;
      case TINFORGE_MULTIPLY: return x * y;
      case TINFORGE_MINIMUM: return std::min(x, y);
      case TINFORGE_MAXIMUM: return std::max(x, y);
      default: require(y > 0, "a divisor must be positive"); return x / y - (x % y < 0);
    }
  }

  /// Null for a plain number.
  const TinforgeShapeCall* call_ = nullptr;
  std::int64_t value_;
};

struct Type {
  std::int32_t element;
  std::vector<Size> shape;
};

/// What a shape rule is given.
class Rule : public Attributes {
 public:
  explicit Rule(const TinforgeShapeCall& call)
      : Attributes(call.attributes, call.attribute_count), call_(call) {}

  int input_count() const { return call_.input_count; }
  Type input(int index) const {
    require(index >= 0 && index < input_count(), "it has too few inputs");
    const TinforgeType& given = call_.inputs[index];
    Type type{given.element, {}};
    for (int axis = 0; axis < given.rank; ++axis) type.shape.push_back({&call_, given.sizes[axis]});
    return type;
  }

  /// Fails the build if it cannot hold, and otherwise any run in which it does not.
  void require_equal(Size a, Size b, const char* what) const {
    call_.require_equal(call_.host, a.handle(call_), b.handle(call_), what);
  }
  /// The same element type, rank and sizes.
  void require_equal(const Type& a, const Type& b, const char* what) const {
    if (a.element != b.element || a.shape.size() != b.shape.size()) {
      throw std::invalid_argument(std::string(what) + " differ in type or rank");
    }
    for (std::size_t i = 0; i < a.shape.size(); ++i) require_equal(a.shape[i], b.shape[i], what);
  }

  void add_output(const Type& type) const {
    std::vector<TinforgeSize> sizes;
    for (const Size& size : type.shape) sizes.push_back(size.handle(call_));
    const TinforgeType output{type.element, static_cast<std::int32_t>(sizes.size()), sizes.data()};
    call_.add_output(call_.host, &output);
  }

 private:
  const TinforgeShapeCall& call_;
};

/// Dense and row-major. `Data` is const for an input.
template <class Data>
struct Tensor {
  std::int32_t element;
  std::span<const std::int64_t> shape;
  Data* data;

  std::int64_t size() const {
    std::int64_t count = 1;
    for (const std::int64_t extent : shape) count *= extent;
    return count;
  }

  template <class T>
  auto values() const {
    using Value = std::conditional_t<std::is_const_v<Data>, const T, T>;
    require(element == element_of<T>(), "a tensor is read as another element type than its own");
    return std::span<Value>(static_cast<Value*>(data), static_cast<std::size_t>(size()));
  }
};

/// How much work a launch has along each axis.
struct Items {
  std::int64_t x;
  std::int64_t y = 1;
  std::int64_t z = 1;
};

/// What an implementation is given.
class Call : public Attributes {
 public:
  explicit Call(const TinforgeCall& call)
      : Attributes(call.attributes, call.attribute_count), call_(call) {}

  int input_count() const { return call_.input_count; }
  int output_count() const { return call_.output_count; }
  Tensor<const void> input(int index) const {
    return at<const void>(call_.inputs, input_count(), index);
  }
  Tensor<void> output(int index) const { return at<void>(call_.outputs, output_count(), index); }
  void* scratch() const { return call_.scratch; }
  /// On a GPU, the CUstream for all work.
  void* stream() const { return call_.stream; }

  /// Starts one of the implementation's kernels. An argument is a tensor, a pointer or a number.
  void launch(const char* kernel, Items items, const auto&... arguments) const {
    const std::initializer_list<TinforgeArgument> list{to_argument(arguments)...};
    const TinforgeLaunch request{
        kernel, {items.x, items.y, items.z}, sizeof...(arguments), list.begin()};
    require(call_.launch(call_.host, &request) == 0, "a launch failed");
  }

 private:
  template <class Data>
  static Tensor<Data> at(const TinforgeTensor* tensors, int count, int index) {
    require(index >= 0 && index < count, "there is no input or output of that index");
    const TinforgeTensor& one = tensors[index];
    return {one.element, {one.shape, static_cast<std::size_t>(one.rank)}, one.data};
  }

  template <class T>
  static TinforgeArgument to_argument(const T& value) {
    if constexpr (std::is_integral_v<T>) {
      return {TINFORGE_INTEGER, 0, nullptr, static_cast<std::int64_t>(value), 0};
    } else if constexpr (std::is_floating_point_v<T>) {
      return {TINFORGE_REAL, 0, nullptr, 0, value};
    } else if constexpr (std::is_pointer_v<T> || std::is_null_pointer_v<T>) {
      return {TINFORGE_POINTER, element_of<std::remove_pointer_t<T>>(), value, 0, 0};
    } else {
      return {TINFORGE_POINTER, value.element, value.data, 0, 0};
    }
  }

  const TinforgeCall& call_;
};

/// Any thread may call its functions, several at once.
struct Implementation {
  const char* name;
  std::int32_t device = TINFORGE_CPU;
  /// The element types of the first input that it takes. None stands for all.
  std::vector<std::int32_t> elements = {};
  /// The kernels that it may launch, separated by spaces.
  const char* kernels = "";
  /// It sees shapes, but no data.
  std::function<std::int64_t(const Call&)> scratch_bytes = {};
  std::function<void(const Call&)> run = {};
};

struct Op {
  /// An ONNX op's type, in any domain; or its domain, a dot and its type.
  const char* name;
  /// The attributes that it honours, separated by spaces.
  const char* attributes = "";
  std::function<void(const Rule&)> shape_rule = {};
  /// The first that suits the device is used when none is timed.
  std::vector<Implementation> implementations = {};
};

/// Ops in the form of the C interface. TINFORGE_PLUGIN makes one.
class Library {
 public:
  Library(std::initializer_list<Op> ops) : ops_(ops) {
    for (const Op& op : ops_) {
      std::vector<TinforgeImplementation>& all = implementations_.emplace_back();
      for (const Implementation& one : op.implementations) {
        std::uint32_t types = 0;
        for (const std::int32_t element : one.elements) types |= 1U << element;
        all.push_back({one.name, one.device, types, &one, one.scratch_bytes ? measure : nullptr,
                       one.run ? run : nullptr, one.kernels});
      }
      views_.push_back({op.name, op.attributes, &op, op.shape_rule ? apply_rule : nullptr,
                        static_cast<std::int32_t>(all.size()), all.data()});
    }
    plugin_ = {TINFORGE_PLUGIN_VERSION, static_cast<std::int32_t>(views_.size()), views_.data()};
  }
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;

  const TinforgePlugin* plugin() const { return &plugin_; }

 private:
  static std::int32_t guarded(const auto* call, const auto& work) {
    try {
      work();
      return 0;
    } catch (const std::exception& error) {
      call->fail(call->host, error.what());
    } catch (...) {
      call->fail(call->host, "it threw something that is not a std::exception");
    }
    return 1;
  }

  static const Implementation& called(const TinforgeCall* call) {
    return *static_cast<const Implementation*>(call->implementation_data);
  }
  static std::int32_t apply_rule(const TinforgeShapeCall* call) {
    return guarded(call, [&] { static_cast<const Op*>(call->op_data)->shape_rule(Rule(*call)); });
  }
  static std::int64_t measure(const TinforgeCall* call) {
    std::int64_t bytes = 0;
    guarded(call, [&] { bytes = called(call).scratch_bytes(Call(*call)); });
    return bytes;
  }
  static std::int32_t run(const TinforgeCall* call) {
    return guarded(call, [&] { called(call).run(Call(*call)); });
  }

  std::vector<Op> ops_;
  std::vector<std::vector<TinforgeImplementation>> implementations_;
  std::vector<TinforgeOp> views_;
  TinforgePlugin plugin_{};
};

}  // namespace tinforge::plugin

/// Defines the library's entry point, given its Ops. They outlive the engines that use them.
#define TINFORGE_PLUGIN(...)                                                 \
  const TinforgePlugin* tinforge_plugin() {                                  \
    static const auto* library = new tinforge::plugin::Library{__VA_ARGS__}; \
    return library->plugin();                                                \
  }
