# libnccl-net-tcp.so exports every ABI version, as real plugins do; libnccl-net-tcp-vN.so exports only vN.
# The plugin needs nothing of xrun or NCCL:  cc -shared -fPIC -DABI=11 plugin.c tcp.c -o libnccl-net-tcp.so
add_library(tcp_transport OBJECT tcp.c)
target_compile_options(tcp_transport PRIVATE ${XRUN_WARNINGS} -fvisibility=hidden)
add_library(nccl-net-tcp MODULE)
target_link_libraries(nccl-net-tcp PRIVATE tcp_transport)

foreach(abi RANGE 6 12)
  add_library(tcp_plugin_v${abi} OBJECT plugin.c)
  target_compile_definitions(tcp_plugin_v${abi} PRIVATE ABI=${abi})
  target_compile_options(tcp_plugin_v${abi} PRIVATE ${XRUN_WARNINGS} -Wno-unused-parameter)
  target_link_libraries(nccl-net-tcp PRIVATE tcp_plugin_v${abi})

  add_library(nccl-net-tcp-v${abi} MODULE)
  target_link_libraries(nccl-net-tcp-v${abi} PRIVATE tcp_plugin_v${abi} tcp_transport)
endforeach()
