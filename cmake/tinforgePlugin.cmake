# tinforge_add_plugin(NAME SOURCES FILE...
#   [KERNELS LIST.json... [ARCHITECTURES SM...] [INCLUDE_DIRS DIR...] [DEPENDS FILE...]]
#   [BUNDLE DIR])
#
# Builds the plugin library libNAME.so, with the kernels of those lists or of a compiled bundle.
# Triton kernels use the Python that the variable TINFORGE_PYTHON names.

# Compilers of kernels do not say what they read, so all sources beside a kernel's own count.
function(_tinforge_sources_of_kernels list result)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${list}")
  get_filename_component(base "${list}" DIRECTORY)
  file(READ "${list}" text)
  string(REGEX REPLACE "^[^[{]+" "" text "${text}")
  set(found "${list}")
  # `tinforge plugin compile` reports a bad list better.
  string(JSON count ERROR_VARIABLE error LENGTH "${text}")
  set(index 0)
  while(NOT error AND index LESS count)
    string(JSON source ERROR_VARIABLE error GET "${text}" ${index} source)
    get_filename_component(source "${source}" ABSOLUTE BASE_DIR "${base}")
    get_filename_component(folder "${source}" DIRECTORY)
    file(GLOB beside CONFIGURE_DEPENDS "${source}"
      "${folder}/*.cu" "${folder}/*.cuh" "${folder}/*.h" "${folder}/*.hpp" "${folder}/*.py")
    list(APPEND found ${beside})
    math(EXPR index "${index} + 1")
  endwhile()
  set(${result} ${found} PARENT_SCOPE)
endfunction()

function(tinforge_add_plugin name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "BUNDLE"
    "SOURCES;KERNELS;ARCHITECTURES;INCLUDE_DIRS;DEPENDS")
  if(arg_UNPARSED_ARGUMENTS OR NOT arg_SOURCES OR (arg_KERNELS AND arg_BUNDLE)
     OR (NOT arg_KERNELS AND (arg_ARCHITECTURES OR arg_INCLUDE_DIRS OR arg_DEPENDS)))
    message(FATAL_ERROR
      "tinforge_add_plugin takes SOURCES, and either KERNELS with its options or a BUNDLE")
  endif()
  get_filename_component(prefix "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../../.." ABSOLUTE)
  set(tinforge "${prefix}/bin/tinforge")

  add_library(${name} MODULE ${arg_SOURCES})
  target_include_directories(${name} SYSTEM PRIVATE "${prefix}/include")
  get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
  set(language C)
  if("CXX" IN_LIST languages)
    set(language CXX)
    target_compile_features(${name} PRIVATE cxx_std_20)
  endif()
  # Otherwise two versions of it in one process would share their static variables.
  set_target_properties(${name} PROPERTIES
    C_VISIBILITY_PRESET hidden CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

  if(arg_KERNELS)
    set(bundle "${CMAKE_CURRENT_BINARY_DIR}/${name}_bundle")
    set(command "${tinforge}" plugin compile)
    foreach(list IN LISTS arg_KERNELS)
      get_filename_component(list "${list}" ABSOLUTE)
      _tinforge_sources_of_kernels("${list}" sources)
      list(APPEND command "${list}")
      list(APPEND arg_DEPENDS ${sources})
    endforeach()
    if(arg_ARCHITECTURES)
      list(APPEND command --architectures ${arg_ARCHITECTURES})
    endif()
    if(arg_INCLUDE_DIRS)
      list(APPEND command --include-dirs ${arg_INCLUDE_DIRS})
    endif()
    if(TINFORGE_PYTHON)
      list(PREPEND command "${CMAKE_COMMAND}" -E env "TINFORGE_PYTHON=${TINFORGE_PYTHON}")
    endif()
    add_custom_command(OUTPUT "${bundle}/bundle.cpp" "${bundle}/bundle.json"
      COMMAND ${command} --output "${bundle}" --quiet
      DEPENDS ${arg_DEPENDS} "${tinforge}" WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
      COMMENT "Compiling the kernels of ${name}" VERBATIM)
  elseif(arg_BUNDLE)
    get_filename_component(bundle "${arg_BUNDLE}" ABSOLUTE)
  else()
    return()
  endif()
  target_sources(${name} PRIVATE "${bundle}/bundle.cpp")
  set_source_files_properties("${bundle}/bundle.cpp" PROPERTIES LANGUAGE ${language})
  add_custom_command(TARGET ${name} POST_BUILD
    COMMAND "${tinforge}" plugin inspect $<TARGET_FILE:${name}> --bundle "${bundle}" --quiet
    VERBATIM)
endfunction()
