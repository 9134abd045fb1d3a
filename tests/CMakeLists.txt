find_package(GTest CONFIG REQUIRED)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *.cpp)
list(FILTER test_sources EXCLUDE REGEX "/(plugins/sources|simulated_gpu)/")
add_executable(tinforge_tests ${test_sources})
target_include_directories(tinforge_tests PRIVATE .)
target_compile_definitions(tinforge_tests PRIVATE TINFORGE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_compile_options(tinforge_tests PRIVATE -O0)
target_link_libraries(tinforge_tests PRIVATE tinforge_internal hwy::hwy ONNX::onnx protobuf::libprotobuf GTest::gmock GTest::gtest_main)
target_link_libraries(tinforge_tests PRIVATE tinforge_cuda)
add_test(NAME unit COMMAND tinforge_tests)

add_library(test_ops MODULE plugins/sources/ops.cpp)
target_include_directories(test_ops PRIVATE ../include)
target_compile_options(test_ops PRIVATE -O0)
add_dependencies(tinforge_tests test_ops)
set_property(SOURCE plugins/builder_test.cpp
  PROPERTY COMPILE_DEFINITIONS TEST_OPS_LIBRARY="$<TARGET_FILE:test_ops>")

add_library(simulated_gpu MODULE simulated_gpu/module.cpp)
target_compile_options(simulated_gpu PRIVATE -O0)
target_link_libraries(simulated_gpu PRIVATE tinforge_internal)
set_target_properties(simulated_gpu PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

if(CMAKE_CXX_FLAGS MATCHES "fuzzer")
  # Clang has no omp.h of its own here, and reads GCC's.
  file(GLOB gcc_headers $ENV{CONDA_PREFIX}/lib/gcc/*/*/include)
  set_source_files_properties(../src/base/parallel.cpp ../src/backends/cpu/team.cpp
    TARGET_DIRECTORY tinforge
    PROPERTIES COMPILE_OPTIONS "-idirafter${gcc_headers};-D__malloc__(x)=__malloc__")
  add_executable(tinforge_fuzzer fuzz/libfuzzer.cpp fuzz/targets.cpp)
  target_include_directories(tinforge_fuzzer PRIVATE .)
  target_link_libraries(tinforge_fuzzer PRIVATE tinforge_internal)
  target_link_options(tinforge_fuzzer PRIVATE -fsanitize=fuzzer)
endif()

if(CMAKE_CXX_FLAGS MATCHES "sanitize=thread")
  add_executable(tinforge_thread_tests engine/threads_test.cpp)
  target_link_libraries(tinforge_thread_tests PRIVATE tinforge_internal GTest::gtest_main)
endif()
