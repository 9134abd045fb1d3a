#pragma once

#include <stdexcept>

#pragma GCC visibility push(default)

namespace tinforge {

/// The base of every exception that Tinforge throws. `what()` names the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A file cannot be read or written, or does not hold what it should.
class FileError : public Error {
 public:
  using Error::Error;
};

/// The model is invalid.
class ModelError : public Error {
 public:
  using Error::Error;
};

/// The model may be valid, but it uses something that Tinforge cannot compile.
class UnsupportedError : public ModelError {
 public:
  using ModelError::ModelError;
};

/// An option, or an input's name, type, shape or values, does not suit the model.
class InputError : public Error {
 public:
  using Error::Error;
};

/// The device is absent, out of memory, or has failed.
class DeviceError : public Error {
 public:
  using Error::Error;
};

}  // namespace tinforge

#pragma GCC visibility pop
