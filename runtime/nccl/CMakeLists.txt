target_sources(inlay_runtime PRIVATE
  channel.cpp
  communicator.cpp
  environment.cpp
  fresh_id.cpp
  gates.cpp
  library.cpp
  stopwatches.cpp)
