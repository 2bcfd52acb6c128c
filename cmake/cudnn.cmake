# Installed with the package. Nothing is looked for until a project calls the function.

# Defines tensorkit::attention and tensorkit::convolution, which add cuDNN 9 to tensorkit::matmul if CUDA is enabled and
# cuDNN is found. Sets what tensorkit_find_blas does, and tensorkit_has_cudnn. CUDNN_ROOT names a folder with include/ and
# lib/, such as that of NVIDIA's wheel. tensorkit::convolution also gets oneDNN, if that is found.
macro(tensorkit_find_cudnn)
  tensorkit_find_blas()
  set(tensorkit_has_cudnn OFF)
  if(CMAKE_CUDA_COMPILER_LOADED)
    find_path(TENSORKIT_CUDNN_INCLUDE_DIR cudnn_graph.h PATH_SUFFIXES include
              HINTS ${CUDNN_ROOT} ENV CUDNN_ROOT ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
    find_library(TENSORKIT_CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 PATH_SUFFIXES lib
                 HINTS ${CUDNN_ROOT} ENV CUDNN_ROOT ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES})
    if(TENSORKIT_CUDNN_INCLUDE_DIR AND TENSORKIT_CUDNN_LIBRARY)
      set(tensorkit_has_cudnn ON)
    else()
      message(STATUS "tensorkit: cuDNN 9 was not found, so attention and convolutions on a GPU will be slower")
    endif()
  endif()

  foreach(tensorkit_target tensorkit::attention tensorkit::convolution)
    if(NOT TARGET ${tensorkit_target})
      add_library(${tensorkit_target} INTERFACE IMPORTED)
      target_link_libraries(${tensorkit_target} INTERFACE tensorkit::matmul)
      if(tensorkit_has_cudnn)
        target_link_libraries(${tensorkit_target} INTERFACE ${TENSORKIT_CUDNN_LIBRARY})
        target_include_directories(${tensorkit_target} INTERFACE ${TENSORKIT_CUDNN_INCLUDE_DIR})
      endif()
    endif()
  endforeach()
  find_path(TENSORKIT_DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.h)
  find_library(TENSORKIT_DNNL_LIBRARY dnnl)
  if(TENSORKIT_DNNL_INCLUDE_DIR AND TENSORKIT_DNNL_LIBRARY)
    target_link_libraries(tensorkit::convolution INTERFACE ${TENSORKIT_DNNL_LIBRARY})
    target_include_directories(tensorkit::convolution INTERFACE ${TENSORKIT_DNNL_INCLUDE_DIR})
  endif()
endmacro()
