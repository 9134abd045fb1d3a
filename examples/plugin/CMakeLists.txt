cmake_minimum_required(VERSION 3.20)
project(swiglu LANGUAGES CXX)

option(WITH_TRITON "Also compile the Triton kernel, in TINFORGE_PYTHON" OFF)

find_package(tinforge REQUIRED)

if(WITH_TRITON)
  tinforge_add_plugin(swiglu SOURCES swiglu.cpp KERNELS cuda.json triton.json)
  target_compile_definitions(swiglu PRIVATE WITH_TRITON)
else()
  tinforge_add_plugin(swiglu SOURCES swiglu.cpp KERNELS cuda.json)
endif()
