inlay_add_test(runtime ON_DEVICES
  SOURCES device_test.cpp dtype_test.cpp expr_test.cpp print_test.cpp)

add_subdirectory(cuda)
add_subdirectory(emulator)
