# The CUDA module. It needs NVIDIA's headers to build, and finds their libraries at run time.
find_path(CUDA_INCLUDE_DIR cublasLt.h PATH_SUFFIXES targets/x86_64-linux/include REQUIRED)
find_path(CUDNN_INCLUDE_DIR cudnn.h REQUIRED)

# Kernel templates go into the module as text, for NVRTC.
file(GLOB kernel_files CONFIGURE_DEPENDS src/backends/cuda/kernels/*.cuh)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${kernel_files})
set(kernel_texts "")
foreach(path IN LISTS kernel_files)
  get_filename_component(name ${path} NAME_WE)
  file(READ ${path} text)
  string(APPEND kernel_texts "{\"${name}\", R\"kernel(${text})kernel\"},\n")
endforeach()
file(WRITE ${PROJECT_BINARY_DIR}/cuda/kernel_texts.new "${kernel_texts}")
file(COPY_FILE ${PROJECT_BINARY_DIR}/cuda/kernel_texts.new ${PROJECT_BINARY_DIR}/cuda/kernel_texts.inc
     ONLY_IF_DIFFERENT)

file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS src/backends/cuda/*.cpp)
add_library(tinforge_cuda SHARED ${cuda_sources})
target_include_directories(tinforge_cuda PRIVATE ${PROJECT_BINARY_DIR}/cuda)
target_include_directories(tinforge_cuda SYSTEM PRIVATE ${CUDA_INCLUDE_DIR} ${CUDNN_INCLUDE_DIR})
target_link_libraries(tinforge_cuda PRIVATE tinforge_internal nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
# Each family of tactics has functions of the same names.
compile_by_folder(tinforge_cuda EXCEPT "/(tactics|vendor)/")
hide_symbols(tinforge_cuda)

# NVTX is only headers, and marks layers for profilers on any device.
find_path(NVTX_INCLUDE_DIR nvtx3/nvToolsExt.h PATH_SUFFIXES targets/x86_64-linux/include REQUIRED)
set_property(SOURCE src/runtime/profiler_range.cpp PROPERTY COMPILE_OPTIONS -isystem ${NVTX_INCLUDE_DIR})
