// What the DSL's own files share. It is not installed.
#pragma once

#include <string>
#include <vector>

#include "inlay/dsl/value.h"

namespace inlay::detail {

/// As in "bf16[128, 64]".
std::string describe(const Value& value, Here here);
/// A scalar fills the shape; a tile has to have it.
Value broadcast(const Value& value, const Shape& shape, Here here);
Handles handles_of(const std::vector<Value>& values);
void store(Handle ref, DType dtype, const Term& value);

}  // namespace inlay::detail
