# Each folder with a CMakeLists.txt is one native example.
file(GLOB examples CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(example ${examples})
  get_filename_component(directory ${example} DIRECTORY)
  add_subdirectory(${directory})
endforeach()
