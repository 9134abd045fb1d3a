# Libraries that other programs load. They use only the public API, and link nothing of their hosts.
function(add_integration target folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_library(${target} MODULE ${sources})
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  hide_symbols(${target} ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/exports.map)
endfunction()

find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_ep_c_api.h
  PATH_SUFFIXES onnxruntime/core/session onnxruntime REQUIRED)
add_integration(tinforge_onnxruntime onnxruntime)
target_include_directories(tinforge_onnxruntime SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
target_link_libraries(tinforge_onnxruntime PRIVATE
  tinforge_tools ONNX::onnx protobuf::libprotobuf)

# Triton looks for a backend in a folder of its name.
add_integration(triton_tinforge triton)
target_link_libraries(triton_tinforge PRIVATE tinforge_tools nlohmann_json::nlohmann_json)
set_target_properties(triton_tinforge PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/tinforge)
