// Turns a kernel's tensor-map recipes into descriptors for one launch.
#pragma once

#include <optional>

#include "inlay/runtime/backend.h"
#include "inlay/runtime/binding.h"

namespace inlay::detail {

/// A recipe's latest descriptor. It is encoded again only when its description changes.
class TensorMapSlot {
 public:
  /// Throws ArgumentError when TMA cannot address the operand.
  void update(const TensorMapRecipe& recipe, const OperandSpec& spec, const Binding& binding,
              Backend& backend);

  /// All zeros when there is no element to address; the kernel then never uses it.
  const TensorMap& map() const { return map_; }

 private:
  TensorMap map_;
  std::optional<TensorMapDescription> description_;
};

}  // namespace inlay::detail
