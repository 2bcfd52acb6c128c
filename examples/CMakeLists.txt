# Each NAME.cpp is a program. nvcc compiles it if there is one, and it then runs on either back end.

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  if(tensorkit_has_cuda)
    set_source_files_properties(${source} PROPERTIES LANGUAGE CUDA)
  endif()
  tensorkit_add_program(${name} ${source})
  if(TENSORKIT_BUILD_TESTS)
    add_test(NAME example.${name} COMMAND ${name})
  endif()
endforeach()

tensorkit_add_workflow_step(run_demo BUILD classify RUN)

if(TENSORKIT_BUILD_TESTS)
  # Only with the tests, which provide DLPack's header.
  if(tensorkit_has_cuda)
    set_source_files_properties(pytorch/distillation.cpp PROPERTIES LANGUAGE CUDA)
  endif()
  tensorkit_add_program(distillation MODULE pytorch/distillation.cpp)
  target_link_libraries(distillation PRIVATE tensorkit_optional)
  tensorkit_add_python_test(example.pytorch ${CMAKE_CURRENT_SOURCE_DIR}/pytorch/distillation.py
                            $<TARGET_FILE:distillation>)

  foreach(case generated files missing truncated mismatched swapped negative_label usage)
    add_test(NAME example.classify.${case}
             COMMAND ${CMAKE_COMMAND} -D program=$<TARGET_FILE:classify> -D case=${case}
                     -D folder=${CMAKE_CURRENT_BINARY_DIR}/classify_files/${case}
                     -P ${PROJECT_SOURCE_DIR}/cmake/test_classify.cmake)
  endforeach()
endif()
