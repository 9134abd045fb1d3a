find_package(GTest CONFIG REQUIRED)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *.cpp)
add_executable(tinforge_tests ${test_sources})
target_include_directories(tinforge_tests PRIVATE .)
target_compile_definitions(tinforge_tests PRIVATE TINFORGE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_compile_options(tinforge_tests PRIVATE -O0)
target_link_libraries(tinforge_tests PRIVATE tinforge_internal hwy::hwy ONNX::onnx protobuf::libprotobuf GTest::gmock GTest::gtest_main)
add_test(NAME unit COMMAND tinforge_tests)
