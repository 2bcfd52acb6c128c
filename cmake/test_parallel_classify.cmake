# The result of `parallel` on one rank and on three must be that of `serial`: the same score, and a loss within 1e-4.

function(run_to_result name)
  execute_process(COMMAND ${ARGN} OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
  if(NOT output MATCHES "loss=([0-9]+)\\.([0-9]+) (correct=[0-9/]+)\n$")
    message(FATAL_ERROR "No result at the end of:\n${output}")
  endif()
  set(${name}_loss ${CMAKE_MATCH_1}${CMAKE_MATCH_2} PARENT_SCOPE)  # in units of 1e-5
  set(${name}_score ${CMAKE_MATCH_3} PARENT_SCOPE)
endfunction()

run_to_result(expected ${serial} --device cpu)
foreach(ranks 1 3)
  run_to_result(actual ${launcher} ${flag} ${ranks} ${parallel})
  math(EXPR difference "${actual_loss} - ${expected_loss}")
  if(difference GREATER 10 OR difference LESS -10 OR NOT actual_score STREQUAL expected_score)
    message(FATAL_ERROR "${ranks} ranks gave ${actual_loss} and ${actual_score}, not ${expected_loss} and ${expected_score}")
  endif()
endforeach()
