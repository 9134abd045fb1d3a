# Compiles each folder of a target as one translation unit, but for the files that match EXCEPT.
# Most of a file's time goes to templates that its neighbours instantiate too. The headers that
# nearly all units use are precompiled.
function(compile_by_folder target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "EXCEPT" "")
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP
    # GCC takes an included source file for a header.
    UNITY_BUILD_CODE_BEFORE_INCLUDE "#pragma GCC diagnostic ignored \"-Wsubobject-linkage\"")
  target_precompile_headers(${target} PRIVATE <fmt/ranges.h> <nlohmann/json.hpp> <algorithm> <atomic>
    <chrono> <cmath> <filesystem> <functional> <map> <memory> <mutex> <numeric> <optional> <ranges>
    <set> <span> <unordered_map> <variant>)
  get_target_property(sources ${target} SOURCES)
  if(arg_EXCEPT)
    list(FILTER sources EXCLUDE REGEX ${arg_EXCEPT})
  endif()
  foreach(source IN LISTS sources)
    get_filename_component(folder ${source} DIRECTORY)
    file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR}/src ${folder})
    # These folders are too small to pay for a unit of their own.
    string(REGEX REPLACE "^(ir|backends)/reference$" "\\1" folder ${folder})
    string(REGEX REPLACE "^frontend/builder$" "frontend" folder ${folder})
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_property(SOURCE ${source} PROPERTY UNITY_GROUP ${group})
  endforeach()
endfunction()
