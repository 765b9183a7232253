add_library(inlay_runtime SHARED
  compiled_kernel.cpp
  dtype.cpp
  error.cpp
  expr.cpp)
add_library(inlay::runtime ALIAS inlay_runtime)
inlay_configure_shared_library(inlay_runtime)
target_link_libraries(inlay_runtime PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

add_subdirectory(cuda)
add_subdirectory(emulator)
