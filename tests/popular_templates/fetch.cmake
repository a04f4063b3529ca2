# Puts the chat templates that the `trl` wheel ships into FOLDER. The wheel is only unpacked: none of it is run.
set(version 1.20.0)
set(expected_hash c9ea686d4376dde9b3d69794d6e587831aa7df471316d52fd09c6ae5720c6f81)

set(download ${FOLDER}-download)
set(wheel ${download}/trl-${version}-py3-none-any.whl)
if(NOT EXISTS ${wheel})
  execute_process(COMMAND ${PYTHON} -m pip download trl==${version} --dest ${download} --no-deps --only-binary :all:
                          --ignore-requires-python --quiet --disable-pip-version-check --retries 1
                  TIMEOUT 120 RESULT_VARIABLE status ERROR_VARIABLE problem)
  if(NOT status EQUAL 0)
    file(REMOVE ${wheel})
    message("Skipped: pip cannot download trl ${version} (${status}). ${problem}")
    return()
  endif()
endif()

file(SHA256 ${wheel} hash)
if(NOT hash STREQUAL expected_hash)
  file(REMOVE ${wheel})
  message(FATAL_ERROR "${wheel} had the hash ${hash}, not ${expected_hash}, and has been removed.")
endif()

file(REMOVE_RECURSE ${FOLDER} ${download}/trl)
file(ARCHIVE_EXTRACT INPUT ${wheel} DESTINATION ${download} PATTERNS "trl/chat_templates/*.jinja")
file(RENAME ${download}/trl/chat_templates ${FOLDER})
