add_library(inlay SHARED
  array.cpp
  async.cpp
  control.cpp
  declarations.cpp
  export.cpp
  grid.cpp
  indexed.cpp
  math.cpp
  pipeline.cpp
  ref.cpp
  scope.cpp
  sync.cpp
  value.cpp
  kernels/all_gather_matmul.cpp
  kernels/matmul.cpp
  kernels/matmul_config.cpp
  kernels/row_kernels.cpp
  kernels/tiled_matmul.cpp
  $<TARGET_OBJECTS:inlay_compiler>)
add_library(inlay::inlay ALIAS inlay)
inlay_configure_shared_library(inlay)
# LINK_ONLY keeps MLIR's headers out of the DSL's reach.
target_link_libraries(inlay PUBLIC inlay::runtime PRIVATE $<LINK_ONLY:inlay_compiler>)
