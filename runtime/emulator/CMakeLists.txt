set(sources
  access.cpp
  backend.cpp
  barrier_ops.cpp
  decoder.cpp
  float_ops.cpp
  floats.cpp
  global_memory.cpp
  integer_ops.cpp
  lexer.cpp
  mbarrier.cpp
  memory_ops.cpp
  parser.cpp
  reconvergence.cpp
  report.cpp
  scheduler.cpp
  spin_detector.cpp
  tma.cpp
  warp.cpp
  warp_ops.cpp
  wgmma.cpp)
target_sources(inlay_runtime PRIVATE ${sources})

# These hold the loops over lanes and matrix columns, which -O2 leaves scalar.
set_source_files_properties(warp.cpp wgmma.cpp
  TARGET_DIRECTORY inlay_runtime PROPERTIES COMPILE_OPTIONS -O3)
