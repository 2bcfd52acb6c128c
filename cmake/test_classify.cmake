# Runs the classifier example as a user would, and checks its exit status and what it prints.
# Usage: cmake -D program=PATH -D case=NAME -D folder=SCRATCH -P test_classify.cmake

cmake_minimum_required(VERSION 3.25)
file(REMOVE_RECURSE ${folder})
file(MAKE_DIRECTORY ${folder})

# Writes an int8 .npy file, whose values are given as octal escapes. CMake itself cannot write a zero byte.
function(write_npy name shape values)
  execute_process(
    COMMAND printf "\\223NUMPY\\001\\000\\166\\000%-117s\\n${values}"
            "{'descr': '|i1', 'fortran_order': False, 'shape': ${shape}, }"
    OUTPUT_FILE ${folder}/${name} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

function(expect expected_status pattern)
  execute_process(COMMAND ${program} ${ARGN} WORKING_DIRECTORY ${folder}
                  RESULT_VARIABLE status OUTPUT_VARIABLE output ERROR_VARIABLE output)
  if(NOT status STREQUAL expected_status OR NOT output MATCHES "${pattern}")
    message(FATAL_ERROR "Expected status ${expected_status} and '${pattern}', but got ${status} and:\n${output}")
  endif()
endfunction()

write_npy(features.npy "(5, 2)" "\\1\\7\\10\\2\\2\\5\\6\\1\\7\\2")
write_npy(labels.npy "(5,)" "\\0\\1\\0\\1\\1")

if(case STREQUAL "generated")
  expect(0 "loss=0\\.0[0-9]+ correct=3[89][0-9]/400\n$" --device cpu)
elseif(case STREQUAL "files")
  expect(0 "loss=0\\.00000 correct=1/1\n$" features.npy labels.npy)
elseif(case STREQUAL "missing")
  expect(1 "absent\\.npy" features.npy absent.npy)
elseif(case STREQUAL "truncated")
  write_npy(short.npy "(5, 2)" "\\1\\7\\10")
  expect(1 "short\\.npy.*truncated" short.npy labels.npy)
elseif(case STREQUAL "mismatched")
  write_npy(four.npy "(4,)" "\\0\\1\\0\\1")
  expect(1 "features\\.npy.* 5 rows.*four\\.npy.* 4 labels" features.npy four.npy)
elseif(case STREQUAL "swapped")
  expect(1 "labels\\.npy.*\\[5\\]" labels.npy features.npy)
elseif(case STREQUAL "negative_label")
  write_npy(negative.npy "(5,)" "\\0\\1\\377\\1\\1")
  expect(1 "negative\\.npy.*-1" features.npy negative.npy)
elseif(case STREQUAL "usage")
  expect(2 "usage: " features.npy)
  expect(2 "usage: " --device abacus)
else()
  message(FATAL_ERROR "There is no case '${case}'")
endif()
