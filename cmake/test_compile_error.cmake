# Checks that a source does not compile, and that the first error holds the sentence after "// error: " on its first line.
# Usage: cmake -D compiler=PATH -D include=FOLDER -D source=FILE -P test_compile_error.cmake

cmake_minimum_required(VERSION 3.25)
file(STRINGS ${source} heading LIMIT_COUNT 1)
if(NOT heading MATCHES "^// error: (.+)$")
  message(FATAL_ERROR "${source} does not begin with '// error: ' and a sentence")
endif()
set(sentence "${CMAKE_MATCH_1}")

set(ENV{LC_ALL} C)
set(flags -fsyntax-only -Wfatal-errors)
if(source MATCHES "\\.cu$")
  set(flags -ptx -o compile_error.ptx)
endif()
execute_process(COMMAND ${compiler} -std=c++20 ${flags} -I ${include} ${source}
                RESULT_VARIABLE status ERROR_VARIABLE output)
string(REGEX MATCH "error: [^\n]*" first_error "${output}")
string(FIND "${first_error}" "${sentence}" position)
if(status EQUAL 0 OR position EQUAL -1)
  message(FATAL_ERROR "Expected the first error to say '${sentence}', but got status ${status} and:\n${output}")
endif()
