target_sources(inlay_runtime PRIVATE
  address_range.cpp
  backend.cpp
  context.cpp
  driver.cpp
  gpu.cpp
  graph.cpp
  module.cpp
  shareable_memory.cpp
  stream.cpp)
