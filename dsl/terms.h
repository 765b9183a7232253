// What the DSL's own files share. It is not installed.
#pragma once

#include <string>
#include <vector>

#include "inlay/dsl/value.h"

namespace inlay::detail {

/// As in "bf16[128, 64]".
std::string describe(const Value& value, Here here);
/// The shape that all the values broadcast to.
Shape common_shape(const Values& values, Here here);
Handles handles_of(const std::vector<Value>& values);
/// That a loop's body returns what it was given.
void check_carries(const Values& initial, const Values& next, Here here);
void store(Handle ref, DType dtype, const Term& value);

}  // namespace inlay::detail
