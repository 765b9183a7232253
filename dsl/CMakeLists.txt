add_library(inlay SHARED
  array.cpp
  async.cpp
  block_call.cpp
  block_pipeline.cpp
  blocked_array.cpp
  control.cpp
  debug.cpp
  declarations.cpp
  dynamic_scheduling.cpp
  export.cpp
  grid.cpp
  indexed.cpp
  jit.cpp
  math.cpp
  pipeline.cpp
  points.cpp
  ptx.cpp
  queue.cpp
  ref.cpp
  scope.cpp
  sparse_metadata.cpp
  spelling.cpp
  statement.cpp
  stream_k.cpp
  sync.cpp
  value.cpp
  kernels/all_gather_matmul.cpp
  kernels/attention.cpp
  kernels/attention_batch.cpp
  kernels/attention_config.cpp
  kernels/block_matmul.cpp
  kernels/chunked_matmul.cpp
  kernels/collective_matmul.cpp
  kernels/config_checks.cpp
  kernels/epilogue.cpp
  kernels/matmul.cpp
  kernels/matmul_candidates.cpp
  kernels/matmul_config.cpp
  kernels/matmul_cost.cpp
  kernels/matmul_reduce_scatter.cpp
  kernels/matmul_settings.cpp
  kernels/matmul_space.cpp
  kernels/matmul_tiling.cpp
  kernels/matmul_tuning.cpp
  kernels/partial_sums.cpp
  kernels/row_kernels.cpp
  kernels/sum_slots.cpp
  kernels/tile_writer.cpp
  kernels/tiled_matmul.cpp
  $<TARGET_OBJECTS:inlay_compiler>)
add_library(inlay::inlay ALIAS inlay)
inlay_configure_shared_library(inlay)
# LINK_ONLY keeps MLIR's headers out of the DSL's reach.
target_link_libraries(inlay PUBLIC inlay::runtime PRIVATE $<LINK_ONLY:inlay_compiler>)

add_subdirectory(tuning)
