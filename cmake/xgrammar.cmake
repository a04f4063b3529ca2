# Builds the library `xgrammar` from XGrammar's source package. Its own build files are not used: they ask for a Python
# binding, -Werror and link-time optimisation.
set(REPRISE_XGRAMMAR_SOURCE "" CACHE PATH "XGrammar's source package, as its archive or unpacked, for offline builds")

function(reprise_fetch_xgrammar result)
  set(name xgrammar-0.2.9)
  set(url https://files.pythonhosted.org/packages/3a/2f/5bf8e8fa6619cff534932f79b0abc81a417d354bc5093252c1a6081d0a93)
  set(expected_hash 87b466bca2475e29bb0323abc62c6c33cbcbcff47e5fb800a3e2099ac9620b90)
  set(folder ${PROJECT_BINARY_DIR}/_deps)
  if(IS_DIRECTORY "${REPRISE_XGRAMMAR_SOURCE}")
    set(${result} ${REPRISE_XGRAMMAR_SOURCE} PARENT_SCOPE)
    return()
  endif()
  set(${result} ${folder}/${name} PARENT_SCOPE)
  if(EXISTS ${folder}/${name}.unpacked)
    return()
  endif()

  set(archive ${REPRISE_XGRAMMAR_SOURCE})
  if(NOT archive)
    set(archive ${folder}/${name}.tar.gz)
  elseif(NOT EXISTS ${archive})
    message(FATAL_ERROR "REPRISE_XGRAMMAR_SOURCE names ${archive}, which does not exist.")
  endif()
  reprise_download(${url}/${name}.tar.gz ${expected_hash} ${archive}
                   "Fetch it on another machine, and configure with -DREPRISE_XGRAMMAR_SOURCE=/path/to/${name}.tar.gz")
  file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${folder}
       PATTERNS ${name}/cpp ${name}/include ${name}/3rdparty/picojson ${name}/3rdparty/dlpack/include ${name}/LICENSE)
  file(TOUCH ${folder}/${name}.unpacked)
endfunction()

# In one pass, XGrammar may merge a final state with a state that goes on, and also with all other final states. Then
# "1|1a|2" matches "2a". This copy of fsm.cc leaves the second merge to the next pass.
function(reprise_repair_xgrammar root result)
  file(READ ${root}/cpp/fsm.cc text)
  set(line "      if (outgoing_count == 0) {\n")
  string(REPLACE "${line}" "${line}        if (union_find_set.Count(i)) continue;\n" repaired "${text}")
  if(repaired STREQUAL text)
    message(FATAL_ERROR "${root} is not XGrammar 0.2.9. Point REPRISE_XGRAMMAR_SOURCE at that version.")
  endif()
  set(copy ${PROJECT_BINARY_DIR}/_deps/xgrammar-repaired/fsm.cc)
  file(WRITE ${copy}.new "${repaired}")
  file(COPY_FILE ${copy}.new ${copy} ONLY_IF_DIFFERENT)
  set_source_files_properties(${copy} PROPERTIES INCLUDE_DIRECTORIES ${root}/cpp)
  set(${result} ${copy} PARENT_SCOPE)
endfunction()

function(reprise_add_xgrammar)
  reprise_fetch_xgrammar(root)
  file(GLOB sources ${root}/cpp/*.cc ${root}/cpp/converter_ext/*.cc ${root}/cpp/support/*.cc)
  list(FILTER sources EXCLUDE REGEX "/(fsm|lark_converter|logging)\\.cc$")
  reprise_repair_xgrammar(${root} repaired)
  list(APPEND sources ${repaired})
  add_library(xgrammar STATIC ${sources} ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/xgrammar_hooks.cpp)
  target_include_directories(xgrammar SYSTEM PUBLIC ${root}/include ${root}/3rdparty/dlpack/include
                             PRIVATE ${root}/3rdparty/picojson)
  # xgrammar_hooks.cpp takes its log, and stands in for the Lark reader.
  target_compile_definitions(xgrammar PRIVATE XGRAMMAR_LOG_CUSTOMIZE=1 XGRAMMAR_ENABLE_CPPTRACE=0
                                              XGRAMMAR_ENABLE_INTERNAL_CHECK=0)
  set_target_properties(xgrammar PROPERTIES REPRISE_ROOT ${root})
  # Replacing the options drops our warnings and the sanitizers. Only the thread sanitizer needs to see all code.
  set_target_properties(xgrammar PROPERTIES CXX_STANDARD 17 EXPORT_COMPILE_COMMANDS OFF COMPILE_OPTIONS "-w;-g0;-O0")
  if(REPRISE_SANITIZE MATCHES thread)
    target_compile_options(xgrammar PRIVATE -fsanitize=thread)
  endif()

  # Optimising triples the time to compile, so it is kept for what runs for each token or each rule.
  list(FILTER sources INCLUDE REGEX "/(earley_parser|grammar_(matcher|compiler|functor)|fsm|tokenizer_info)\\.cc$")
  set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -O1)
endfunction()

reprise_add_xgrammar()
