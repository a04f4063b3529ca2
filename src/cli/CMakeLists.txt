find_package(CLI11 2.1 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_path(EDIT_INCLUDE_DIR histedit.h REQUIRED)
find_library(EDIT_LIBRARY edit REQUIRED)

reprise_add_layer(cli PRIVATE reprise_api reprise_cpu CLI11::CLI11 nlohmann_json::nlohmann_json ${EDIT_LIBRARY})
target_include_directories(reprise_cli PRIVATE ${EDIT_INCLUDE_DIR})
target_compile_definitions(reprise_cli PRIVATE REPRISE_VERSION="${PROJECT_VERSION}")
# Optimising CLI11 would triple the time that this file takes, to save a millisecond at start.
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_OPTIONS -O0)

add_executable(reprise_command main.cpp)
set_target_properties(reprise_command PROPERTIES OUTPUT_NAME reprise)
target_link_libraries(reprise_command PRIVATE reprise_cli)
