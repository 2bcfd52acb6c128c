# What depends on the consumer's compilers. It is installed with the package, and so is settled where that is used.

function(tensorkit_fit_toolchain target)
  if(CMAKE_VERSION VERSION_LESS 3.25.2)
    # These versions do not know that nvcc has C++20. The cache reaches the targets of a parent project too.
    set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20 CACHE INTERNAL "")
    set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20 CACHE INTERNAL "")
    # Nor do they know the feature cuda_std_20, so a target that settles for nvcc's default gets the flag itself.
    set(is_17 $<STREQUAL:$<TARGET_PROPERTY:CUDA_STANDARD>,17>)
    target_compile_options(${target} INTERFACE
                           $<BUILD_INTERFACE:$<$<AND:$<COMPILE_LANGUAGE:CUDA>,${is_17}>:-std=c++20>>)
  else()
    # Only where the consumer has CUDA enabled: CMake refuses a feature of a language that a folder does not know.
    target_compile_features(${target} INTERFACE $<BUILD_INTERFACE:$<$<BOOL:$<CUDA_COMPILER_ID>>:cuda_std_20>>)
  endif()

  if(CMAKE_CXX_COMPILER_LOADED)
    find_package(OpenMP QUIET COMPONENTS CXX)
  endif()
  if(NOT OpenMP_CXX_FOUND)
    message(STATUS "tensorkit: OpenMP for C++ was not found, so CPU loops will use one thread")
    return()
  endif()
  # BUILD_INTERFACE keeps these out of the exported target. The imported OpenMP gives its flags to C++ sources only.
  string(REPLACE " " "$<COMMA>" flags "${OpenMP_CXX_FLAGS}")
  target_link_libraries(${target} INTERFACE $<BUILD_INTERFACE:OpenMP::OpenMP_CXX>)
  target_compile_options(${target} INTERFACE
                         $<BUILD_INTERFACE:$<$<COMPILE_LANG_AND_ID:CUDA,NVIDIA>:-Xcompiler=${flags}>>)
endfunction()
