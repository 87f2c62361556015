-- xr.bench: the benchmark commands' machinery, for a script's own patterns.
return { sweep = require "xrun.bench.sweep" }
