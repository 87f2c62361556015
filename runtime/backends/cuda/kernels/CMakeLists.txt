include(Kernels)

include(compute.cmake OPTIONAL)
