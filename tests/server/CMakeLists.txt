if(NOT TARGET reprise_server)
  return()
endif()

find_package(nlohmann_json REQUIRED)
reprise_add_tests(server reprise_server nlohmann_json::nlohmann_json)
reprise_add_python_tests(server Server)
