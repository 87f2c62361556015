target_sources(xrun_objects PRIVATE
  clock.c
  compiler.c
  fiber.c
  launch.c
  log.c
  module.c
  order.c
  peers.c
  races.c
  regions.c
  run.c
  scheduler.c
)
xrun_embed_prelude(xr_host_prelude dialect/prelude.hpp)
