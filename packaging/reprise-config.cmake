include(${CMAKE_CURRENT_LIST_DIR}/reprise-targets.cmake)

# Only <reprise/pipeline.h> and <reprise/stage.h> need more than the standard library.
find_package(nlohmann_json QUIET)
if(TARGET nlohmann_json::nlohmann_json)
  set_target_properties(reprise::reprise PROPERTIES INTERFACE_LINK_LIBRARIES nlohmann_json::nlohmann_json)
endif()
