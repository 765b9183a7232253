inlay_add_test(engine ON_DEVICES LIBRARIES inlay_test_sandbox SOURCES
  bundle_command_test.cpp cache_test.cpp stored_formats_test.cpp)
target_compile_definitions(engine_test PRIVATE "INLAY_SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\"")

inlay_add_test(threads ON_DEVICES LIBRARIES inlay::inlay SOURCES threads_test.cpp)
inlay_add_test(binaries LIBRARIES inlay_test_sandbox inlay_fake_driver SOURCES binaries_test.cpp)

if(TARGET CUDA::cudart_static)
  inlay_add_test(cuda_runtime ON_DEVICES LIBRARIES inlay::inlay CUDA::cudart_static
    SOURCES cuda_faults_test.cpp cuda_runtime_test.cpp)
endif()
