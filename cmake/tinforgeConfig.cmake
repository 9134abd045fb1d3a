include(${CMAKE_CURRENT_LIST_DIR}/tinforgeTargets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/tinforgePlugin.cmake)
