if(NOT TARGET CLI11::CLI11)
  find_package(CLI11 REQUIRED)
endif()

# Everything but the grammar, so that tests can reach it.
add_library(inlay_command STATIC
  bench/bench.cpp
  bench/benchmarks.cpp
  bench/compile_bench.cpp
  bench/host_timing.cpp
  bench/latency_bench.cpp
  bench/launch_bench.cpp
  bench/matmul_baselines.cpp
  bench/memory_bench.cpp
  bench/report.cpp
  bench/sweep.cpp
  bench/workload.cpp
  command/attention.cpp
  command/binding.cpp
  command/check.cpp
  command/files.cpp
  command/host_array.cpp
  command/inspect.cpp
  command/job.cpp
  command/kernel_code.cpp
  command/kernel_file.cpp
  command/kernel_path.cpp
  command/library_kernels.cpp
  command/npy.cpp
  command/operand_set.cpp
  command/placement.cpp
  command/processes.cpp
  command/request.cpp
  command/result_checker.cpp
  command/row_kernels.cpp
  command/run.cpp)
inlay_configure_target(inlay_command)
target_link_libraries(inlay_command PUBLIC inlay::inlay
  PRIVATE nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
set(bin_to_include ../include)
if(INLAY_INSTALL)
  file(RELATIVE_PATH bin_to_include "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
endif()
set_property(SOURCE command/kernel_file.cpp PROPERTY COMPILE_DEFINITIONS
  "INLAY_HOST_COMPILER=\"${CMAKE_CXX_COMPILER}\"" "INLAY_BIN_TO_INCLUDE=\"${bin_to_include}\"")

add_subdirectory(bundle)
add_subdirectory(doctor)
add_subdirectory(matmul)
add_subdirectory(profile)
add_subdirectory(tune)

find_path(INLAY_CUBLASLT_INCLUDE_DIR cublasLt.h PATHS ${CUDAToolkit_INCLUDE_DIRS} NO_DEFAULT_PATH)
if(CUDAToolkit_FOUND AND INLAY_CUBLASLT_INCLUDE_DIR)
  target_sources(inlay_command PRIVATE bench/cublaslt.cpp)
  target_include_directories(inlay_command SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  set_source_files_properties(bench/cublaslt.cpp PROPERTIES
    COMPILE_DEFINITIONS "INLAY_CUDA_LIBRARY_DIR=\"${CUDAToolkit_LIBRARY_DIR}\"")
else()
  message(STATUS "No CUDA toolkit with cublasLt.h: leaving out the cuBLASLt baseline of `inlay bench`")
  target_sources(inlay_command PRIVATE bench/cublaslt_missing.cpp)
endif()

add_executable(inlay_cli command/main.cpp)
add_executable(inlay::cli ALIAS inlay_cli)
inlay_configure_target(inlay_cli)
set_target_properties(inlay_cli PROPERTIES OUTPUT_NAME inlay)
target_compile_definitions(inlay_cli PRIVATE "INLAY_VERSION=\"${PROJECT_VERSION}\"")
# CLI11 is slow to optimise, and runs once.
target_compile_options(inlay_cli PRIVATE -O0)
target_link_libraries(inlay_cli PRIVATE inlay_command CLI11::CLI11)
