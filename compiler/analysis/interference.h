// Whether a stretch of a block leaves some memory alone.
#pragma once

#include "inlay/compiler/ir/dialect.h"

namespace inlay::ir {

// Both are about the ops after `first` and before `last`. They give up, and say no, if the two are
// in different blocks or far apart.

/// No op accesses the memory behind `ref`.
bool is_untouched_between(Value ref, Operation* first, Operation* last);
/// No op writes it, or lets another warpgroup know that it may.
bool is_unchanged_between(Value ref, Operation* first, Operation* last);

}  // namespace inlay::ir
