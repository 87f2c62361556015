-- The doctor's findings. Any that is not "ok" has a cause and a remedy.
-- "absent": the node lacks the feature. "warn": jobs run, but worse. "fail": jobs fail or give wrong results.

---@class xrun.Finding
---@field name string?
---@field status "ok"|"absent"|"warn"|"fail"
---@field summary string
---@field why string?
---@field remedy string?
---@field details string[]? further lines

---@param status string
---@return fun(summary: string, why: string, remedy: string): xrun.Finding
local function maker(status)
  return function(summary, why, remedy)
    return { status = status, summary = summary, why = why, remedy = remedy }
  end
end

local finding = { absent = maker "absent", warn = maker "warn", fail = maker "fail" }

---@param summary string
---@return xrun.Finding
function finding.ok(summary)
  return { status = "ok", summary = summary }
end

---@return xrun.Finding
function finding.no_gpu()
  return finding.absent("no GPU", "CUDA sees no GPU", "see the line for the driver")
end

return finding
