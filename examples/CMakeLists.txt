# This also builds on its own, against an installed Tinforge.
cmake_minimum_required(VERSION 3.20)
project(tinforge_examples LANGUAGES CXX)

if(NOT TARGET tinforge::tinforge)
  find_package(tinforge REQUIRED)
endif()

add_executable(minilm minilm.cpp)
target_link_libraries(minilm PRIVATE tinforge::tinforge)
