# What `cmake --install` and the packages hold.

# reprise_install_command(<folder>)
# The command, with what it loads at run time and the licences of what is built into it.
function(reprise_install_command folder)
  if(TARGET reprise_command)
    install(TARGETS reprise_command DESTINATION ${folder}/bin)
  endif()
  set(licences ${folder}/share/doc/reprise)
  install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION ${licences} RENAME copyright)
  get_target_property(xgrammar xgrammar REPRISE_ROOT)
  install(FILES ${xgrammar}/LICENSE DESTINATION ${licences} RENAME xgrammar.LICENSE)
  # Its licence is at its top.
  install(FILES ${xgrammar}/3rdparty/picojson/picojson.h DESTINATION ${licences})
  if(TARGET onnxruntime AND NOT REPRISE_ONNXRUNTIME_ROOT)
    get_target_property(root onnxruntime REPRISE_ROOT)
    get_target_property(library onnxruntime REPRISE_LIBRARY)
    install(FILES ${root}/lib/${library} DESTINATION ${folder}/${REPRISE_PRIVATE_DIR})
    install(FILES ${root}/info/licenses/LICENSE DESTINATION ${licences} RENAME onnxruntime.LICENSE)
  endif()
endfunction()

# One shared library stands for all layers, so that its users need none of their dependencies' headers.
function(reprise_install_library)
  include(CMakePackageConfigHelpers)
  find_package(nlohmann_json REQUIRED)
  set(exports ${PROJECT_SOURCE_DIR}/src/api/exports.map)
  set(libraries ${CMAKE_INSTALL_LIBDIR})
  cmake_path(ABSOLUTE_PATH REPRISE_PRIVATE_DIR BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE private)
  cmake_path(RELATIVE_PATH private BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR})

  add_library(reprise_library SHARED $<TARGET_OBJECTS:reprise_api> $<TARGET_OBJECTS:reprise_pipeline>)
  target_link_libraries(reprise_library PRIVATE reprise_api)
  target_link_options(reprise_library PRIVATE LINKER:--version-script=${exports},-Bsymbolic-functions,--no-undefined)
  target_compile_features(reprise_library PUBLIC cxx_std_20)
  set_target_properties(reprise_library PROPERTIES OUTPUT_NAME reprise EXPORT_NAME reprise VERSION ${PROJECT_VERSION}
                        SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
                        BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN/${private} LINK_DEPENDS ${exports})
  install(TARGETS reprise_library EXPORT reprise DESTINATION ${libraries} INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/reprise TYPE INCLUDE)

  set(version ${PROJECT_BINARY_DIR}/reprise-config-version.cmake)
  write_basic_package_version_file(${version} COMPATIBILITY SameMinorVersion)
  install(EXPORT reprise NAMESPACE reprise:: FILE reprise-targets.cmake DESTINATION ${libraries}/cmake/reprise)
  install(FILES ${PROJECT_SOURCE_DIR}/packaging/reprise-config.cmake ${version} DESTINATION ${libraries}/cmake/reprise)
endfunction()

function(reprise_install_system_files)
  set(from ${PROJECT_SOURCE_DIR}/packaging)
  install(PROGRAMS ${from}/completions/reprise-complete DESTINATION bin)
  install(FILES ${from}/completions/reprise.bash DESTINATION share/bash-completion/completions RENAME reprise)
  install(FILES ${from}/completions/reprise.zsh DESTINATION share/zsh/vendor-completions RENAME _reprise)
  install(FILES ${from}/completions/reprise.fish DESTINATION share/fish/vendor_completions.d)
  if(TARGET reprise_server)
    install(FILES ${from}/reprise.service DESTINATION lib/systemd/system)
  endif()
endfunction()
