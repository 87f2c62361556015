# What users run and install, as opposed to tests and examples.
add_custom_target(product)
add_dependencies(product xrun)
