target_sources(inlay_runtime PRIVATE
  join.cpp
  launcher.cpp
  lifelines.cpp
  process_group.cpp
  socket_channel.cpp
  sockets.cpp
  symmetric_heap.cpp)
