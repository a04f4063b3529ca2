if(NOT SKBUILD AND REPRISE_TEST_PYTHON)
  set(Python_EXECUTABLE ${REPRISE_TEST_PYTHON})
endif()
find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_DIR ERROR_QUIET
                OUTPUT_STRIP_TRAILING_WHITESPACE)
if(NOT nanobind_DIR AND REPRISE_BUILD_PYTHON STREQUAL "AUTO")
  message(STATUS "The Python package is left out: ${Python_EXECUTABLE} has no nanobind")
  return()
endif()
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(reprise_python NB_SUPPRESS_WARNINGS ${sources})
reprise_compile_together(reprise_python)
set_target_properties(nanobind-static PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_compile_definitions(reprise_python PRIVATE REPRISE_VERSION="${PROJECT_VERSION}")
target_link_libraries(reprise_python PRIVATE reprise_api reprise_media nlohmann_json::nlohmann_json)
# Another extension in the process may have an XGrammar of its own.
target_link_options(reprise_python PRIVATE LINKER:--exclude-libs,ALL)

# build/python is laid out as the wheel is, so PYTHONPATH can name it.
set(package ${CMAKE_CURRENT_BINARY_DIR}/reprise)
set_target_properties(reprise_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package}
                                                BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN/${REPRISE_PRIVATE_DIR})
file(MAKE_DIRECTORY ${package})
file(GLOB files CONFIGURE_DEPENDS reprise/*.py reprise/*.pyi reprise/py.typed)
foreach(file IN LISTS files ITEMS ${PROJECT_BINARY_DIR}/bin ${PROJECT_BINARY_DIR}/lib)
  cmake_path(GET file FILENAME name)
  file(CREATE_LINK ${file} ${package}/${name} SYMBOLIC)
endforeach()

if(SKBUILD)
  install(TARGETS reprise_python DESTINATION reprise)
  reprise_install_command(reprise)
endif()
