// All of Inlay: the DSL, the compiler, the runtime and the library kernels.
#pragma once

#include "inlay/compiler/kernel.h"
#include "inlay/dsl/async.h"
#include "inlay/dsl/control.h"
#include "inlay/dsl/declarations.h"
#include "inlay/dsl/export.h"
#include "inlay/dsl/grid.h"
#include "inlay/dsl/jit.h"
#include "inlay/dsl/kernels/all_gather_matmul.h"
#include "inlay/dsl/kernels/matmul.h"
#include "inlay/dsl/pipeline.h"
#include "inlay/dsl/ref.h"
#include "inlay/dsl/scope.h"
#include "inlay/dsl/sync.h"
#include "inlay/dsl/value.h"
#include "inlay/runtime/instance.h"
