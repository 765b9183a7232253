set(sources
  access.cpp
  backend.cpp
  barrier_ops.cpp
  checker/accumulator_watch.cpp
  checker/barrier_watch.cpp
  checker/checker.cpp
  checker/clock.cpp
  checker/coverage.cpp
  checker/findings.cpp
  checker/history.cpp
  checker/knowledge.cpp
  checker/recorder.cpp
  checker/remedies.cpp
  checker/watch.cpp
  decoder.cpp
  float_ops.cpp
  floats.cpp
  global_memory.cpp
  handicap.cpp
  integer_ops.cpp
  launch_ops.cpp
  lexer.cpp
  mbarrier.cpp
  memory_ops.cpp
  note_ops.cpp
  parser.cpp
  places.cpp
  program.cpp
  reconvergence.cpp
  report.cpp
  scheduler.cpp
  spin_detector.cpp
  tma.cpp
  update.cpp
  warp.cpp
  warp_ops.cpp
  wgmma.cpp)
target_sources(inlay_runtime PRIVATE ${sources})

# These hold the loops over lanes, matrix columns, boxes and clocks, which -O2 leaves scalar.
set_source_files_properties(checker/clock.cpp checker/recorder.cpp tma.cpp warp.cpp wgmma.cpp
  TARGET_DIRECTORY inlay_runtime PROPERTIES COMPILE_OPTIONS -O3)
