-- xrun test: busted on every rank.
return {
  summary = "Run busted specs on every rank, with one merged report",
  on_ranks = true,
  main = function(args)
    -- busted unloads whatever a spec file loads, and wraps the FFI.
    for name in pairs(package.preload) do
      if name:match("^xrun") and not name:match("^xrun%.cli") then
        pcall(require, name)
      end
    end
    _G.arg = { [0] = "xrun test", unpack(args) }
    return pcall(require "busted.runner", { standalone = false }) and 0 or 1
  end,
}
