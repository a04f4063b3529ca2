if(NOT TARGET reprise_server OR NOT TARGET reprise_cli)
  return()
endif()

find_package(nlohmann_json REQUIRED)
reprise_add_tests(fuzz reprise_cli reprise_server nlohmann_json::nlohmann_json SHARING targets.cpp entry.cpp)

# Needs Clang. entry.cpp says how it is run.
if(REPRISE_SANITIZE MATCHES fuzzer-no-link)
  add_executable(fuzzer $<TARGET_OBJECTS:fuzz_shared>)
  target_link_libraries(fuzzer PRIVATE reprise_cli reprise_server -fsanitize=fuzzer)
endif()
