# Hides the target's symbols, but for those that its headers make visible, or that a given map lists.
function(hide_symbols target)
  set(map ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exports.map ${ARGN})
  list(GET map -1 map)
  set_target_properties(${target} PROPERTIES
    CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON LINK_DEPENDS ${map})
  target_link_options(${target} PRIVATE LINKER:--version-script=${map})
endfunction()
