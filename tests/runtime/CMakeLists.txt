inlay_add_test(runtime ON_DEVICES SOURCES
  bundle_test.cpp
  collectives_test.cpp
  device_test.cpp
  dtype_test.cpp
  expr_test.cpp
  launcher_test.cpp
  overlap_test.cpp
  nccl/gates_test.cpp
  print_test.cpp
  rendezvous_test.cpp)

add_subdirectory(cuda)
add_subdirectory(emulator)
add_subdirectory(nccl)
