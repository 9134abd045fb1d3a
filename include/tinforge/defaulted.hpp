#pragma once

namespace tinforge {

/// An option that is set and read as a plain `T`, but knows whether it was set. An engine file
/// keeps its own value only for an option that was not.
template <class T>
class Defaulted {
 public:
  // NOLINTBEGIN(google-explicit-constructor): it stands in for a T.
  constexpr Defaulted(T value = {}) : value_(value) {}
  constexpr operator T() const { return value_; }
  // NOLINTEND(google-explicit-constructor)

  static constexpr Defaulted unset(T default_value) {
    Defaulted option(default_value);
    option.is_set_ = false;
    return option;
  }

  constexpr T value() const { return value_; }
  constexpr bool is_set() const { return is_set_; }

 private:
  T value_;
  bool is_set_ = true;
};

}  // namespace tinforge
