# Builds the package into build/python/tinforge.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
  OPTIONAL_COMPONENTS Development.SABIModule)
file(GLOB nanobind_ROOT $ENV{CONDA_PREFIX}/lib/python3.*/site-packages/nanobind/cmake)
find_package(nanobind CONFIG REQUIRED)

set(package ${CMAKE_CURRENT_BINARY_DIR}/tinforge)
nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN tinforge
  arrays.cpp engine.cpp generation.cpp graph.cpp tools.cpp)
target_link_libraries(_core PRIVATE tinforge_tools)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})

file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tinforge tinforge/*.*)
foreach(module ${modules})
  configure_file(tinforge/${module} ${package}/${module} COPYONLY)
endforeach()

# A process has one libstdc++, and packages such as onnxruntime would load the system's, which may
# be too old for this build. Python runs this file at its start. Wheels have a private copy instead.
find_file(TINFORGE_LIBSTDCXX libstdc++.so.6 PATHS $ENV{CONDA_PREFIX}/lib NO_DEFAULT_PATH)
if(TINFORGE_LIBSTDCXX)
  file(CONFIGURE OUTPUT sitecustomize.py
    CONTENT "import ctypes\n\nctypes.CDLL(r\"${TINFORGE_LIBSTDCXX}\")\n")
endif()

if(NOT CMAKE_CXX_FLAGS MATCHES "sanitize")
  nanobind_add_stub(python_stubs MODULE _core OUTPUT ${package}/_core.pyi
    MARKER_FILE ${package}/py.typed PYTHON_PATH ${package} DEPENDS _core)
endif()
