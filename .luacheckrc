std = "luajit"
max_line_length = 110
codes = true

files["tests"] = { std = "+busted" }
files["**/*_spec.lua"] = { std = "+busted" }
