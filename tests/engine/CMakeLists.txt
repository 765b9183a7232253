inlay_add_test(engine ON_DEVICES LIBRARIES inlay_test_sandbox SOURCES
  bundle_command_test.cpp cache_test.cpp stored_formats_test.cpp)
inlay_add_test_data(samples)

inlay_add_test(threads ON_DEVICES LIBRARIES inlay::inlay SOURCES threads_test.cpp)
inlay_add_test(binaries LIBRARIES inlay_test_sandbox inlay_fake_driver SOURCES binaries_test.cpp)

inlay_add_test(dlpack SOURCES dlpack_test.cpp)

add_executable(shutting_down shutting_down.cpp)
inlay_configure_target(shutting_down)
target_compile_options(shutting_down PRIVATE -O0)
target_link_libraries(shutting_down PRIVATE inlay::inlay Threads::Threads)
inlay_add_test(exit_and_fork LIBRARIES inlay_test_sandbox SOURCES exit_and_fork_test.cpp)
add_dependencies(exit_and_fork_test shutting_down)

if(TARGET CUDA::cudart_static)
  inlay_add_test(cuda_runtime ON_DEVICES LIBRARIES inlay::inlay CUDA::cudart_static
    SOURCES cuda_faults_test.cpp cuda_runtime_test.cpp)
endif()
