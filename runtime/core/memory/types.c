#include "core/memory/types.h"
#include "base/size.h"

#include <inttypes.h>
#include <string.h>

static const char *pool_difference(const xr_signature *a, const xr_signature *b)
{
    if (memcmp(a->pool.call, b->pool.call, sizeof(a->pool.call)) != 0)
        return "op, or the order of calls does";
    if (a->pool.rows != b->pool.rows)
        return "rows";
    if (a->pool.bytes != b->pool.bytes)
        return "size";
    if (a->flags != b->flags)
        return "options";
    return "which windows are idle: every rank must close the same windows and graphs";
}

static void describe_size(xr_text *text, const xr_signature *call)
{
    xr_text_add(text, "%s", xr_size_format(call->pool.bytes).text);
}

static void describe_window(xr_text *text, const xr_signature *call)
{
    if (call->pool.rows != 0)
        xr_text_add(text, "%" PRIu64 " row%s, ", call->pool.rows, call->pool.rows == 1 ? "" : "s");
    if (call->pool.call[0] != '\0')
        xr_text_add(text, "into a window of ");
    describe_size(text, call);
    if (call->pool.reused_window != 0)
        xr_text_add(text, ", reusing window %" PRIu32, call->pool.reused_window);
    else
        xr_text_add(text, ", with no idle window that fits");
}

static void describe_freeze(xr_text *text, const xr_signature *call)
{
    xr_text_add(text, call->pool.frozen ? "true" : "false");
}

const xr_op_type xr_window_type = {.describe = describe_window, .difference = pool_difference};
const xr_op_type xr_pool_size_type = {.describe = describe_size, .difference = pool_difference};
const xr_op_type xr_pool_freeze_type = {.describe = describe_freeze};
const xr_op_type xr_pool_trim_type = {.difference = pool_difference};

static void describe_workspace(xr_text *text, const xr_signature *signature)
{
    static const char *const multicast_modes[] = {"auto", "require", "off"};
    const xr_workspace_signature *call = &signature->workspace;
    xr_text_add(text, "%s, multicast %s%s", xr_size_format(call->bytes).text,
                multicast_modes[call->multicast], call->becomes_default ? ", the default" : "");
}

static const char *workspace_difference(const xr_signature *a, const xr_signature *b)
{
    return a->workspace.bytes != b->workspace.bytes ? "size" : "options";
}

const xr_op_type xr_workspace_type = {.describe = describe_workspace, .difference = workspace_difference};
