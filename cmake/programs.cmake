# What the tests, the examples and the benchmark share.

# Adds an executable that uses tensorkit, with the project's warnings; or with MODULE, a library for Python to load.
function(tensorkit_add_program name)
  if(ARGV1 STREQUAL "MODULE")
    add_library(${name} ${ARGN})
  else()
    add_executable(${name} ${ARGN})
  endif()
  if(NOT ARGV1 STREQUAL "EXCLUDE_FROM_ALL")
    set_property(GLOBAL APPEND PROPERTY tensorkit_programs ${name})
  endif()
  target_link_libraries(${name} PRIVATE tensorkit::tensorkit)
  # The host code that nvcc generates does not pass the stricter three.
  target_compile_options(${name} PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic;-Wconversion;-Wshadow>"
    "$<$<COMPILE_LANG_AND_ID:CUDA,NVIDIA>:-Xcompiler=-Wall$<COMMA>-Wextra>")
endfunction()

# Sets `result` to at most `count` generated sources, named NAME_N.EXTENSION, that between them include the given ones.
# Much of the time to compile a source goes on the same library code, which sources in one unit share; so their
# file-local names must differ. With the extension cu, this is also how nvcc gets a file that the C++ compiler has too.
function(tensorkit_make_units result name extension count)
  set(units)
  set(position 0)
  foreach(source IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH source)
    math(EXPR index "${position} % ${count}")
    math(EXPR position "${position} + 1")
    string(APPEND content_${index} "#include \"${source}\"\n")
    list(APPEND units ${index})
  endforeach()
  list(REMOVE_DUPLICATES units)
  set(paths)
  foreach(index IN LISTS units)
    set(path ${CMAKE_CURRENT_BINARY_DIR}/units/${name}_${index}.${extension})
    file(CONFIGURE OUTPUT ${path} CONTENT "@content_${index}@" @ONLY)
    list(APPEND paths ${path})
  endforeach()
  set(${result} ${paths} PARENT_SCOPE)
endfunction()

# Sets `result` to the number of compilers to run at once: one for each core, as far as memory allows.
function(tensorkit_count_jobs result)
  set(jobs "$ENV{CMAKE_BUILD_PARALLEL_LEVEL}")
  if(NOT jobs)
    include(ProcessorCount)
    ProcessorCount(jobs)
    cmake_host_system_information(RESULT mebibytes QUERY TOTAL_PHYSICAL_MEMORY)
    math(EXPR fit "${mebibytes} / 2048 + 1")
    if(jobs EQUAL 0 OR jobs GREATER fit)
      set(jobs ${fit})
    endif()
  endif()
  set(${result} ${jobs} PARENT_SCOPE)
endfunction()

# Adds a target for a preset to name: it builds the target BUILD in parallel, then runs it if RUN is given.
# A preset can only state a fixed number of jobs, and make's own default is one.
function(tensorkit_add_workflow_step name)
  cmake_parse_arguments(PARSE_ARGV 1 step RUN BUILD "")
  set(commands)
  if(CMAKE_GENERATOR MATCHES "Makefiles")
    tensorkit_count_jobs(jobs)
    list(APPEND commands COMMAND ${CMAKE_COMMAND} -E env --unset=MAKEFLAGS --unset=MAKELEVEL
         ${CMAKE_COMMAND} --build ${PROJECT_BINARY_DIR} --parallel ${jobs} --target ${step_BUILD})
  endif()
  if(step_RUN)
    # By its path: naming the target would make it a dependency, which make would build first, with one job.
    list(APPEND commands COMMAND ${CMAKE_CURRENT_BINARY_DIR}/${step_BUILD})
  endif()
  if(commands)
    list(APPEND commands USES_TERMINAL)
  endif()
  add_custom_target(${name} ${commands} VERBATIM)
  if(NOT CMAKE_GENERATOR MATCHES "Makefiles")
    if(step_BUILD STREQUAL "all")
      get_property(step_BUILD GLOBAL PROPERTY tensorkit_programs)
    endif()
    add_dependencies(${name} tensorkit ${step_BUILD})
  endif()
endfunction()
