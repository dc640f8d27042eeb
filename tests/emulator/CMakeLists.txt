# The CUDA sources as plain C++, against this folder's stand-ins for CUDA's headers.
set_source_files_properties(${cuda_kernels} PROPERTIES LANGUAGE CXX)
pybind11_add_module(_pcssl_emulated NO_EXTRAS entry.cpp ${cuda_kernels})
target_include_directories(_pcssl_emulated PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(_pcssl_emulated PRIVATE
                       -ffp-contract=off -fno-strict-aliasing -Wno-unknown-pragmas -Wno-unused-function)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  # A shadow stack cannot follow the fibers.
  target_compile_options(_pcssl_emulated PRIVATE -fcf-protection=none)
endif()
target_link_libraries(_pcssl_emulated PRIVATE bindings)
