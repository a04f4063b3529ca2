find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
# Beast and Asio are headers only. The package file of prometheus-cpp would demand a web server that we do not use.
find_path(BEAST_INCLUDE_DIR boost/beast.hpp REQUIRED)
find_path(PROMETHEUS_INCLUDE_DIR prometheus/registry.h REQUIRED)
find_library(PROMETHEUS_LIBRARY prometheus-cpp-core REQUIRED)

reprise_add_layer(server PUBLIC reprise_api
                  PRIVATE reprise_media nlohmann_json::nlohmann_json OpenSSL::Crypto ZLIB::ZLIB ${PROMETHEUS_LIBRARY})
target_include_directories(reprise_server SYSTEM PRIVATE ${BEAST_INCLUDE_DIR} ${PROMETHEUS_INCLUDE_DIR})
target_include_directories(reprise_server PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(reprise_server PRIVATE BOOST_ASIO_NO_DEPRECATED)
set_source_files_properties(server.cpp PROPERTIES COMPILE_DEFINITIONS REPRISE_VERSION="${PROJECT_VERSION}")

# Each file of the page becomes a raw string in page_files.inc.
file(GLOB page CONFIGURE_DEPENDS page/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page})
set(entries "")
foreach(file IN LISTS page)
  cmake_path(GET file FILENAME name)
  file(READ ${file} text)
  string(APPEND entries "{\"/${name}\", R\"page(${text})page\"},\n")
endforeach()
file(CONFIGURE OUTPUT page_files.inc CONTENT "@entries@" @ONLY)
