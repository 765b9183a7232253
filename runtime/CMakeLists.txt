add_library(inlay_runtime SHARED
  allocation.cpp
  backend.cpp
  binding.cpp
  bundle.cpp
  c.cpp
  check.cpp
  collectives.cpp
  compiled_kernel.cpp
  device.cpp
  dlpack.cpp
  dtype.cpp
  error.cpp
  expr.cpp
  fault_board.cpp
  fault_notice.cpp
  fault_record.cpp
  fingerprint.cpp
  format_1.cpp
  instance.cpp
  instance_state.cpp
  launcher_state.cpp
  loaded_kernel.cpp
  mesh.cpp
  mesh_state.cpp
  overlap.cpp
  peer_arguments.cpp
  print_format.cpp
  print_log.cpp
  profile_clock.cpp
  profile_log.cpp
  reach.cpp
  sentinel.cpp
  settings.cpp
  status.cpp
  tensor_map.cpp
  transport.cpp
  well_formed.cpp)
add_library(inlay::runtime ALIAS inlay_runtime)
inlay_configure_shared_library(inlay_runtime)
target_link_libraries(inlay_runtime PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
if(INLAY_SANITIZERS)
  # Without it, the emulator is too slow for the tests.
  target_compile_options(inlay_runtime PRIVATE -O1)
endif()

find_path(INLAY_DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)
find_path(INLAY_XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
target_include_directories(inlay_runtime SYSTEM PRIVATE
  "${INLAY_DLPACK_INCLUDE_DIR}" "${INLAY_XXHASH_INCLUDE_DIR}")

add_subdirectory(cuda)
add_subdirectory(emulator)
add_subdirectory(nccl)
add_subdirectory(processes)
add_subdirectory(storage)

# These seldom run, or wait for files and sockets when they do. Servers ship this library.
get_target_property(cold_sources inlay_runtime SOURCES)
list(FILTER cold_sources INCLUDE REGEX
  "/(nccl|processes|storage)/|^(bundle|fault_notice|fingerprint|mesh|settings|well_formed)\\.cpp")
set_source_files_properties(${cold_sources} PROPERTIES
  COMPILE_OPTIONS "$<$<NOT:$<CONFIG:Debug>>:-Os>")
