# The test runs recorded cases on one element type for each row. The target run_differential builds every row for every
# type, and runs fresh cases from the PyTorch of TENSORKIT_PYTHON or python3.

set(sections 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16)
set(product_section 17)  # needs a BLAS

# Adds a program with a unit for each of `types`, and for each of `parts` shares of the sections.
function(tensorkit_add_differential name extension types parts has_blas)
  if(has_blas)
    list(APPEND sections ${product_section})
  endif()
  tensorkit_make_units(units ${name}_main ${extension} 1 main.cpp)
  foreach(type IN LISTS types)
    set(sources)
    foreach(section IN LISTS sections)
      set(source ${CMAKE_CURRENT_BINARY_DIR}/sections/${section}_${type}.hpp)
      set(call "differential::enter_section<${type}, ${section}>()")
      file(CONFIGURE OUTPUT ${source} @ONLY
           CONTENT "#include \"differential/table.hpp\"\n[[maybe_unused]] const bool entered_@section@ = @call@;\n")
      list(APPEND sources ${source})
    endforeach()
    tensorkit_make_units(more ${name}_${type} ${extension} ${parts} ${sources})
    list(APPEND units ${more})
  endforeach()
  tensorkit_add_test_program(${name} ${ARGN} ${units})
  if(extension STREQUAL "cu")
    target_compile_options(${name} PRIVATE -Xcompiler=-O0)
    if(has_blas)
      target_link_libraries(${name} PRIVATE tensorkit::convolution)
    endif()
  else()
    target_compile_options(${name} PRIVATE -O0)
    target_link_libraries(${name} PRIVATE tensorkit::convolution)
  endif()
endfunction()

set(one_type_each -1)
set(all_types 0 1 2 3 4 5 6 7 8 9 10 11 12)
set(recorded ${PROJECT_SOURCE_DIR}/tests/recorded/differential.txt)

tensorkit_add_differential(differential_cpu cpp ${one_type_each} ${unit_count} ${tensorkit_has_cblas})
tensorkit_check_with(${memory_sanitizers} differential_cpu)
add_test(NAME differential.cpu COMMAND differential_cpu ${recorded})

tensorkit_add_differential(full_differential_cpu cpp "${all_types}" 2 ${tensorkit_has_cblas} EXCLUDE_FROM_ALL)
set(programs $<TARGET_FILE:full_differential_cpu>)

if(tensorkit_has_cuda)
  tensorkit_add_differential(differential_cuda cu ${one_type_each} ${cuda_unit_count} ${tensorkit_has_cublas})
  add_test(NAME differential.cuda COMMAND differential_cuda ${recorded})
  set_tests_properties(differential.cuda PROPERTIES SKIP_RETURN_CODE 77)
  tensorkit_add_differential(full_differential_cuda cu "${all_types}" 2 ${tensorkit_has_cublas} EXCLUDE_FROM_ALL)
  list(APPEND programs $<TARGET_FILE:full_differential_cuda>)
else()
  tensorkit_add_skipped_test(differential.cuda "${tensorkit_without_cuda}")
endif()

add_custom_target(run_differential USES_TERMINAL VERBATIM
                  COMMAND sh -c [[exec "${TENSORKIT_PYTHON:-python3}" "$@"]] sh ${CMAKE_CURRENT_SOURCE_DIR}/cases.py ${programs})
