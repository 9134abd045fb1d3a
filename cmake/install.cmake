# `cmake --install` gives the command, the headers and find_package(tinforge). The libraries that
# they need stay in the build's environment; `./dev bundle` takes them along.
include(CMakePackageConfigHelpers)

get_filename_component(environment_lib ${XXHASH_LIBRARY} DIRECTORY)
foreach(target tinforge tinforge_tools tinforge_c tinforge_cli tinforge_cuda tinforge_onnxruntime)
  if(TARGET ${target})
    # Otherwise the build's path is padded with empty entries, which stand for the current folder.
    set_target_properties(${target} PROPERTIES
      INSTALL_RPATH "$ORIGIN/../lib;${environment_lib}" BUILD_WITH_INSTALL_RPATH ON)
  endif()
endforeach()
set_target_properties(triton_tinforge PROPERTIES
  INSTALL_RPATH "$ORIGIN/..;${environment_lib}" BUILD_WITH_INSTALL_RPATH ON)
# A linker with a sysroot, as the environment's has, does not follow a library's own path.
target_link_options(tinforge INTERFACE $<INSTALL_INTERFACE:-Wl,-rpath-link=${environment_lib}>)
target_link_options(tinforge_c INTERFACE $<INSTALL_INTERFACE:-Wl,--allow-shlib-undefined>)
set_property(TARGET tinforge_c PROPERTY EXPORT_NAME c)
set_property(TARGET tinforge PROPERTY EXPORT_NAME engine)
set_property(TARGET tinforge_tools PROPERTY EXPORT_NAME tools)
set_property(TARGET tinforge_api PROPERTY EXPORT_NAME tinforge)
install(TARGETS tinforge tinforge_tools tinforge_api tinforge_c EXPORT tinforge LIBRARY DESTINATION lib)
install(TARGETS tinforge_cli tinforge_cuda RUNTIME DESTINATION bin LIBRARY DESTINATION lib)
install(TARGETS tinforge_onnxruntime LIBRARY DESTINATION lib)
install(TARGETS triton_tinforge LIBRARY DESTINATION lib/tinforge)
install(DIRECTORY include/ DESTINATION include)
install(DIRECTORY ${PROJECT_BINARY_DIR}/pkgconfig DESTINATION lib)
install(EXPORT tinforge NAMESPACE tinforge:: FILE tinforgeTargets.cmake DESTINATION lib/cmake/tinforge)
install(FILES cmake/tinforgeConfig.cmake cmake/tinforgePlugin.cmake DESTINATION lib/cmake/tinforge)
write_basic_package_version_file(tinforgeConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/tinforgeConfigVersion.cmake DESTINATION lib/cmake/tinforge)
