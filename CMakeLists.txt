cmake_minimum_required(VERSION 3.29)
project(tinforge VERSION 0.1.0 LANGUAGES CXX)

option(TINFORGE_BUILD_TESTS "Build the C++ tests and examples" ON)
option(TINFORGE_BUILD_PYTHON "Build the Python module" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare)
# The build id is part of every cache key.
add_link_options(LINKER:--build-id)
# Otherwise a program's unoptimised copies of templates would replace the libraries' own.
add_link_options(LINKER:-Bsymbolic-functions)

# Other packages ask for this later, and the flags would then change at the second configure.
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(absl CONFIG REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(ONNX CONFIG REQUIRED)
find_package(dnnl CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_path(RAPIDJSON_INCLUDE_DIR rapidjson/encodedstream.h REQUIRED)
find_library(XXHASH_LIBRARY xxhash REQUIRED)
find_library(ZIP_LIBRARY zip REQUIRED)
find_library(CRYPTO_LIBRARY crypto REQUIRED)
find_library(YAML_LIBRARY yaml-cpp REQUIRED)

include(cmake/exports.cmake)
include(cmake/unity.cmake)

# What applications embed.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER core_sources EXCLUDE REGEX "/src/(capi|cli|tools|backends/cuda)/")
add_library(tinforge SHARED ${core_sources})
target_include_directories(tinforge
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include> PRIVATE src)
target_include_directories(tinforge SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIR})
target_compile_features(tinforge INTERFACE cxx_std_20)
target_compile_definitions(tinforge PRIVATE TINFORGE_VERSION="${PROJECT_VERSION}")
target_compile_options(tinforge PRIVATE -fno-semantic-interposition -fopenmp-simd)
# The pool's workers run its code until the process ends.
target_link_options(tinforge PRIVATE LINKER:-z,nodelete)
target_link_libraries(tinforge PRIVATE
  Threads::Threads fmt::fmt nlohmann_json::nlohmann_json ONNX::onnx DNNL::dnnl hwy::hwy
  hwy::hwy_contrib absl::strings ${XXHASH_LIBRARY} ${ZIP_LIBRARY} ${CRYPTO_LIBRARY} ${CMAKE_DL_LIBS})
# Highway includes each of these once for every instruction set.
compile_by_folder(tinforge EXCEPT "/cpu/simd/")
hide_symbols(tinforge)

# For the parts of this project that use the library's internal headers.
add_library(tinforge_internal INTERFACE)
target_include_directories(tinforge_internal INTERFACE src)
target_link_libraries(tinforge_internal INTERFACE tinforge fmt::fmt)

# The tools, and trtexec, which is a function of the public API too.
file(GLOB_RECURSE tools_sources CONFIGURE_DEPENDS src/tools/*.cpp src/cli/trtexec/*.cpp)
add_library(tinforge_tools SHARED ${tools_sources})
target_compile_definitions(tinforge_tools PRIVATE TINFORGE_VERSION="${PROJECT_VERSION}")
target_compile_options(tinforge_tools PRIVATE -fno-semantic-interposition)
target_include_directories(tinforge_tools PRIVATE src ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(tinforge_tools PUBLIC tinforge PRIVATE
  Threads::Threads fmt::fmt nlohmann_json::nlohmann_json ONNX::onnx ${YAML_LIBRARY} ${CMAKE_DL_LIBS})
compile_by_folder(tinforge_tools)
hide_symbols(tinforge_tools)

# tinforge::tinforge. A program that calls no tool does not load their library.
add_library(tinforge_api INTERFACE)
add_library(tinforge::tinforge ALIAS tinforge_api)
target_link_libraries(tinforge_api INTERFACE
  -Wl,--push-state,--as-needed tinforge_tools -Wl,--pop-state tinforge)

# tinforge::c, the C interface.
find_package(dlpack CONFIG REQUIRED)
file(GLOB capi_sources CONFIGURE_DEPENDS src/capi/*.cpp)
add_library(tinforge_c SHARED ${capi_sources})
add_library(tinforge::c ALIAS tinforge_c)
target_include_directories(tinforge_c
  INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(tinforge_c PRIVATE tinforge_internal tinforge_tools dlpack::dlpack)
set_target_properties(tinforge_c PROPERTIES UNITY_BUILD ON)
hide_symbols(tinforge_c)
configure_file(cmake/tinforge.pc.in pkgconfig/tinforge.pc @ONLY)

find_package(CLI11 CONFIG REQUIRED)
file(GLOB cli_sources CONFIGURE_DEPENDS
  src/cli/*.cpp src/cli/common/*.cpp src/cli/polygraphy/*.cpp src/cli/verbs/*.cpp)
# Only `cache` handles enough data to be worth the optimiser's time. The linker keeps the first copy
# of a template, and a program's own files come before those of an object library.
list(FILTER cli_sources EXCLUDE REGEX "/(cache|terminal).cpp$")
add_library(tinforge_cli_objects OBJECT ${cli_sources})
target_compile_options(tinforge_cli_objects PRIVATE -O0)
target_link_libraries(tinforge_cli_objects PUBLIC
  tinforge_internal tinforge_tools CLI11::CLI11 nlohmann_json::nlohmann_json)
compile_by_folder(tinforge_cli_objects)
add_executable(tinforge_cli src/cli/verbs/cache.cpp src/cli/common/terminal.cpp)
set_target_properties(tinforge_cli PROPERTIES OUTPUT_NAME tinforge)
target_link_libraries(tinforge_cli PRIVATE tinforge_cli_objects)

# Installs, bundles and wheels have no such links, which would hide the real commands.
foreach(dialect polygraphy trtexec)
  add_custom_command(TARGET tinforge_cli POST_BUILD
    COMMAND ${CMAKE_COMMAND} -E create_symlink tinforge ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${dialect})
endforeach()

include(cmake/cuda.cmake)
# It is loaded at run time, so linking does not bring it along.
add_dependencies(tinforge_cli tinforge_cuda)

# The tools carry the scripts that they run, so that they need no Python package of their own.
file(GLOB scripts CONFIGURE_DEPENDS src/tools/external/scripts/*.py python/tinforge/convert.py
  python/tinforge/_hub.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${scripts})
foreach(script ${scripts})
  get_filename_component(name ${script} NAME_WE)
  file(READ ${script} text)
  string(APPEND script_table "{\"${name}\", R\"script(${text})script\"},\n")
endforeach()
file(CONFIGURE OUTPUT generated/python_scripts.inc CONTENT "@script_table@" @ONLY)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS src/tools/report/page.html)
file(READ src/tools/report/page.html page)
file(CONFIGURE OUTPUT generated/report_page.inc CONTENT "R\"page(@page@)page\"" @ONLY)

add_subdirectory(integrations)
if(TINFORGE_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(TINFORGE_BUILD_TESTS)
  add_subdirectory(examples)
  enable_testing()
  add_subdirectory(tests)
endif()

include(cmake/install.cmake)
