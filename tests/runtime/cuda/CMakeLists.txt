# The driver's double has the driver's own name, so it stays out of the common library folder.
add_library(inlay_fake_driver SHARED fake_driver.cpp fake_graphs.cpp)
inlay_configure_target(inlay_fake_driver)
target_compile_options(inlay_fake_driver PRIVATE -O0)
# Unlike RUNPATH, RPATH finds the double even when LD_LIBRARY_PATH leads to a real driver.
target_link_options(inlay_fake_driver INTERFACE LINKER:--disable-new-dtags)
set_target_properties(inlay_fake_driver PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/fake")

inlay_add_test(fake_gpus LIBRARIES inlay_fake_driver
  SOURCES arguments_test.cpp backend_test.cpp instance_test.cpp mapping_test.cpp sharing_test.cpp)
# Borrowing a stream changes a context for good, so these have a process of their own.
inlay_add_test(fake_host LIBRARIES inlay_fake_driver
  SOURCES c_test.cpp collective_order_test.cpp host_faults_test.cpp host_streams_test.cpp host_test.cpp)

# The driver opens once and a process exits once, so these cases need processes of their own.
foreach(case startup exit)
  add_test(NAME fake_gpus.${case} COMMAND fake_gpus_test "[${case}]")
endforeach()
file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/unloadable/libcuda.so.1" "")
file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/unloadable/libnccl.so.2" "")
add_test(NAME runtime.no_driver COMMAND runtime_test "[no_driver]")
set_tests_properties(runtime.no_driver PROPERTIES
  ENVIRONMENT_MODIFICATION
  "LD_LIBRARY_PATH=path_list_prepend:${CMAKE_CURRENT_BINARY_DIR}/unloadable")

if(CUDAToolkit_FOUND AND CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.4)
  add_library(inlay_cuda_api_check OBJECT api_check.cpp)
  inlay_configure_target(inlay_cuda_api_check)
  target_link_libraries(inlay_cuda_api_check PRIVATE CUDA::toolkit)
else()
  message(STATUS "No CUDA toolkit of 12.4 or later: left out the check against cuda.h")
endif()
