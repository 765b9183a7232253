// All of Inlay: the DSL, the compiler, the runtime and the library kernels.
#pragma once

#if __has_include(<version>)
#include <version>
#endif

#ifndef __cpp_lib_source_location
#error This C++ compiler is too old for Inlay, or lacks -std=c++20. Use g++ 12 or clang++ 16, or later.
#else

#include "inlay/compiler/assembly.h"
#include "inlay/compiler/cache.h"
#include "inlay/compiler/kernel.h"
#include "inlay/dsl/algorithms/random.h"
#include "inlay/dsl/algorithms/scan.h"
#include "inlay/dsl/algorithms/sorting.h"
#include "inlay/dsl/array.h"
#include "inlay/dsl/async.h"
#include "inlay/dsl/control.h"
#include "inlay/dsl/debug.h"
#include "inlay/dsl/declarations.h"
#include "inlay/dsl/export.h"
#include "inlay/dsl/indexed.h"
#include "inlay/dsl/jit.h"
#include "inlay/dsl/kernels/attention/attention.h"
#include "inlay/dsl/kernels/attention_backward/attention_backward.h"
#include "inlay/dsl/kernels/block_matmul/block_matmul.h"
#include "inlay/dsl/kernels/collective/all_gather_matmul.h"
#include "inlay/dsl/kernels/collective/collective_matmul.h"
#include "inlay/dsl/kernels/collective/matmul_reduce_scatter.h"
#include "inlay/dsl/kernels/grouped_matmul/grouped_matmul.h"
#include "inlay/dsl/kernels/matmul/matmul.h"
#include "inlay/dsl/kernels/matmul/tuning.h"
#include "inlay/dsl/kernels/merge_attention/merge_attention.h"
#include "inlay/dsl/kernels/paged_attention/paged_attention.h"
#include "inlay/dsl/kernels/quantize/quantize.h"
#include "inlay/dsl/kernels/quantized_matmul/checkpoints.h"
#include "inlay/dsl/kernels/quantized_matmul/quantized_matmul.h"
#include "inlay/dsl/kernels/rows/row_kernels.h"
#include "inlay/dsl/math.h"
#include "inlay/dsl/parts/group_scheduler.h"
#include "inlay/dsl/parts/mainloop.h"
#include "inlay/dsl/parts/masking.h"
#include "inlay/dsl/parts/scaling.h"
#include "inlay/dsl/parts/softmax.h"
#include "inlay/dsl/parts/split_k.h"
#include "inlay/dsl/parts/tile_scheduler.h"
#include "inlay/dsl/parts/tile_store.h"
#include "inlay/dsl/pipelines/block_call.h"
#include "inlay/dsl/pipelines/item_queue.h"
#include "inlay/dsl/pipelines/pipeline.h"
#include "inlay/dsl/pipelines/queue.h"
#include "inlay/dsl/pipelines/turns.h"
#include "inlay/dsl/ptx.h"
#include "inlay/dsl/ref.h"
#include "inlay/dsl/ring.h"
#include "inlay/dsl/schedules/grid.h"
#include "inlay/dsl/schedules/stream_k.h"
#include "inlay/dsl/schedules/tickets.h"
#include "inlay/dsl/scope.h"
#include "inlay/dsl/sparse_metadata.h"
#include "inlay/dsl/sync.h"
#include "inlay/dsl/tuning/tune.h"
#include "inlay/dsl/value.h"
#include "inlay/runtime.h"

#endif
