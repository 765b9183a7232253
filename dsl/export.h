// How a kernel file tells the `inlay` command about its kernels:
//
//   const Export exported({.name = "saxpy", .build = saxpy});
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "inlay/compiler/kernel.h"
#include "inlay/dsl/settings.h"
#include "inlay/runtime/device/device.h"

namespace inlay {

/// The shapes of whole arrays, by operand name.
using Shapes = std::map<std::string, Shape, std::less<>>;

/// The `name=value` pairs of a command, with the defaults filled in.
/// Reading one that has no value, or a value of another kind, throws ArgumentError.
class Parameters {
 public:
  explicit Parameters(Settings settings, int ranks = 1, const Target& target = {});

  bool has(std::string_view name) const;
  const std::string& text(std::string_view name) const;
  int64_t integer(std::string_view name) const;
  double real(std::string_view name) const;
  // These three take any case.
  /// "true" or "false", or on, off, yes, no, 1 or 0.
  bool flag(std::string_view name) const;
  /// Also by the names of other libraries, such as "bfloat16" and "fp16".
  DType dtype(std::string_view name) const;
  /// The value's position among `choices`.
  size_t choice(std::string_view name, std::initializer_list<std::string_view> choices) const;

  /// How many ranks will run the kernel.
  int ranks() const { return ranks_; }
  /// The GPU that will, as far as that is known.
  const Target& target() const { return target_; }
  const Settings& settings() const { return settings_; }

 private:
  Settings settings_;
  int ranks_;
  Target target_;
};

/// One with the name of a launch-time extent or of a scalar operand gives that its value.
struct ParameterSpec {
  std::string name{};
  std::string default_value{};  ///< When empty, it has no value until one is given.
  std::string help{};
};

/// A function that records the kernel. It may take the parameters.
class KernelFactory {
 public:
  KernelFactory() = default;
  template <std::invocable<const Parameters&> F>
  KernelFactory(F build) : build_(std::move(build)) {}
  template <std::invocable<> F>
  KernelFactory(F build)
      : build_([build = std::move(build)](const Parameters&) { return build(); }) {}

  /// Throws ArgumentError when there is no function.
  Kernel operator()(const Parameters& parameters) const;

 private:
  std::function<Kernel(const Parameters&)> build_;
};

/// The element of a whole output array that a reference is asked for.
struct OutputElement {
  std::string_view operand{};
  std::span<const int64_t> index{};

  /// Throws ArgumentError when there is no such dimension.
  int64_t operator[](size_t dimension) const;
};

/// An input as the kernel got it, with all ranks' shards joined. A scalar has no dimensions.
/// An index outside it throws ArgumentError.
class InputArray {
 public:
  InputArray(std::string name, Shape shape);
  virtual ~InputArray() = default;

  const Shape& shape() const { return shape_; }
  double operator()(std::integral auto... index) const {
    return at({static_cast<int64_t>(index)...});
  }
  /// The element with the same index as the output's.
  double operator()(const OutputElement& element) const;

 private:
  double at(std::initializer_list<int64_t> index) const;
  virtual double load(int64_t row_major_offset) const = 0;

  std::string name_;
  Shape shape_;
};

/// What a reference computes from.
class Inputs {
 public:
  virtual ~Inputs() = default;

  /// An input, a scalar, or an in-out operand as it was before the launch.
  virtual const InputArray& operator[](std::string_view operand) const = 0;
  virtual const Parameters& parameters() const = 0;
};

/// The exact value of an output element. A float may miss it by a unit in its last place, plus
/// `tolerance`, which by default is 1e-5 of the output's root mean square.
struct Expected {
  Expected(double value, std::optional<double> tolerance = {})
      : value(value), tolerance(tolerance) {}

  double value;
  std::optional<double> tolerance;
};

/// Only `name` and `build` are needed.
struct KernelDescription {
  std::string name{};
  std::string summary{};
  KernelFactory build{};
  std::vector<ParameterSpec> parameters{};
  int ranks = 1;     ///< The default of `--ranks`.
  int sms = 0;       ///< The default of `--sms`; 0 leaves it to the device.
  int launches = 1;  ///< The default of `--launches`.
  /// Parameters that follow from the shapes of the `--in` files. The command line overrides them.
  std::function<Settings(const Shapes&, const Parameters&)> infer{};
  /// Called for each output element, or for a sample of them when the problem is large.
  std::function<Expected(const Inputs&, const OutputElement&)> reference{};
  /// The parameters that change how the result is computed, but neither the result nor the
  /// operands. `inlay tune` picks these; the others make up the problem.
  std::vector<std::string> tunable{};
  /// The configurations that `inlay tune` tries when it is given no lists. They set only tunable
  /// parameters; an empty one stands for the defaults. A value on the command line overrides
  /// theirs.
  std::function<std::vector<Settings>(const Parameters&)> space{};
  /// The floating-point operations of one launch, on all ranks together.
  std::function<double(const Parameters&)> flops{};
  /// What a tuned configuration is kept under: the same settings however the problem was spelled.
  /// By default, each parameter that has a value and is not tunable, with numbers in one spelling.
  std::function<Settings(const Parameters&)> problem{};
  /// Random values that are valid for an input, such as sorted offsets: its whole array, row-major.
  /// With none, it gets the usual ones.
  std::function<std::vector<double>(std::string_view input, const Parameters&, uint64_t seed)>
      generate{};
  /// The kernel's variants, in order, as what each changes of the parameters: one that narrows an
  /// extent, and a value of that extent to be tuned at. Each is built, and tuned, by itself.
  std::function<std::vector<Settings>(const Parameters&)> variants{};
  /// Defaults that follow from the other parameters, for those that still have no value.
  std::function<Settings(const Parameters&)> derive{};
};

/// Define one at namespace scope for each kernel of a file. Other programs ignore it.
class Export {
 public:
  explicit Export(KernelDescription description);
};

namespace detail {
/// What has been exported since the last call.
std::vector<KernelDescription> take_exports();
}  // namespace detail

}  // namespace inlay
