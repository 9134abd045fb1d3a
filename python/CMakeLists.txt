# Builds the package into build/python/tinforge.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
  OPTIONAL_COMPONENTS Development.SABIModule)
file(GLOB nanobind_ROOT $ENV{CONDA_PREFIX}/lib/python3.*/site-packages/nanobind/cmake)
find_package(nanobind CONFIG REQUIRED)

set(package ${CMAKE_CURRENT_BINARY_DIR}/tinforge)
nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN tinforge
  arrays.cpp engine.cpp graph.cpp tools.cpp)
target_link_libraries(_core PRIVATE tinforge_tools)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})

file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tinforge tinforge/*.*)
foreach(module ${modules})
  configure_file(tinforge/${module} ${package}/${module} COPYONLY)
endforeach()

if(NOT CMAKE_CXX_FLAGS MATCHES "sanitize")
  nanobind_add_stub(python_stubs MODULE _core OUTPUT ${package}/_core.pyi
    MARKER_FILE ${package}/py.typed PYTHON_PATH ${package} DEPENDS _core)
endif()
