---Quotes text so that the shell takes it as one word, whatever it holds.
---@param text string
---@return string
return function(text)
  return "'" .. text:gsub("'", [['\'']]) .. "'"
end
